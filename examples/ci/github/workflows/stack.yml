# One stack of waves.yml. What it needs is verified before it starts.
name: One stack
on:
  workflow_call:
    inputs:
      project: {type: string, required: true}
      stage: {type: string, required: true}
      stack: {type: string, required: true}
      commit: {type: string, required: true}

permissions:
  contents: read

jobs:
  up:
    runs-on: ubuntu-latest
    environment: ${{ inputs.stage }}
    steps:
      - uses: actions/checkout@v6
        with:
          ref: ${{ inputs.commit }}
          fetch-depth: 0  # a rollback needs the last release's commit
          persist-credentials: false
      - uses: ./.github/actions/setup
      - name: Deploy
        run: exec inv stacks.up "$STAGE" --only "$PROJECT" --confirm "$STACK" --skip-unchanged --rollback-on-failure
        env:
          PROJECT: ${{ inputs.project }}
          STAGE: ${{ inputs.stage }}
          STACK: ${{ inputs.stack }}
          PULUMI_ACCESS_TOKEN: ${{ secrets.PULUMI_ACCESS_TOKEN }}
          TASKLIB_KUBECONFIG_DATA: ${{ secrets.KUBECONFIG_DATA }}
      - if: cancelled()
        uses: ./.github/actions/wait-for-pulumi
