# Deploys to prod the versions that are ready in dev, and commits them. Its credentials must reach both stages.
name: Promote
on: workflow_dispatch

permissions:
  contents: write

# Without `queue: max`, a new run cancels the one that waits, which may be a promotion.
concurrency:
  group: prod
  queue: max

jobs:
  promote:
    runs-on: ubuntu-latest
    environment: prod
    steps:
      - uses: actions/checkout@v6
        with:
          ref: main
          fetch-depth: 0  # a rollback needs the last release's commit
          persist-credentials: false
      - uses: ./.github/actions/setup
      - name: Promote
        run: exec inv stacks.promote dev prod --confirm prod --rollback-on-failure
        env:
          PULUMI_ACCESS_TOKEN: ${{ secrets.PULUMI_ACCESS_TOKEN }}
          TASKLIB_KUBECONFIG_DATA: ${{ secrets.KUBECONFIG_DATA }}
      # Otherwise the next merge would deploy the old version. If main takes no pushes, open a pull request here.
      - name: Commit the stack files
        run: |
          git add -- '*Pulumi.prod.*'  # a first promotion makes a new file
          git diff --cached --quiet && exit
          git config user.name "$GITHUB_ACTOR"
          git config user.email "$GITHUB_ACTOR@users.noreply.github.com"
          git commit --message "Promote dev to prod"
          gh auth setup-git
          git pull --rebase --autostash
          git push
        env:
          GH_TOKEN: ${{ github.token }}
      - if: cancelled()
        uses: ./.github/actions/wait-for-pulumi
