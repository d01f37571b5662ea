# Fails when something in prod was changed outside Pulumi. It writes nothing.
# This one logs in by OIDC, and so needs no stored secret. The other workflows can take the same steps.
name: Drift
on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read
  id-token: write

jobs:
  drift:
    runs-on: ubuntu-latest
    # Let it take only the branch main, and give it no reviewers, for whom a nightly run would wait.
    # Have Pulumi Cloud and the role trust only the tokens whose subject names this repository and environment.
    environment: prod-drift
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
      - uses: pulumi/auth-actions@v2  # sets PULUMI_ACCESS_TOKEN
        with:
          organization: myorg
          requested-token-type: urn:pulumi:token-type:access_token:organization
      # These two steps are for EKS. Any others will do that leave the context which stacks.yaml names.
      - uses: aws-actions/configure-aws-credentials@v6
        with:
          role-to-assume: ${{ vars.AWS_ROLE }}
          aws-region: ${{ vars.AWS_REGION }}
      - run: aws eks update-kubeconfig --name prod --alias prod
      - name: Look for drift
        run: exec inv stacks.drift prod
      - name: Show what runs
        if: ${{ !cancelled() }}
        run: exec inv stacks.status --stage prod
