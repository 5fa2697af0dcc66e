name: release
on:
  push:
    tags: ["v*"]
permissions: {}

jobs:
  build:
    strategy:
      matrix: {runner: [ubuntu-24.04, ubuntu-24.04-arm]}
    runs-on: ${{ matrix.runner }}
    permissions: {contents: read}
    steps:
      - uses: actions/checkout@v4
      - run: rustup update stable
      - run: scripts/release "$GITHUB_REF_NAME"
      - uses: actions/upload-artifact@v4
        with: {name: "${{ matrix.runner }}", path: dist}

  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions: {contents: write}
    steps:
      - uses: actions/download-artifact@v4
        with: {path: dist, merge-multiple: true}
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --verify-tag --generate-notes dist/*
        env: {GH_TOKEN: "${{ github.token }}"}
