# Copy to .github/workflows/release.yml. It builds each entry of the matrix in a job of its own, on every
# push, and publishes to PyPI on a tag. A tag such as v1.0.post1 adds framework versions to release 1.0.
#
# Set the repository variable ABI_PIN to where abi-pin comes from, such as git+https://HOST/abi-pin.git@COMMIT.
# On PyPI, add this workflow and the environment `pypi` as the project's trusted publisher.
name: release

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

env:
  ABI_PIN: ${{ vars.ABI_PIN }}

jobs:
  entries:
    runs-on: ubuntu-24.04
    outputs:
      entries: ${{ steps.list.outputs.entries }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: python -m pip install "abi-pin @ $ABI_PIN"
      - id: list
        run: |
          abi-pin build --entries --json > "$RUNNER_TEMP/entries.json"
          echo "entries=$(jq --compact-output .entries "$RUNNER_TEMP/entries.json")" >> "$GITHUB_OUTPUT"

  build:
    name: ${{ matrix.entry.id }}
    needs: entries
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix:
        entry: ${{ fromJSON(needs.entries.outputs.entries) }}
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # For a version that comes from the tags.
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.entry.python || '3.11' }}
      - run: |
          python -m pip install uv "abi-pin[build] @ $ABI_PIN"
          sudo apt-get update && sudo apt-get install --yes ccache
      # Unchanged sources are not built again, and after a change only what it touches is compiled.
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cache/abi-pin/builds-v1
            ~/.cache/ccache
          key: abi-pin-${{ matrix.entry.id }}@${{ github.sha }}
          restore-keys: abi-pin-${{ matrix.entry.id }}@
      - run: abi-pin build --entry "$ENTRY" --manylinux --out "$RUNNER_TEMP/job"
        env:
          ENTRY: ${{ matrix.entry.id }}
      - uses: actions/upload-artifact@v4
        with:
          name: job-${{ matrix.entry.id }}
          path: ${{ runner.temp }}/job/*.whl

  merge:
    needs: build
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: python -m pip install twine "abi-pin @ $ABI_PIN"
      - uses: actions/download-artifact@v5
        with:
          pattern: job-*
          path: ${{ runner.temp }}/jobs
      - run: |
          post=0
          if [[ $GITHUB_REF == refs/tags/*.post* ]]; then post=${GITHUB_REF##*.post}; fi
          abi-pin build --merge "$RUNNER_TEMP/jobs" --post "$post" --out dist
      - name: Check the labels, and try an install
        run: |
          abi-pin publish dist --to "$RUNNER_TEMP/trial" --dry-run
          twine check --strict dist/*
      # This leaves out the hidden folder, whose wheels PyPI does not take.
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist

  # The only job that may publish runs none of the project's code.
  publish:
    if: startsWith(github.ref, 'refs/tags/')
    needs: merge
    runs-on: ubuntu-24.04
    environment: pypi
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          name: dist
          path: dist
      - uses: pypa/gh-action-pypi-publish@release/v1
