name: Verify entries

on:
  pull_request:
    paths: ["leaderboard/**"]

permissions:
  contents: read

jobs:
  verify:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      # harness comes from the base branch. The pull request is read as data: none of its code is installed or run.
      - uses: actions/checkout@v5
        with:
          ref: ${{ github.event.pull_request.base.sha }}
          path: trusted
          persist-credentials: false
      - uses: actions/checkout@v5
        with:
          path: submitted
          sparse-checkout: leaderboard
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: pip install --constraint trusted/constraints.txt ./trusted
      - run: harness verify submitted/leaderboard
      - run: harness leaderboard build submitted/leaderboard --out site
