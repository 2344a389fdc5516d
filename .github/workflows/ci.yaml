name: ci
on:
  push:
    branches: [main]
  pull_request:
  workflow_call:
permissions:
  contents: read
jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        script: [run, package]
    steps:
      - uses: actions/checkout@v6
        with:
          # Cargo cannot install from a shallow clone, and the upgrade test builds release 0.1.
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-go@v6
        if: matrix.script == 'run'
        with:
          go-version-file: interop/go.mod
          cache-dependency-path: interop/go.sum
      - name: Install Rust
        run: |
          version=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
          rustup toolchain install "$version" --profile minimal --component clippy,rustfmt
          rustup default "$version"
      # The tests get Kubernetes and Helm through the runner's conda.
      - name: Run the checks and the tests
        if: matrix.script == 'run'
        # The cluster tests need root to map user IDs, and current package lists to download containerd.
        run: |
          sudo apt-get update
          sudo apt-get install --yes buildah
          sudo -E env "PATH=$PATH" "HOME=$HOME" METES_OPTIMIZE=yes .ci/run
      - name: Install from the packages
        if: matrix.script == 'package'
        run: .ci/package
