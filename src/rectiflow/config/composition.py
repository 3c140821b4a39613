"""Hydra's side of `rectiflow train`: the choices that it finds, and its errors made plain."""

import argparse
import math
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import hydra
import yaml
from hydra.core.config_store import ConfigStore
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rectiflow.config.catalogue import ALIASES, CONF, OVERLAYS, choices, suggestion
from rectiflow.config.parts import leaves
from rectiflow.config.schema import is_path
from rectiflow.errors import Refused

IMAGE_PARTS = ["recipe=small_images", "network=unet", "optimizer=muon", "features=dinov2"]


def read_yaml(file: Path) -> Any:
    return yaml.load(file.read_bytes(), yaml.CSafeLoader)


def register() -> None:
    store = ConfigStore.instance()
    for group in OVERLAYS:
        for name, file in choices(group).items():
            store.store(name, OmegaConf.load(file), group, package="_global_")
    for alias, group in ALIASES.items():
        for name, file in choices(group).items():
            node: Any = OmegaConf.load(file)
            store.store(name, node.get(group, node), alias, package=alias)
    resolvers: dict[str, Callable[..., Any]] = {
        "if": lambda value, then, otherwise: otherwise if value is None else then,
        "if_paired": lambda given, then, otherwise: otherwise if given in (None, "mask") else then,
        "share": lambda steps, *shares: max(round(steps * math.prod(shares)), 1),
        "bridge_epsilon": lambda sigma, otherwise: 2 * sigma**2 or otherwise,
    }
    for name, resolver in resolvers.items():
        OmegaConf.register_new_resolver(name, resolver, replace=True)


def drop_leftovers(
    config: DictConfig, chosen: dict[str, str], typed: set[str], own: list[str]
) -> None:
    """Remove what a recipe set for a part that has been replaced, such as a U-Net's channels."""
    for group, name in chosen.items():
        node, files = OmegaConf.select(config, group), choices(group, own)
        if name in files and isinstance(node, DictConfig):
            contents = {choice: read_yaml(file) or {} for choice, file in files.items()}
            keys = {k: {*v.get(ALIASES.get(group, group), v)} for k, v in contents.items()}
            for key in set().union(*keys.values()) - keys[name]:
                # A file with defaults of its own inherits keys that it does not show.
                if f"{group}.{key}" not in typed and "defaults" not in keys[name]:
                    node.pop(key, None)


def quoted(argument: str, sweeping: bool) -> str:
    """Let a path be typed as it is, though Hydra's grammar gives meaning to its characters."""
    key, _, value = argument.partition("=")
    plain = is_path(key.lstrip("+"), value) or key in ("hydra.run.dir", "hydra.sweep.dir")
    if not plain or value[:1] in "'\"" or value == "null" or "${" in value:
        return argument
    several = sweeping and not key.startswith("hydra") and not Path(value).exists()
    paths = value.split(",") if several else [value]
    escaped = (os.path.expanduser(path).replace("'", r"\'") for path in paths)
    return f"{key}=" + ",".join(f"'{path}'" for path in escaped)


def with_recipe(overrides: list[str]) -> list[str]:
    """Hydra chooses no group by a key's value, so these keys bring their recipe here."""
    typed = {key: value for key, _, value in (text.partition("=") for text in overrides)}
    if typed.get("data") == "table" and "recipe" not in typed:
        if typed.get("data.time", "null") != "null":
            return [*overrides, "recipe=snapshots"]
        if typed.get("data.condition", "null") not in ("null", "mask"):
            return [*overrides, "recipe=given"]
        chosen = any(key.startswith(("network", "experiment", "data.key")) for key in typed)
        if not chosen and holds_images(Path(typed.get("data.path", "").strip("'\""))):
            return [*(text for text in IMAGE_PARTS if text.split("=")[0] not in typed), *overrides]
    return overrides


def holds_images(file: Path) -> bool:
    """As `data=table` reads it. That also says what is wrong with a file that cannot be read."""
    if file.suffix.lower() not in (".npy", ".npz"):
        return False
    import numpy as np

    try:
        stored = np.load(file, mmap_mode="r")
        arrays = [stored] if isinstance(stored, np.ndarray) else stored.values()
        return max(array.ndim for array in arrays) > 2
    except OSError, ValueError, EOFError, BadZipFile:
        return False


def run_hydra(job: Callable[[DictConfig], Any], arguments: list[str]) -> None:
    register()
    sweeping = any(a in ("-m", "--multirun") or a.startswith("sweep=") for a in arguments)
    # argparse takes overrides only in one run, so Hydra's own flags go first.
    values = {i + 1 for i, a in enumerate(arguments) if a.startswith("-")}
    is_override = [
        not a.startswith("-") and ("=" in a or a.startswith("~") or i not in values)
        for i, a in enumerate(arguments)
    ]
    flags = [a for a, override in zip(arguments, is_override, strict=True) if not override]
    overrides = [quoted(a, sweeping) for a, o in zip(arguments, is_override, strict=True) if o]
    sys.argv = ["rectiflow train", *with_recipe(overrides), *flags]
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then raises its errors, and does not print them.
    with plain_errors(), unchecked_help():
        hydra.main(str(CONF), "config", version_base="1.3")(job)()


@contextmanager
def unchecked_help() -> Iterator[None]:
    """Hydra 1.3 has a help text that is no string, and argparse has refused that since 3.14."""
    parser: Any = argparse.ArgumentParser
    parser._check_help = lambda *_: None
    try:
        yield
    finally:
        del parser._check_help  # The one that it inherits applies again.


@contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except MissingConfigException as error:
        group, _, name = (error.missing_cfg_file or "").rpartition("/")
        options = error.options or []
        listed = f"{suggestion(name, options)} Choices: {', '.join(options)}." if options else ""
        raise Refused(f"There is no {group} {name}.{listed}") from error
    except OverrideParseException as error:
        raise Refused(
            f"Cannot read {error.override!r}. Write KEY=VALUE, and quote unusual values."
        ) from error
    except (HydraException, OmegaConfBaseException) as error:
        if unknown := re.match(r"Could not override '([^']+)'", str(error)):
            raise Refused(unknown_key(unknown[1])) from error
        if ambiguous := re.match(r"Ambiguous value for argument '(.+)'", str(error)):
            raise Refused(
                f"{ambiguous[1]} lists several values: add -m to sweep over them."
            ) from error
        raise Refused("\n".join(str(error).splitlines()[:3])) from error
    except ValueError as error:
        if not str(error).startswith("Config group override"):
            raise
        raise Refused("A group takes the name of one of its choices. See --help.") from error


def unknown_key(key: str) -> str:
    keys = {name for name, _ in leaves(read_yaml(CONF / "config.yaml"))}
    owners = []
    for file in sorted(CONF.glob("*/*.yaml")):
        group, node = file.parent.name, read_yaml(file) or {}
        prefix = "" if file.read_text("utf-8").startswith("# @package _global_") else f"{group}."
        names = {name for name, _ in leaves(node, prefix)}
        keys |= {group, *names}
        owners += [f"{group}={file.stem}"] if key in names and prefix else []
    if owners:
        return f"{key} is not a setting of the chosen parts. It belongs to {', '.join(owners)}."
    return f"There is no key {key}.{suggestion(key, keys)} `rectiflow train --cfg job` lists them."
