"""The targets that take a torch model."""
