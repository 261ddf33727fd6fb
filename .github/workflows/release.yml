# Publishes the binaries, the image and the chart of a tag such as v0.1.0. It has never been run.
name: release

on:
  push:
    tags: ["v*"]

permissions: {}

defaults:
  run:
    shell: bash

env:
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  versions:
    runs-on: ubuntu-24.04
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - name: Check that the crate and the chart have the tag's version
        run: |
          set -x
          [[ $(scripts/image --name) == *":$GITHUB_REF_NAME" ]]
          grep -Fx "version: ${GITHUB_REF_NAME#v}" chart/Chart.yaml
          grep -Fx "appVersion: $GITHUB_REF_NAME" chart/Chart.yaml

  binary:
    needs: versions
    strategy:
      matrix:
        include:
          - {runner: ubuntu-24.04, target: x86_64-unknown-linux-musl}
          - {runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-musl}
          - {runner: macos-15, target: aarch64-apple-darwin}
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: read
    env:
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --target "$TARGET"
      - name: Build a static binary, which starts on any distribution
        if: runner.os == 'Linux'
        run: |
          sudo apt-get update
          sudo apt-get install --yes musl-tools
          scripts/static-binary
      - if: runner.os != 'Linux'
        run: cargo build --release --locked --target "$TARGET"
      - name: Pack it
        run: |
          "target/$TARGET/release/driftlog" --version
          tar -czf "driftlog-$GITHUB_REF_NAME-$TARGET.tar.gz" LICENSE-APACHE LICENSE-MIT -C "target/$TARGET/release" driftlog
      - uses: actions/upload-artifact@v5
        with:
          name: ${{ matrix.target }}
          path: driftlog-*.tar.gz
          if-no-files-found: error

  image:
    # Nothing is pushed unless every binary builds.
    needs: binary
    strategy:
      matrix:
        include:
          - {runner: ubuntu-24.04, arch: amd64, target: x86_64-unknown-linux-musl}
          - {runner: ubuntu-24.04-arm, arch: arm64, target: aarch64-unknown-linux-musl}
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: read
      packages: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - uses: actions/download-artifact@v5
        with:
          name: ${{ matrix.target }}
      - name: Build it around the released binary, and start it
        # A registry takes only lower case.
        run: |
          command -v buildah || { sudo apt-get update && sudo apt-get install --yes buildah; }
          tar -xzf driftlog-*.tar.gz driftlog
          export REPOSITORY=ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/driftlog BINARY=$PWD/driftlog
          scripts/image --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY"
          name=$(scripts/image --name)
          buildah run --isolation chroot "$(buildah from --pull-never "$name")" -- driftlog --version
          echo "IMAGE=$name" >>"$GITHUB_ENV"
      - name: Push it under its architecture's tag
        env:
          ARCH: ${{ matrix.arch }}
          TOKEN: ${{ github.token }}
        run: |
          buildah login --username "$GITHUB_ACTOR" --password-stdin ghcr.io <<<"$TOKEN"
          buildah push "$IMAGE" "docker://$IMAGE-$ARCH"

  packages:
    needs: image
    runs-on: ubuntu-24.04
    permissions:
      contents: read
      packages: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Join the images under one tag, and push a chart that names it
        env:
          TOKEN: ${{ github.token }}
        run: |
          owner=ghcr.io/${GITHUB_REPOSITORY_OWNER,,}
          image=$owner/driftlog:$GITHUB_REF_NAME
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"

          sed -i "s|^  repository: .*|  repository: $owner/driftlog|" chart/values.yaml
          helm package chart
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          helm push "driftlog-${GITHUB_REF_NAME#v}.tgz" "oci://$owner/charts"

  release:
    needs: packages
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          merge-multiple: true
      - name: Create the release
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
        run: |
          sha256sum driftlog-*.tar.gz >SHA256SUMS
          flags=(--verify-tag --generate-notes)
          if [[ $GITHUB_REF_NAME == *-* ]]; then
              flags+=(--prerelease)
          fi
          gh release create "$GITHUB_REF_NAME" "${flags[@]}" driftlog-*.tar.gz SHA256SUMS
