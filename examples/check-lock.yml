# Copy this to .github/workflows/. It fails when a locked extension does not fit the locked framework.
name: lock
on:
  push:
    paths: [uv.lock, pyproject.toml]
  pull_request:
    paths: [uv.lock, pyproject.toml]

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      # With its records, a later run reads only the wheels that have changed.
      - uses: actions/cache@v4
        with:
          path: ~/.cache/abi-pin
          key: abi-pin-${{ hashFiles('uv.lock') }}
          restore-keys: abi-pin-
      # Set the repository variable ABI_PIN to where you get abi-pin: a wheel's URL, or git+URL.
      - run: pip install "$ABI_PIN"
        env:
          ABI_PIN: ${{ vars.ABI_PIN }}
      # Name the GPU and the driver that the project will run on.
      - run: abi-pin check --gpu H100 --driver 580
      - run: abi-pin cache prune
        if: always()
