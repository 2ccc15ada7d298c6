# Each night, whatever is newest. newest.yaml has no date and no committed lock.
name: newest

on:
  schedule:
    - cron: "23 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

env:
  CUMATRIX: .  # What pip installs cumatrix from. In another repository, git+URL.

jobs:
  run:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: pipx install "$CUMATRIX"
      - run: cumatrix lock -f newest.yaml --upgrade
      - run: cumatrix run -f newest.yaml --runtime local --gpus simulated --format markdown >> "$GITHUB_STEP_SUMMARY"
      - if: ${{ !cancelled() }}
        run: cumatrix report --format json --out "$RUNNER_TEMP/report.json"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: report
          path: ${{ runner.temp }}/report.json
          overwrite: true
