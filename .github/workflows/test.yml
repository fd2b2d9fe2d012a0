name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 120
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - name: Install the programs that tests call
        if: runner.os == 'Linux'
        run: |
          sudo apt-get update -qq
          sudo apt-get install -y -qq --no-install-recommends binutils oclgrind graphviz \
            qemu-user-static gcc-aarch64-linux-gnu libc6-dev-arm64-cross
      - name: Install make
        if: runner.os == 'Windows'
        run: choco install make --no-progress
      - name: Test
        if: runner.os == 'Linux'
        run: make test PYTHON=python
      # graphc's extras bring no OpenCL runtime here. Without CI set, the tests that need one skip.
      - name: Test what the system allows
        if: runner.os != 'Linux'
        run: env -u CI make test PYTHON=python
