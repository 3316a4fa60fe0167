"""Choosing releases: one solver for `resolve`, `doctor --fix`, the Fix of a lock, and every choice."""
