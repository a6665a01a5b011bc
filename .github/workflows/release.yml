# A tag such as v1.0.0 builds a binary for each system and attaches them to a draft release.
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
          # A binary needs a glibc as new as its builder's, so these are the oldest runners.
          - { runner: ubuntu-22.04, target: x86_64-unknown-linux-gnu }
          - { runner: ubuntu-22.04-arm, target: aarch64-unknown-linux-gnu }
          - { runner: macos-15, target: aarch64-apple-darwin }
          - { runner: macos-15-intel, target: x86_64-apple-darwin }
          - { runner: windows-2025, target: x86_64-pc-windows-msvc }
    env:
      PACKAGE: coder-mcp-bridge-${{ matrix.target }}
    steps:
      - name: Keep line ends as they are committed
        run: git config --global core.autocrlf false
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Build
        run: |
          rustup toolchain install stable --profile minimal --no-self-update
          cargo +stable install --locked --path . --root "$RUNNER_TEMP/installed"
          mkdir "$PACKAGE"
          cp "$RUNNER_TEMP"/installed/bin/coder-mcp-bridge* README.md LICENSE "$PACKAGE"
      - name: Check that the tag is the binary's version
        if: github.ref_type == 'tag'
        run: test "$("$PACKAGE/coder-mcp-bridge" --version)" = "coder-mcp-bridge ${GITHUB_REF_NAME#v}"
      - name: Run the demo
        run: '"$PACKAGE/coder-mcp-bridge" demo'
      - name: Pack
        run: |
          mkdir archives
          if [[ $RUNNER_OS == Windows ]]; then
            7z a "archives/$PACKAGE.zip" "$PACKAGE"
          else
            tar -czf "archives/$PACKAGE.tar.gz" "$PACKAGE"
          fi
      - uses: actions/upload-artifact@v5
        with:
          name: ${{ matrix.target }}
          path: archives/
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
          sha256sum coder-mcp-bridge-* > SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes coder-mcp-bridge-* SHA256SUMS
