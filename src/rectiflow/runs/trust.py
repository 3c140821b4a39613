"""What a run folder may not do until its user trusts it, and where no output may land."""

import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from rectiflow.config.catalogue import own_parts
from rectiflow.config.parts import Part, targets
from rectiflow.config.schema import DATA_PATHS, Settings, is_path
from rectiflow.errors import Refused, require

TRUST = "If you trust the run, add trust=true (in Python, trust=True)."
# Parts that no shipped config names, but stages and saved flows do.
IMPLIED = {
    f"rectiflow.flows.{name}"
    for name in ("Grid", "Robust", "Traits", "Conditioning", "Withheld", "Product")
}
OWN_NAMES = re.compile(
    r"config\.yaml|metrics\.csv|report\.html|multirun\.yaml|comparison\.\w+|\.lock"
    r"|(results|data|sweep|wandb|flow|initial|scoring)\.json|\w+\.safetensors"
    r"|round_\d+|distilled|earlier|wandb",
    re.IGNORECASE,
)


def require_own_parts(node: Any) -> None:
    for name in targets(node):
        known = isinstance(name, str) and (name in own_parts() or name in IMPLIED)
        if str(name).endswith(".unpickle"):
            require(known, f"This run's Dataset is a pickle, which can run code. {TRUST}")
        require(known, f"This run calls {name}, which is not part of rectiflow. {TRUST}")


def require_plain_part(node: Part) -> None:
    """One of our classes, with settings that build nothing further."""
    require_own_parts(node)
    require(len([*targets(node)]) < 2, f"This run nests one part in another. {TRUST}")


def require_no_stored_paths(settings: Settings, typed: Collection[str], checked: bool) -> None:
    """For training. With `checked`, data is used only if it has the run's fingerprint."""
    stored = [
        key
        for key, value in settings.trainer.others.items()
        if key != "strategy" and not isinstance(value, int | float | None)
    ]
    stored = [f"trainer.{key}" for key in stored]
    if "TensorBoard" in str(settings.logger.get("_target_")):
        shipped = {"name": "", "version": "tensorboard", "default_hp_metric": False}
        own = {k: v for k, v in settings.logger.items() if k != "_target_"}
        stored += [] if own == shipped else ["logger"]
    for key in () if checked else (*DATA_PATHS, "network.name"):
        group, name = key.split(".")
        value = getattr(settings, group).get(name)
        stored += [key] if is_path(key, value) or (value and group == "network") else []
    for key in sorted({*stored} - {*typed}):
        raise Refused(f"This run would use its stored {key}. Give {key}= again. {TRUST}")


def require_no_links(folder: Path) -> None:
    """Writing through a link could change any file. W&B keeps links in its own folder."""
    top = folder.resolve()
    for parent, folders, files in os.walk(top):
        for link in (Path(parent, name) for name in [*folders, *files]):
            if link.is_symlink() and not Path(os.path.realpath(link)).is_relative_to(top):
                logs = link.parent.name == "logs" and link.name == "debug-core.log"
                require(logs, f"{link} is a link out of the run's folder. Remove it. {TRUST}")


def require_free(target: Path, inputs: Iterable[Path | str | None], key: str = "out=") -> None:
    """No output may land on an input, or on a file that a run, a sweep or a saved flow keeps."""
    place = target.resolve()
    for precious in filter(None, inputs):
        same = place.exists() and Path(precious).exists() and place.samefile(precious)
        require(
            not (same or place.is_relative_to(Path(precious).resolve())),
            f"{key} would write over or into {precious}. Choose another place.",
        )
    for inner in (place, *place.parents):
        marks = ("results.json", "sweep.json", "flow.json")
        if OWN_NAMES.fullmatch(inner.name) and any((inner.parent / m).exists() for m in marks):
            raise Refused(f"{key} would write over or into a run's {inner}. Choose another place.")
