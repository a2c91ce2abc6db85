"""Turns somebody's own model into a case."""
