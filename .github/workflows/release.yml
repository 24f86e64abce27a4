name: Release

# A tag such as v0.2.0 makes a draft release. A run by hand only builds the files.
on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  ci:
    uses: ./.github/workflows/ci.yml

  native:
    runs-on: ubuntu-latest
    # The files need this system's libraries, so it should be the oldest that is supported.
    container: debian:12
    timeout-minutes: 45
    steps:
      - run: apt-get -qq update && apt-get -qq install --no-install-recommends ca-certificates git
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: tools/package
      - run: apt-get -qq install ./build/release/*.deb && pulsepack --version
      - name: The tag names this version
        if: github.ref_type == 'tag'
        run: test "v$(dpkg-deb --field build/release/*.deb Version)" = "$GITHUB_REF_NAME"
      - uses: actions/upload-artifact@v4
        with:
          name: native
          path: build/release/
          if-no-files-found: error

  python:
    runs-on: ${{ matrix.machine }}
    container: python:${{ matrix.python }}-bookworm
    timeout-minutes: 60
    strategy:
      matrix:
        python: ["3.11", "3.12", "3.13", "3.14"]
        machine: [ubuntu-latest, ubuntu-24.04-arm]
    steps:
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory '*'
      - run: apt-get -qq update && apt-get -qq install --no-install-recommends ccache
      - run: tools/test-packages
      - name: Keep one sdist
        if: strategy.job-index != 0
        run: rm build/dist/*.tar.gz
      - uses: actions/upload-artifact@v4
        with:
          name: python-${{ matrix.python }}-${{ matrix.machine }}
          path: build/dist/
          if-no-files-found: error

  draft:
    if: github.ref_type == 'tag'
    needs: [ci, native, python]
    runs-on: ubuntu-latest
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: sha256sum -- *.deb *.tar.gz *.whl >SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes ./*
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
