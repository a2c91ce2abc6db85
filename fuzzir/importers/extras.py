"""Says how to get the package that an importer needs."""

from fuzzir.errors import UsageError, install_hint
from fuzzir.targets import is_installed


def require_extra(package: str, needed_by: str) -> None:
    """Each importer's package has an extra of the same name."""
    if not is_installed(package):
        raise UsageError(f"{needed_by} needs {package}: {install_hint(package)}")
