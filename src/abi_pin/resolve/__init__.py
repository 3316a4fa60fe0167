"""Picking, or else building, the variant or release that fits the installed framework."""
