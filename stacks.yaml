# yaml-language-server: $schema=tasklib/config/stacks.schema.json
version: 1
backend: file://.state  # for a cluster of your own; the sandbox keeps its state itself
projects_dir: examples

clusters:
  local: {sandbox: true}

stages:
  dev: {cluster: local}

projects:
  # Installs a CRD, so it runs as the cluster's own user.
  platform:
    ready:
      - crd: greetings.example.com

  # Runs as a ServiceAccount that can reach its own namespace and nothing else.
  myproject:
    namespace: "{project}-{stage}"
    service_account: deployer
    needs: [platform]
