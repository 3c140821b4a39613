"""Building parts from their configs."""

import re
from collections.abc import Iterator
from inspect import signature
from typing import Any

from hydra.errors import InstantiationException
from hydra.utils import instantiate

from rectiflow.errors import Refused, require

Part = dict[str, Any]  # A class's `_target_`, and its settings.


def leaves(node: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The (dotted key, value) pairs of a plain nested dict."""
    for key, value in node.items():
        if isinstance(value, dict) and value:
            yield from leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def targets(node: Any) -> Iterator[Any]:
    """Every `_target_` in a plain config, however deeply it is nested."""
    if isinstance(node, dict) and "_target_" in node:
        yield node["_target_"]
    if isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from targets(child)


def flexible(value: Any) -> bool:
    """Whether it is a count like "up to 2048", which a short run may lower."""
    return bool(re.fullmatch(r"up to \d+", str(value)))


def in_full(value: Any) -> Any:
    return int(value.split()[-1]) if flexible(value) else value


def build(node: Part, *arguments: Any, offer: dict[str, Any] | None = None, **given: Any) -> Any:
    """Construct a part. It gets all of `given`, and what its signature names of the `offer`."""
    require("_target_" in node, f"The settings {node} belong to no part: add its _target_.")
    try:
        make = instantiate(
            {key: in_full(value) for key, value in node.items()}, _partial_=True, _convert_="all"
        )
        named = signature(make.func).parameters
        given |= {name: value for name, value in (offer or {}).items() if name in named}
        built = make(*arguments, **given)
        if hasattr(built, "__dict__") and not arguments:  # So that a saved flow can rebuild it.
            vars(built).setdefault("built_with", make.keywords | given)
        return built
    except Refused:
        raise
    except InstantiationException as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        raise Refused(f"Cannot load {node['_target_']}: {cause}. Check its _target_.") from error
    except (TypeError, ValueError) as error:
        raise Refused(f"{node['_target_']} does not accept its settings: {error}") from error
