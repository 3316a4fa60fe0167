"""conda packages: what to build, the recipes, and the builders that run them."""
