"""A program as a torch module."""
