"""A campaign: drivers check cases, and one coordinator hands out work and keeps the statistics."""
