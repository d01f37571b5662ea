# Deploys prod on each merge. It takes the whole stage, so that it also makes up for a run that failed.
# Make a copy of it for dev, which promote.yml and preview.yml expect to be deployed.
name: Up
on:
  push:
    branches: [main]

permissions:
  contents: read

# Without `queue: max`, a new run cancels the one that waits, which may be a promotion.
concurrency:
  group: prod
  queue: max

jobs:
  up:
    runs-on: ubuntu-latest
    environment: prod
    steps:
      - uses: actions/checkout@v6
        with:
          # A promotion may have been committed while this run waited. The commit that started it would undo that.
          ref: main
          fetch-depth: 0  # a rollback needs the last release's commit
          persist-credentials: false
      - uses: ./.github/actions/setup
      - name: Deploy
        run: exec inv stacks.up prod --confirm prod --lock-timeout 10m --skip-unchanged --rollback-on-failure
        env:
          PULUMI_ACCESS_TOKEN: ${{ secrets.PULUMI_ACCESS_TOKEN }}
          TASKLIB_KUBECONFIG_DATA: ${{ secrets.KUBECONFIG_DATA }}
      - if: cancelled()
        uses: ./.github/actions/wait-for-pulumi
