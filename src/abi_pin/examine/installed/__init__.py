"""The faults that only an environment on the disk can have."""
