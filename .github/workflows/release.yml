name: Release files

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  package:
    runs-on: ubuntu-latest
    container: nvidia/cuda:13.0.1-cudnn-devel-ubuntu24.04 # For the CUDA module.
    timeout-minutes: 120
    steps:
      - run: >-
          apt-get update &&
          apt-get install -y --no-install-recommends bzip2 ca-certificates cuda-cupti-dev-13-0 git python3
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: ./dev package
      - uses: actions/upload-artifact@v4
        with:
          name: opscope
          path: dist
          if-no-files-found: error
