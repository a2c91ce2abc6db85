"""The errors that reach the user as one line."""


class UsageError(ValueError):
    """A setting or a file cannot be used as given. The commands exit with status 2."""


class CaseError(UsageError):
    """A case is malformed. When it comes from a file, the message names the file and the place."""


class HarnessError(RuntimeError):
    """fuzzir itself failed. The commands exit with status 3."""


class UnsupportedError(Exception):
    """A target declines a program. That is its right, and no finding."""
