"""What a package needs, as plain facts, and how each is extracted from its binaries and its Python code."""
