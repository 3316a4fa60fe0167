"""Windows: its binaries, its loader, and how its environments lie on the disk."""
