"""The shipped config files, and the choices that they offer."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from functools import cache
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the folders inside the package; a checkout has them at its top.
ROOT = _PACKAGE if (_PACKAGE / "conf").is_dir() else _PACKAGE.parents[1]
CONF = ROOT / "conf"
OVERLAYS = {"experiment": ROOT / "experiments", "sweep": ROOT / "sweeps"}
# Groups that offer another group's choices for a second purpose.
ALIASES = {
    "source": "data",
    "reflow.time": "time",
    "reflow.objective": "objective",
    "reflow.sampler": "sampler",
    "sampling_scheduler": "scheduler",
}


def choices(group: str, own: Iterable[str] = ()) -> dict[str, Path]:
    """A group's files by name, with those in the user's `own` config folders."""
    folders = [Path(folder, group) for folder in own]
    folders += [OVERLAYS.get(group, CONF / group), CONF / ALIASES.get(group, group)]
    return {file.stem: file for folder in folders for file in sorted(folder.glob("*.yaml"))}


@cache
def own_parts() -> frozenset[str]:
    """Every class that a shipped config names: all that an untrusted run folder may call."""
    texts = (file.read_text("utf-8") for file in CONF.rglob("*.yaml"))
    names = (name for text in texts for name in re.findall(r"_target_: ([\w.]+)", text))
    return frozenset(name for name in names if not name.startswith("rectiflow.cli"))


def suggestion(word: str, known: Iterable[str]) -> str:
    close = get_close_matches(word, [*known], n=1, cutoff=0.5)
    return f" Did you mean {close[0]}?" if close else ""
