# A tag such as v0.1.0 publishes the image, the chart, the binaries and the krew manifest.
#
# Repository variables:
#   REGISTRY            the registry's host
#   REGISTRY_NAMESPACE  the path under it, in lower case
#   REGISTRY_USERNAME   optional; the default is whoever pushed the tag
# Secret:
#   REGISTRY_PASSWORD   may be left out for GitHub's own registry
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  ci:
    uses: ./.github/workflows/ci.yaml

  publish:
    needs: ci
    runs-on: ubuntu-24.04
    timeout-minutes: 300
    permissions:
      contents: write
      packages: write
    env:
      REGISTRY: ${{ vars.REGISTRY }}
      REGISTRY_NAMESPACE: ${{ vars.REGISTRY_NAMESPACE }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3
      - name: Build
        env:
          DOWNLOAD_URL: ${{ github.server_url }}/${{ github.repository }}/releases/download/${{ github.ref_name }}
        run: manifests/release.sh build "$GITHUB_REF_NAME"
      - uses: docker/login-action@v3
        with:
          registry: ${{ vars.REGISTRY }}
          username: ${{ vars.REGISTRY_USERNAME || github.actor }}
          password: ${{ secrets.REGISTRY_PASSWORD || github.token }}
      - name: Push the image and the chart
        run: manifests/release.sh push "$GITHUB_REF_NAME"
      - name: Publish the files
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes target/release-files/*
