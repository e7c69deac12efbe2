# A tag such as v1.2.3 publishes the binaries and their checksums as a release, and the image in the repository's registry.
name: release

on:
  push:
    tags: ["v[0-9]*"]

permissions: {}

jobs:
  binary:
    strategy:
      matrix:
        include:
          # The older Ubuntu, so that the binaries run with its C library or any later one.
          - {platform: linux-amd64, runner: ubuntu-22.04, target: x86_64-unknown-linux-gnu}
          - {platform: linux-arm64, runner: ubuntu-22.04-arm, target: aarch64-unknown-linux-gnu}
          - {platform: darwin-amd64, runner: macos-15-intel, target: x86_64-apple-darwin}
          - {platform: darwin-arm64, runner: macos-15, target: aarch64-apple-darwin}
    runs-on: ${{ matrix.runner }}
    permissions: {contents: read}
    env:
      PLATFORM: ${{ matrix.platform }}
      TARGET: ${{ matrix.target }}
    steps:
      - &checkout
        uses: actions/checkout@v4
        with: {persist-credentials: false}
      - name: Build
        run: |
          rust=$(sed -n 's/^rust-version = "\(.*\)"$/\1/p' Cargo.toml)
          rustup toolchain install "$rust" --profile minimal --target "$TARGET"
          cargo "+$rust" build --profile dist --locked --bin hullctl --target "$TARGET"
          cp "target/$TARGET/dist/hullctl" .
      - name: Compare the version with the tag
        run: test "$(./hullctl --version)" = "hullctl ${GITHUB_REF_NAME#v}"
      - run: tar -czf "hullctl-$PLATFORM.tar.gz" hullctl LICENSE
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.platform }}
          path: hullctl-*.tar.gz
          if-no-files-found: error

  publish:
    needs: binary
    runs-on: ubuntu-latest
    permissions: {contents: write, packages: write}
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - *checkout
      - uses: actions/download-artifact@v4
        with: {path: release, merge-multiple: true}
      - name: Publish the image
        # With OpenTofu, whose licence allows passing it on.
        run: |
          image=ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}
          tofu=$(sed -n 's/^pub const VERSION: &str = "\(.*\)";$/\1/p' src/engine/fetch.rs)
          docker build --tag hullctl --build-arg ENGINE=/usr/local/bin/tofu \
            --build-arg "ENGINE_IMAGE=ghcr.io/opentofu/opentofu:$tofu-minimal" .
          docker build --tag "$image" --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" - <<DOCKERFILE
          FROM hullctl
          ADD --chmod=755 https://raw.githubusercontent.com/opentofu/opentofu/v$tofu/LICENSE /usr/share/doc/opentofu/
          DOCKERFILE
          docker run --rm "$image" --version
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker push "$image"
          docker inspect --format '{{index .RepoDigests 0}}' "$image" >release/image.txt
      - name: Publish the release
        working-directory: release
        run: |
          sha256sum hullctl-*.tar.gz image.txt >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --verify-tag --notes "CHANGELOG.md lists the changes. The image is \`$(<image.txt)\`." ./*
