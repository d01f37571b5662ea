version: 1
projects_dir: infra

clusters:
  local: {sandbox: true}

defaults:
  cluster: local
  namespace: "{project}-{stage}"
  service_account: deployer
  # Git ignores what these make. They run before each use of a program, and in a rollback's checkout too.
  build:
    - [npm, install, --no-save]
    - [npm, run, build]
  # These are part of every program, so --changed and --skip-unchanged must look at them.
  watch: [package-lock.json, tsconfig.base.json]

stages:
  dev: {}
  prod: {protected: true, rollback_on_failure: true}

projects:
  platform: {}
  api:
    needs: [platform]
    watch: [package-lock.json, tsconfig.base.json, packages/conventions]
