"""The mini compiler as a target."""
