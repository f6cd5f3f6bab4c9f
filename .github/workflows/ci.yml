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
  test:
    name: .ci/run
    runs-on: ubuntu-latest
    container: python:3.11-bookworm # .ci/run installs Debian's compilers and browser
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - run: .ci/run

  install:
    name: make ${{ matrix.target }}
    runs-on: ubuntu-latest
    container: python:3.11-bookworm
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        target: [test-lowest, platform-check]
    steps:
      - uses: actions/checkout@v4
      - run: .ci/packages
        if: matrix.target == 'test-lowest'
      - run: make ${{ matrix.target }}

  demo:
    name: The demo on ${{ matrix.system }}
    runs-on: ${{ matrix.system }}
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        system: [ubuntu-24.04-arm, macos-latest, windows-latest]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: python -m pip install .
      - run: neurodeploy demo
        working-directory: ${{ runner.temp }}
