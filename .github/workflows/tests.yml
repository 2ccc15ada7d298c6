name: tests

on:
  push:
  pull_request:

permissions:
  contents: read

concurrency:
  group: tests-${{ github.ref }}
  cancel-in-progress: true

jobs:
  tests:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: ./nox -s lint
      # Those of Docker, Slurm, and full disks and memory need root on Debian, and Apptainer's need user namespaces.
      # .ci/run has them.
      - run: ./nox -s tests -- -m 'not torch and not docker and not root and not slurm and not apptainer'
