# Publishing a draft release pushes its image and the chart to the repository's registry, and signs both. Nothing is built
# here: the image is the one that release.yml attached to the draft.
name: Publish

on:
  release:
    types: [published]

permissions:
  contents: read

jobs:
  publish:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: write # to attach the manifest
      packages: write
      id-token: write # cosign signs as this workflow, with no key to keep
    defaults:
      run:
        shell: bash # which stops at a failure in a pipeline
    env:
      GH_TOKEN: ${{ github.token }}
      TAG: ${{ github.event.release.tag_name }}
      REGISTRY: ghcr.io
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: sigstore/cosign-installer@v3
      - name: Fetch the release's files, and check them
        run: |
          gh release download "$TAG" --dir assets
          cd assets
          sha256sum --check --strict SHA256SUMS
      - name: Log in
        run: |
          # skopeo and cosign both read Docker's credentials.
          docker login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          helm registry login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
      - name: Push the image, sign it, and attach each architecture's SBOM
        run: |
          version=${TAG#v}
          name=$REGISTRY/${GITHUB_REPOSITORY_OWNER,,}/flannelette
          skopeo copy --all --preserve-digests --digestfile digest \
            "oci-archive:assets/flannelette-$version-image.tar" "docker://$name:$version"
          digest=$(cat digest)
          cosign sign --yes --recursive "$name@$digest"
          for architecture in amd64 arm64; do
            own=$(skopeo inspect --raw "docker://$name@$digest" |
              jq --exit-status --raw-output --arg wanted "$architecture" \
                '.manifests[] | select(.platform.architecture == $wanted).digest')
            cosign attest --yes --type cyclonedx \
              --predicate "assets/flannelette-$version-linux-$architecture.cdx.json" "$name@$own"
          done
          echo "IMAGE=$name:$version@$digest" >> "$GITHUB_ENV"
      - name: Push and sign the chart, with that image as its default
        run: |
          version=${TAG#v}
          charts=$REGISTRY/${GITHUB_REPOSITORY_OWNER,,}/charts
          sed --in-place "s|^image: \"\"\$|image: $IMAGE|" deploy/chart/values.yaml
          helm package deploy/chart --version "$version" --app-version "$version"
          helm push "flannelette-$version.tgz" "oci://$charts" 2>&1 | tee pushed
          cosign sign --yes "$charts/flannelette@$(sed --quiet 's/^Digest: //p' pushed)"
      - name: Attach the manifest, with that image in it
        run: |
          sed "s|image: flannelette\$|image: $IMAGE|" deploy/manifest/flannelette.yaml > flannelette.yaml
          gh release upload "$TAG" flannelette.yaml --clobber
