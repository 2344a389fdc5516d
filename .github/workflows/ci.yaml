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
      - name: Prepare for tests that run pods
        if: matrix.script == 'run'
        # The cluster tests fetch containerd with `apt-get download`, which needs current package lists.
        # Ubuntu denies user namespaces to ordinary users, and the end-to-end tests run containers in them.
        run: |
          sudo apt-get update
          sudo apt-get install --yes buildah
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      # The tests get Kubernetes and Helm through the runner's conda.
      - run: .ci/${{ matrix.script }}
