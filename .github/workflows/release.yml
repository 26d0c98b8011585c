# Pushing the tag v<version> tests that commit, builds it, and makes a draft release for a maintainer to publish.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    uses: ./.github/workflows/ci.yml

  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    container: node:22-bookworm
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
      - name: Let root use the runner's checkout
        run: chown -R root:root .
      - name: Check the tag against the version
        run: test "$GITHUB_REF_NAME" = "v$(node --print 'require("./package.json").version')"
      - name: Link the glibc whose source Debian still has
        run: apt-get update && apt-get install --yes libc6-dev
      - run: npm run release
      - name: Pack the files, with the sources that the licences of glibc and iptables require
        run: |
          version=${GITHUB_REF_NAME#v}
          mkdir assets
          for architecture in amd64 arm64; do
            name=flannelette-$version-linux-$architecture
            tar --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner -czf "assets/$name.tar.gz" \
              -C "release/$architecture" . -C .. ./share -C .. ./deploy
            cp "release/$architecture/sbom.cdx.json" "assets/$name.cdx.json"
          done
          cp release/*-image.tar release/source/* assets
          (cd assets && sha256sum -- * > SHA256SUMS)
          awk -v version="$version" '/^## / { wanted = $2 == version; next } wanted' CHANGELOG.md > notes.md
          test -s notes.md
      - uses: actions/upload-artifact@v4
        with:
          name: release
          path: |
            assets
            notes.md

  draft:
    needs: [test, build]
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          name: release
      - run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --notes-file notes.md assets/*
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
