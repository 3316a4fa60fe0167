"""What to type: remedies and plans in the words of pip, uv, Poetry and conda."""
