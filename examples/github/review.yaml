# Copy this to .github/workflows/. It comments on each pull request that touches talos/, and fails if the change is refused.
name: driftlog
on:
  pull_request:
    paths: ["talos/**"]
permissions:
  contents: read
  pull-requests: write
concurrency:
  group: driftlog-${{ github.event.pull_request.number }}
  cancel-in-progress: true
jobs:
  review:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
        with: {path: new, persist-credentials: false}
      - uses: actions/checkout@v5
        with: {path: old, persist-credentials: false, ref: "${{ github.event.pull_request.base.sha }}"}
      # The program runs outside its image, because it asks Git which files are committed.
      - name: Install driftlog
        run: docker cp "$(docker create ghcr.io/driftlog/driftlog:v0.1.0)":/usr/local/bin/driftlog "$RUNNER_TEMP/driftlog"
      - name: Review
        run: |
          "$RUNNER_TEMP/driftlog" check -f new/talos --from old/talos -o markdown > review.md
      - name: Comment
        # A pull request from a fork may not write comments, and gets only the job's summary.
        if: ${{ !cancelled() }}
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
          IS_FORK: ${{ github.event.pull_request.head.repo.fork }}
        run: |
          [ -s review.md ] || echo "driftlog could not read the files. The job's log says why." > review.md
          cat review.md >> "$GITHUB_STEP_SUMMARY"
          if [ "$IS_FORK" != true ]; then
            gh pr comment "$NUMBER" --repo "$GITHUB_REPOSITORY" --body-file review.md --edit-last --create-if-none
          fi
