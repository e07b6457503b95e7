# Builds and tests every package on its own platform. A tag also drafts a release with them.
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
  packages:
    name: ${{ matrix.target }}
    strategy:
      fail-fast: false
      matrix:
        include:
          # Without `--target`, the packages that belong to no platform are made too.
          - { target: x86_64-unknown-linux-gnu, os: ubuntu-24.04, all: true }
          - { target: aarch64-unknown-linux-gnu, os: ubuntu-24.04-arm }
          - { target: x86_64-unknown-linux-musl, os: ubuntu-24.04 }
          - { target: aarch64-unknown-linux-musl, os: ubuntu-24.04-arm }
          - { target: aarch64-apple-darwin, os: macos-15 }
          - { target: x86_64-apple-darwin, os: macos-15-intel }
          - { target: x86_64-pc-windows-msvc, os: windows-2025 }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    env:
      TARGET: ${{ matrix.target }}
      CHOICE: ${{ !matrix.all && format('--target {0}', matrix.target) || '' }}
      DIST: ${{ matrix.all && 'target/dist' || format('target/{0}/dist', matrix.target) }}
      RUSTUP_TOOLCHAIN: "1.95"
    steps:
      - name: Keep the test data's line ends
        run: git config --global core.autocrlf false
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: 20
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - if: contains(matrix.target, 'linux-gnu')
        uses: mamba-org/setup-micromamba@v2
      - if: contains(matrix.target, 'musl')
        run: sudo apt-get update -qq && sudo apt-get install -y -qq musl-tools
      - name: Install Rust and maturin
        run: |
          rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --target "$TARGET,wasm32-unknown-unknown"
          python3 -m pip install 'maturin>=1.9,<2'
      - name: Test the kernels, the ops, the file handling and the command
        run: >-
          cargo xtask cross "$TARGET" cargo test --locked --no-fail-fast
          -p tenrec-core -p tenrec-cpu -p tenrec-fs -p tenrec-runtime -p tenrec-cli
          --lib --test ops --test graphs --test cli
      - name: Build the packages, install them and run a model through each
        run: |
          read -ra choice <<<"$CHOICE"
          cargo xtask dist "${choice[@]}"
          cargo xtask check-dist "${choice[@]}"
      - name: Try the wheel on the oldest system that it is for
        if: runner.os == 'Linux'
        env:
          IMAGE: ${{ contains(matrix.target, 'musl') && 'musllinux_1_2' || 'manylinux_2_28' }}
        run: |
          docker run --rm -v "$PWD:/tenrec:ro" -w /tenrec "quay.io/pypa/${IMAGE}_$(uname -m)" sh -ec "
            python3.10 -m pip install --only-binary :all: $DIST/*.whl
            python3.10 examples/python/classify.py examples/digits/model examples/digits/seven.json | grep -x '7 0.99998'"
      - name: Put the command in an archive that names its platform
        env:
          COMMAND: ${{ runner.os == 'Windows' && 'tenrec.exe' || 'tenrec' }}
        run: |
          cd "$DIST"
          tar -czf "tenrec-$TARGET.tar.gz" "$COMMAND" LICENSE-*
          rm "$COMMAND" LICENSE-*
      - name: Leave the package that is the same everywhere to one platform
        if: ${{ !matrix.all }}
        run: rm -f "$DIST"/tenrec-node-[0-9]*.tgz
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: ${{ env.DIST }}

  draft:
    if: github.ref_type == 'tag'
    needs: packages
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" dist/* --repo "$GITHUB_REPOSITORY" --draft --generate-notes
