"""The measurements behind docs/measurements.md. Run them with scripts/benchmark."""
