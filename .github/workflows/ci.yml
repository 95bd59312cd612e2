name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  # Hosted runners have software or virtual adapters: their times show that the benchmarks run, and no more.
  test:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-24.04, backend: vulkan }
          - { os: macos-latest, backend: metal }
          - { os: windows-latest, backend: dx12 }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 120
    env:
      WGPU_BACKEND: ${{ matrix.backend }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup update stable
      - uses: Swatinem/rust-cache@v2
      - if: runner.os == 'Linux'
        uses: mamba-org/setup-micromamba@v2
      - name: Install ffmpeg
        run: |
          case $RUNNER_OS in
            Linux) sudo apt-get update -qq && sudo apt-get install -y -qq ffmpeg ;;
            macOS) brew install ffmpeg ;;
            Windows) choco install -y ffmpeg ;;
          esac
      - run: tools/test all
      - name: Benchmark
        run: |
          if [ "$RUNNER_OS" = Linux ]; then
            # shellcheck disable=SC1091
            source tools/provide.sh
            new_lavapipe
          fi
          target/release/pix2seq-wgpu doctor
          target/release/pix2seq-wgpu bench --device cpu
          target/release/pix2seq-wgpu bench --device gpu --runs 1 --profile
          cargo bench --locked --features bench --bench kernels -- resnet
      - name: Pack the release binary
        run: |
          mkdir pack
          find target/release -maxdepth 1 -type f \( -name pix2seq-wgpu -o -name pix2seq-wgpu.exe \) -exec cp {} pack \;
          cp LICENSE NOTICE README.md pack
          tar -C pack -czf "pix2seq-wgpu-$RUNNER_OS-$RUNNER_ARCH.tar.gz" .
      - uses: actions/upload-artifact@v4
        with:
          name: binary-${{ matrix.os }}
          path: pix2seq-wgpu-*.tar.gz

  checks:
    runs-on: ubuntu-latest
    env:
      CHROMIUM: /usr/bin/google-chrome
    steps:
      - uses: actions/checkout@v4
      - run: rustup update stable
      - uses: Swatinem/rust-cache@v2
      - uses: mamba-org/setup-micromamba@v2
      - uses: actions/setup-node@v4
        with:
          node-version: 26
      - run: tools/lint
      - run: tools/check-shaders dawn
      - run: tools/check-targets
      - run: tools/check-page
      - run: |
          python3 -m venv target/python && target/python/bin/pip install pycocotools
          target/python/bin/python tools/check_coco.py target/release/pix2seq-wgpu

  python:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - run: rustup update stable
      - uses: Swatinem/rust-cache@v2
      - uses: mamba-org/setup-micromamba@v2
      # Ray starts only in a network namespace, which Ubuntu does not let a user make by default.
      - run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: tools/check-python

  # One wheel for each platform serves Python 3.10 and later. pyproject.toml has cibuildwheel's settings.
  wheels:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup update stable
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - run: python -m pip install cibuildwheel && python -m cibuildwheel --output-dir wheels
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.os }}
          path: wheels/*.whl

  published-weights:
    if: github.event_name != 'pull_request'
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - run: rustup update stable
      - uses: Swatinem/rust-cache@v2
      - uses: mamba-org/setup-micromamba@v2
      - run: tools/test published

  release:
    if: startsWith(github.ref, 'refs/tags/v')
    needs: [test, checks, python, wheels, published-weights]
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" pix2seq-wgpu-*.tar.gz ./*.whl --repo "$GITHUB_REPOSITORY" --draft
        env:
          GH_TOKEN: ${{ github.token }}
