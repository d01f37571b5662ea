# In place of up.yml, for a stage that is too big for one runner: a job for each stack, wave by wave.
# A matrix holds 256 jobs, so stacks.matrix makes two waves of one that is larger.
name: Up in waves
on: workflow_dispatch

permissions:
  contents: read

# Without `queue: max`, a new run cancels the one that waits, which may be a promotion.
concurrency:
  group: prod
  queue: max

jobs:
  plan:
    runs-on: ubuntu-latest
    outputs:
      commit: ${{ steps.checkout.outputs.commit }}
      wave1: ${{ steps.matrix.outputs.wave1 }}
      wave2: ${{ steps.matrix.outputs.wave2 }}
      wave3: ${{ steps.matrix.outputs.wave3 }}
    steps:
      - uses: actions/checkout@v6
        id: checkout
        with:
          ref: main  # as in up.yml; every wave then deploys this one commit
          persist-credentials: false
      - uses: ./.github/actions/setup
      - name: Plan
        id: matrix
        run: inv stacks.matrix prod --max-waves 3  # as many as there are jobs below

  wave1:
    needs: plan
    if: needs.plan.outputs.wave1 != ''
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.wave1) }}
    uses: ./.github/workflows/stack.yml
    with:
      project: ${{ matrix.project }}
      stage: ${{ matrix.stage }}
      stack: ${{ matrix.stack }}
      commit: ${{ needs.plan.outputs.commit }}
    secrets: inherit

  wave2:
    needs: [plan, wave1]
    if: needs.plan.outputs.wave2 != ''
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.wave2) }}
    uses: ./.github/workflows/stack.yml
    with:
      project: ${{ matrix.project }}
      stage: ${{ matrix.stage }}
      stack: ${{ matrix.stack }}
      commit: ${{ needs.plan.outputs.commit }}
    secrets: inherit

  wave3:
    needs: [plan, wave2]
    if: needs.plan.outputs.wave3 != ''
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.wave3) }}
    uses: ./.github/workflows/stack.yml
    with:
      project: ${{ matrix.project }}
      stage: ${{ matrix.stage }}
      stack: ${{ matrix.stack }}
      commit: ${{ needs.plan.outputs.commit }}
    secrets: inherit
