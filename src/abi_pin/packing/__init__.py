"""Turning a project into verified variants and wheels. Resolving and releasing both do it."""
