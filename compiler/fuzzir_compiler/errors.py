"""The compiler's errors, but for those that refuse a module, which are in `ir/errors.py`."""


class SettingsError(ValueError):
    """A pass or an option does not exist, or cannot be used as given."""


class ArgumentError(TypeError):
    """The arguments of a call do not fit the compiled function."""


class MissingLoweringError(Exception):
    """An operator was accepted, and reached the backend with nothing having lowered it."""

    def __init__(self, operator: str) -> None:
        self.operator = operator
        super().__init__(f"no pass lowered the operator {operator}")


class InvalidIRError(Exception):
    """A pass turned a valid module into an invalid one."""


class RoundTripError(Exception):
    """A module's text does not read back as that module."""


class ScheduleError(ValueError):
    """A schedule primitive is not legal at that place."""


class UnsupportedError(Exception):
    """The module is valid, but asks for something that the compiler does not do."""
