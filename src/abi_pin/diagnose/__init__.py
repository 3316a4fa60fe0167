"""Checking a target, examining an environment, and explaining an error."""
