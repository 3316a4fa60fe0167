"""`check` on lock files and requirements: judging packages that are not installed, as a whole."""
