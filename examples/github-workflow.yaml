# Copy this to .github/workflows/ in the repository that holds cluster.yaml, whose `state.store` must be a shared one.
# It needs these repository variables:
#   HULLCTL_RELEASE_URL            the folder that has a release's files: https://HOST/OWNER/NAME/releases/download/TAG
#   HULLCTL_SHA256                 the checksum of hullctl-linux-amd64.tar.gz, from that release's SHA256SUMS
#   AWS_REGION
#   AWS_READ_ROLE                  reads the cloud and the store
#   AWS_WRITE_ROLE                 changes them; let only the environment `cluster` assume it
name: cluster

on:
  pull_request:
  push:
    branches: [main]
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:
    inputs:
      approve:
        description: The plan ID of the changes to apply, from a comment or the summary of a run
        required: true

permissions: {}

jobs:
  check:
    # A plan runs the branch's templates with the credentials, so forks get none.
    if: github.event_name == 'schedule' || github.event.pull_request.head.repo.full_name == github.repository
    runs-on: ubuntu-latest
    permissions: {contents: read, id-token: write, pull-requests: write}
    steps:
      - &checkout
        uses: actions/checkout@v4
        with: {persist-credentials: false}
      - &install
        name: Install hullctl
        env:
          URL: ${{ vars.HULLCTL_RELEASE_URL }}
          SHA256: ${{ vars.HULLCTL_SHA256 }}
        run: |
          mkdir "$RUNNER_TEMP/hullctl"
          cd "$RUNNER_TEMP/hullctl"
          curl --fail --silent --show-error --location --retry 3 --output archive "$URL/hullctl-linux-amd64.tar.gz"
          sha256sum --check <<<"$SHA256  archive"
          tar -xzf archive hullctl
          pwd >>"$GITHUB_PATH"
      - uses: aws-actions/configure-aws-credentials@v4
        with:
          aws-region: ${{ vars.AWS_REGION }}
          role-to-assume: ${{ vars.AWS_READ_ROLE }}
      - name: Check
        # Exit 2 means changes: they are what a pull request is for, and drift at night.
        run: |
          status=0
          hullctl check --yes -o markdown >"$RUNNER_TEMP/comment.md" || status=$?
          cat "$RUNNER_TEMP/comment.md" >>"$GITHUB_STEP_SUMMARY"
          if [[ $status == 2 && $GITHUB_EVENT_NAME == pull_request ]]; then status=0; fi
          exit "$status"
      - name: Comment
        if: ${{ !cancelled() && github.event_name == 'pull_request' }}
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.number }}
        run: gh pr comment "$NUMBER" --body-file "$RUNNER_TEMP/comment.md" --edit-last --create-if-none

  converge:
    if: github.ref == 'refs/heads/main' && (github.event_name == 'push' || github.event_name == 'workflow_dispatch')
    runs-on: ubuntu-latest
    environment: cluster
    permissions: {contents: read, id-token: write, pull-requests: read}
    # A cancelled job is killed within seconds, which cuts an apply short.
    concurrency: {group: converge, cancel-in-progress: false}
    steps:
      - *checkout
      - *install
      - uses: aws-actions/configure-aws-credentials@v4
        with:
          aws-region: ${{ vars.AWS_REGION }}
          role-to-assume: ${{ vars.AWS_WRITE_ROLE }}
      - name: Converge
        # Only what the pull request's comment showed is applied. Anything else fails the job, whose summary then has
        # the changes as they are now, and the plan ID with which to run the workflow by hand.
        env:
          GH_TOKEN: ${{ github.token }}
          PLAN_ID: ${{ inputs.approve }}
        run: |
          if [[ -z $PLAN_ID ]]; then
            number=$(gh api "repos/$GITHUB_REPOSITORY/commits/$GITHUB_SHA/pulls" --jq '.[0].number // empty')
            if [[ -n $number ]]; then
              PLAN_ID=$(gh api --paginate "repos/$GITHUB_REPOSITORY/issues/$number/comments" --jq '.[]
                | select(.user.login == "github-actions[bot]" and (.body | startswith("### hullctl check")))
                | .body | capture("<!-- planId: (?<id>plan-[0-9a-f]+) -->\\s*\\z").id' | tail -n 1)
            fi
          fi
          if [[ -z $PLAN_ID ]]; then
            exec hullctl check --yes -o markdown >>"$GITHUB_STEP_SUMMARY"
          fi
          exec hullctl converge --yes --lock-timeout 10m --approve "$PLAN_ID" -o markdown >>"$GITHUB_STEP_SUMMARY"
