# A tag such as v2.0.0 builds each system's packages and attaches them to a draft release.
# Started by hand, it only builds them. The adapters are in dist/, so no WASM toolchain is needed.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  build:
    name: ${{ matrix.target }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        include:
          # Each builds for itself, as the adapters are compiled for the builder's processor.
          - { runner: ubuntu-24.04, target: x86_64-unknown-linux-gnu }
          - { runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu }
          - { runner: macos-15, target: aarch64-apple-darwin }
          - { runner: macos-15-intel, target: x86_64-apple-darwin }
          - { runner: windows-2025, target: x86_64-pc-windows-msvc }
    env:
      RUSTUP_TOOLCHAIN: "1.95.0"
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
      - name: Name the server where the MCP registry looks on PyPI
        run: echo "<!-- mcp-name:" "io.github.$GITHUB_REPOSITORY_OWNER/coder-mcp-bridge -->" >>README.md
      - run: dist/package
      - name: Check that it runs on old distributions
        if: runner.os == 'Linux'
        run: ls target/packages/*manylinux_2_17_*.whl
      - name: Run the demo from the wheel and from npm
        run: |
          python -m pip install --no-index target/packages/*.whl
          coder-mcp-bridge demo
          npm install --offline --prefix "$RUNNER_TEMP/npm" ./target/packages/*.tgz
          "$RUNNER_TEMP/npm/node_modules/.bin/coder-mcp-bridge" demo
      - name: Check that the tag is the binary's version
        if: github.ref_type == 'tag'
        run: test "$(coder-mcp-bridge --version)" = "coder-mcp-bridge ${GITHUB_REF_NAME#v}"
      - name: Keep one copy of what every system makes
        if: matrix.target != 'x86_64-unknown-linux-gnu'
        run: rm target/packages/coder-mcp-bridge-[0-9]*.tgz target/packages/server.json
      - uses: actions/upload-artifact@v5
        with:
          name: ${{ matrix.target }}
          path: target/packages/
          if-no-files-found: error

  release:
    if: github.event_name == 'push'
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v6
        with:
          merge-multiple: true
      - name: Draft the release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          sha256sum coder?mcp?bridge-* > SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes ./*
