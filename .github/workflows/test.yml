# Linux runs everything. The end-to-end tests need it, so the other systems run the host's unit
# tests and tests/portable.
name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: test-${{ github.ref }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

env:
  RUSTUP_TOOLCHAIN: "1.95.0"

jobs:
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
      - name: Let bubblewrap make user namespaces
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt --no-self-update
      - run: .ci/run

  portable:
    name: ${{ matrix.runner }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: macos-15, suffix: "" }
          - { runner: windows-2025, suffix: .exe }
    steps:
      - name: Keep line ends as they are committed
        run: git config --global core.autocrlf false
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --no-self-update
      - name: Build
        run: |
          cargo build --locked --no-default-features --package coder-mcp-bridge
          cargo build --locked --manifest-path tests/portable/agent/Cargo.toml --target-dir target
      - run: target/debug/coder-mcp-bridge demo
      - run: python tests/portable/check.py target/debug/{coder-mcp-bridge,portable-agent}${{ matrix.suffix }}
      - if: ${{ !cancelled() }}
        run: cargo test --locked --no-default-features --package coder-mcp-bridge --bins
