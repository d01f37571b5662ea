# What the workflows beside this file expect of your stacks.yaml.
version: 1
org: myorg

clusters:
  dev: {context: dev}
  prod: {context: prod}

stages:
  dev: {cluster: dev}
  # `deploy_from` refuses a commit that is not on main. It also refuses a late job, whose commit is behind what runs.
  prod: {cluster: prod, protected: true, deploy_from: main}
  "pr-*": {cluster: dev, bootstrap: auto, config_from: dev}

projects:
  platform: {}
  myproject:
    namespace: "{project}-{stage}"
    service_account: deployer
    needs: [platform]
    stages:
      dev: {}
      prod: {}
      "pr-*": {needs: [platform/dev]}
