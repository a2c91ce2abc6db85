"""Says how to get the package that an importer needs."""

from fuzzir.errors import UsageError
from fuzzir.targets import why_needs


def require_extra(package: str, needed_by: str) -> None:
    if reason := why_needs(package, needed_by):
        raise UsageError(reason)
