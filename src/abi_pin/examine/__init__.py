"""Examining a world: the verdict on each of its members, and what is wrong with the whole."""
