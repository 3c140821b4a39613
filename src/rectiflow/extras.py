"""Optional dependencies."""

from importlib import import_module
from typing import Any

from rectiflow.errors import Refused


def extra(module: str, name: str) -> Any:
    """Import a module that the extra `name` installs."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise Refused(
            f'This needs the {error.name} package: run pip install ".[{name}]" in the rectiflow'
            " source folder."
        ) from error
