"""The text form: a subset of Python that is parsed and never run. See docs/case-format.md."""
