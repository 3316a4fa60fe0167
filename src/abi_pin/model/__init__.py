"""The values that every command works with. `Platform` and `Finding` lie in `core`, for the loader."""
