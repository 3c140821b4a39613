"""Errors meant for the user: the command line prints them without a traceback."""


class Refused(ValueError):
    """Bad input. The message names the cause and the fix."""


class Failed(RuntimeError):
    """Work that started and cannot go on."""


class Diverged(Failed):
    """A loss that is not finite. Every process of the job sees it at the same step."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise Refused(message)


def require_count(name: str, value: object, least: int = 1, most: int | None = None) -> None:
    valid = isinstance(value, int) and not isinstance(value, bool) and value >= least
    require(valid, f"{name} must be a whole number of at least {least}, not {value!r}.")
    if most is not None and isinstance(value, int):
        require(value <= most, f"{name} is at most {most:,}, not {value:,}.")


def require_number(name: str, value: object, low: float, high: float = 1e300) -> None:
    limits = f"of at least {low:g}" if high == 1e300 else f"from {low:g} to {high:g}"
    valid = isinstance(value, int | float) and not isinstance(value, bool) and low <= value <= high
    require(valid, f"{name} must be a number {limits}, not {value!r}.")
