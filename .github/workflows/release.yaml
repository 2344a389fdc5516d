# Needs the repository variable IMAGE, such as example.com/metes, and the secrets REGISTRY_USER and REGISTRY_PASSWORD.
# The chart goes beside the image, to example.com/charts/metes, unless the variable CHARTS replaces example.com/charts.
name: release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
jobs:
  ci:
    uses: ./.github/workflows/ci.yaml

  binary:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - name: Install Rust
        run: |
          version=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
          rustup toolchain install "$version" --profile minimal
          rustup default "$version"
      - run: .ci/static
      - name: Check that the tag is the binary's version
        run: test "$("dist/metes-linux-$(dpkg --print-architecture)" --version)" = "metes ${GITHUB_REF_NAME#v}"
      - uses: actions/upload-artifact@v7
        with:
          name: ${{ matrix.runner }}
          path: dist/
          if-no-files-found: error

  publish:
    needs: [ci, binary]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    env:
      IMAGE: ${{ vars.IMAGE }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v8
        with:
          path: dist
          merge-multiple: true
      - name: Package the chart
        run: |
          : "${IMAGE:?set the repository variable IMAGE, such as example.com/metes}"
          # The released chart needs no values. The second file is the templates' copy of the first.
          sed -i "s|^  repository: \"\"$|  repository: \"$IMAGE\"|" charts/metes/values.yaml charts/metes/files/defaults.yaml
          helm package charts/metes --destination dist
          helm template dist/metes-*.tgz --kube-version 1.30.0 | grep -F "image: \"$IMAGE:${GITHUB_REF_NAME#v}\""
      - name: Push the image and the chart
        env:
          CHARTS: ${{ vars.CHARTS }}
          REGISTRY_USER: ${{ secrets.REGISTRY_USER }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          # Artifacts lose their file modes.
          chmod 755 dist/metes-linux-*
          buildah build --platform linux/amd64,linux/arm64 --manifest metes .
          buildah login --username "$REGISTRY_USER" --password-stdin "${IMAGE%%/*}" <<<"$REGISTRY_PASSWORD"
          buildah manifest push --all metes "docker://$IMAGE:${GITHUB_REF_NAME#v}"
          helm registry login --username "$REGISTRY_USER" --password-stdin "${IMAGE%%/*}" <<<"$REGISTRY_PASSWORD"
          helm push dist/metes-*.tgz "oci://${CHARTS:-${IMAGE%/*}/charts}"
      - name: Publish the binaries and the chart
        env:
          GH_TOKEN: ${{ github.token }}
        working-directory: dist
        run: |
          sha256sum metes-linux-* metes-*.tgz >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes metes-linux-* metes-*.tgz SHA256SUMS
