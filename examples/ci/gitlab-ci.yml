# Copy to .gitlab-ci.yml. Set PULUMI_ACCESS_TOKEN and TASKLIB_KUBECONFIG_DATA (as base64) as masked
# CI/CD variables, and add a nightly pipeline schedule for the drift and prune jobs.
# A merge request whose pipeline is not given those variables, as a fork's is not, skips its jobs.
default:
  image: pulumi/pulumi-python:latest  # pin a version
  before_script:
    # Your own file. It pins invoke-pulumi, and what your Python programs import.
    - pip install -r requirements.txt

.reports:
  artifacts:
    when: always
    paths: [report.md]
    reports:
      junit: readiness.xml

diff:
  extends: .reports
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event" && $PULUMI_ACCESS_TOKEN
  variables:
    GIT_DEPTH: "0"  # --changed needs the merge base
  script:
    - >-
      inv stacks.diff prod --changed "$CI_MERGE_REQUEST_DIFF_BASE_SHA" --with-dependents
      --report report.md --junit readiness.xml

# A resource group keeps no order by default. `deploy_from: main` in stacks.yaml refuses a job that comes late.
up:
  extends: .reports
  rules:
    - if: $CI_PIPELINE_SOURCE == "push" && $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  resource_group: prod
  environment: prod
  script:
    - >-
      inv stacks.up prod --confirm prod --lock-timeout 10m --skip-unchanged --rollback-on-failure
      --report report.md --junit readiness.xml

drift:
  extends: .reports
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"
  script:
    - inv stacks.status --stage prod
    - inv stacks.drift prod --report report.md --junit readiness.xml

preview:
  extends: .reports
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event" && $PULUMI_ACCESS_TOKEN
  resource_group: pr-$CI_MERGE_REQUEST_IID
  environment:
    name: preview/pr-$CI_MERGE_REQUEST_IID
    on_stop: remove-preview
  script:
    - inv stacks.up "pr-$CI_MERGE_REQUEST_IID" --skip-unchanged --report report.md --junit readiness.xml

# GitLab runs this when the merge request is merged or closed.
remove-preview:
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event" && $PULUMI_ACCESS_TOKEN
      when: manual
      allow_failure: true
  resource_group: pr-$CI_MERGE_REQUEST_IID
  environment:
    name: preview/pr-$CI_MERGE_REQUEST_IID
    action: stop
  script:
    - inv stacks.destroy "pr-$CI_MERGE_REQUEST_IID" --remove --yes

# Removes the previews that were left behind. The next push to a merge request brings its preview back.
prune:
  extends: .reports
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"
  script:
    - inv stacks.prune 'pr-*' --older-than 7d --yes --report report.md --junit readiness.xml
