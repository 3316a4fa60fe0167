# Copy to .github/workflows/release.yml. It builds the matrix on every push, and publishes on a tag.
#
# Repository variables:
#   ABI_PIN   where abi-pin comes from, such as git+https://HOST/abi-pin.git@COMMIT
#   PLACE     s3://BUCKET/PATH
#   AWS_ROLE  a role that may read and write there, and AWS_REGION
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
  build:
    runs-on: ubuntu-24.04
    strategy:
      matrix:
        include:
          - { format: wheel, options: --manylinux }
          - { format: conda, options: --builder=rattler-build }
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: python -m pip install uv "abi-pin[build,conda] @ $ABI_PIN"
      - name: Fail if recipes/ is stale
        run: abi-pin recipes --check
      - run: abi-pin build --matrix --format "$FORMAT" "$OPTIONS" --out dist
        env:
          FORMAT: ${{ matrix.format }}
          OPTIONS: ${{ matrix.options }}
      - name: Run the gate
        run: abi-pin publish dist --to "$RUNNER_TEMP/trial" --dry-run
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.format }}
          path: dist

  publish:
    if: startsWith(github.ref, 'refs/tags/')
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      id-token: write
    steps:
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: python -m pip install "abi-pin[conda,s3] @ $ABI_PIN"
      - uses: actions/download-artifact@v5
        with:
          path: dist
      - uses: aws-actions/configure-aws-credentials@v5
        with:
          role-to-assume: ${{ vars.AWS_ROLE }}
          aws-region: ${{ vars.AWS_REGION }}
      - run: abi-pin publish dist --to "$PLACE"
        env:
          PLACE: ${{ vars.PLACE }}
