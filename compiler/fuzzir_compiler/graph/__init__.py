"""Passes over graph functions, one to a file."""
