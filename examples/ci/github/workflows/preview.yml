# Gives each pull request the stage pr-<number>, and removes it when the pull request closes.
name: Preview
on:
  pull_request:
    types: [opened, reopened, synchronize, closed]

permissions:
  contents: read
  pull-requests: write

# One group for both steps, so that a removal never runs beside a deploy.
# A new run cancels the one that waits, which is right here: only the newest matters.
concurrency: preview-${{ github.event.number }}

jobs:
  preview:
    # A fork's and Dependabot's runs have no secrets.
    if: >-
      github.event.pull_request.head.repo.full_name == github.repository
      && github.actor != 'dependabot[bot]'
    runs-on: ubuntu-latest
    environment: preview
    env:
      STAGE: pr-${{ github.event.number }}
    steps:
      - uses: actions/checkout@v6
        with:
          ref: ${{ github.event.pull_request.head.sha }}
          persist-credentials: false
      - uses: ./.github/actions/setup
      - name: Deploy
        if: github.event.action != 'closed'
        run: exec inv stacks.up "$STAGE" --skip-unchanged --report report.md
        env:
          PULUMI_ACCESS_TOKEN: ${{ secrets.PULUMI_ACCESS_TOKEN }}
          TASKLIB_KUBECONFIG_DATA: ${{ secrets.KUBECONFIG_DATA }}
      - if: ${{ !cancelled() && hashFiles('report.md') != '' }}
        uses: ./.github/actions/comment
        with:
          subject: preview
          file: report.md
      - name: Remove
        if: github.event.action == 'closed'
        run: exec inv stacks.destroy "$STAGE" --remove --yes
        env:
          PULUMI_ACCESS_TOKEN: ${{ secrets.PULUMI_ACCESS_TOKEN }}
          TASKLIB_KUBECONFIG_DATA: ${{ secrets.KUBECONFIG_DATA }}
      - if: cancelled()
        uses: ./.github/actions/wait-for-pulumi
