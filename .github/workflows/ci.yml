name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
      - run: command -v chromium || sudo snap install chromium
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
          cache: pip
      - run: sudo apt-get update && sudo apt-get install --yes --no-install-recommends libimage-exiftool-perl
      - run: bash .ci/run
