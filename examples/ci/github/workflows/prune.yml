# Removes the previews that preview.yml missed: closing a pull request that has a conflict starts no workflow.
name: Prune
on:
  schedule:
    - cron: "43 4 * * *"
  workflow_dispatch:

permissions:
  contents: read
  pull-requests: read

concurrency: prune

jobs:
  prune:
    runs-on: ubuntu-latest
    environment: preview
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
      - name: List open pull requests
        run: >-
          gh pr list --limit 1000 --json number
          --jq '"OPEN=" + (map("pr-\(.number)") | join(","))' >> "$GITHUB_ENV"
        env:
          GH_TOKEN: ${{ github.token }}
      - name: Prune
        run: exec inv stacks.prune 'pr-*' --older-than 7d ${OPEN:+--keep "$OPEN"} --yes
        env:
          PULUMI_ACCESS_TOKEN: ${{ secrets.PULUMI_ACCESS_TOKEN }}
          TASKLIB_KUBECONFIG_DATA: ${{ secrets.KUBECONFIG_DATA }}
      - if: cancelled()
        uses: ./.github/actions/wait-for-pulumi
