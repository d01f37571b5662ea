# What the workflows beside this file expect of your stacks.yaml.
version: 1
org: myorg

clusters:
  dev: {context: dev}
  prod: {context: prod}

stages:
  dev: {cluster: dev}
  # `deploy_from` refuses a commit that is not on main, and one that is behind what runs, as an old job's is.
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
