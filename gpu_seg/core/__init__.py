"""Errors, geometry, options and run-length encoding. Nothing here needs more than NumPy."""
