name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  checks:
    name: All but the tests on real speech
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      # On Linux, PyPI's build brings several GB of CUDA. .ci/run keeps the one that it finds.
      - name: Install PyTorch's CPU build
        run: |
          python3 -m venv .venv
          .venv/bin/pip install --index-url https://download.pytorch.org/whl/cpu \
            "$(grep -o 'torch==[0-9.]*' pyproject.toml)"
      # The recordings are not in the repository. Any other test that skips still fails the job.
      - run: .ci/run
        env:
          PYTEST_ADDOPTS: --without-speech
