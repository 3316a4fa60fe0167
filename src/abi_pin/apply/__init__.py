"""Carrying a plan out in an environment, all of it or none."""
