"""What `scripts/refresh-db` runs. It is for abi-pin's own maintainers, and so is no part of the package."""
