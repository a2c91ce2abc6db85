name: tests

on: [push, pull_request]

permissions:
  contents: read

jobs:
  tests:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: constraints.txt
      - name: Install torch's CPU build, which spares gigabytes of CUDA libraries
        run: |
          python -m venv .venv
          .venv/bin/pip install --constraint constraints.txt --no-deps \
            --index-url https://download.pytorch.org/whl/cpu torch
      - run: .ci/run
