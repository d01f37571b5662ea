# Comments on a pull request with what merging it would change in prod.
name: Diff
on: pull_request

permissions:
  contents: read
  pull-requests: write

concurrency:
  group: diff-${{ github.event.number }}
  cancel-in-progress: true

jobs:
  diff:
    # A fork's and Dependabot's runs have no secrets.
    if: >-
      github.event.pull_request.head.repo.full_name == github.repository
      && github.actor != 'dependabot[bot]'
    runs-on: ubuntu-latest
    # The pull request's code runs with this environment's secrets, so give it required reviewers.
    # It cannot be `prod`, which should take only the branch main.
    environment: prod-diff
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 0  # --changed needs the merge base
          persist-credentials: false
      - uses: ./.github/actions/setup
      - name: Diff
        run: exec inv stacks.diff prod --changed "$BASE" --with-dependents --report report.md
        env:
          BASE: ${{ github.event.pull_request.base.sha }}
          PULUMI_ACCESS_TOKEN: ${{ secrets.PULUMI_ACCESS_TOKEN }}
          TASKLIB_KUBECONFIG_DATA: ${{ secrets.KUBECONFIG_DATA }}
      - if: ${{ !cancelled() && hashFiles('report.md') != '' }}
        uses: ./.github/actions/comment
        with:
          subject: diff prod
          file: report.md
