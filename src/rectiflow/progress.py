"""Progress bars and notes, on the first process only."""

from __future__ import annotations

import os
import sys
from typing import Any

from tqdm import tqdm


def speaks() -> bool:
    return os.environ.get("RANK", "0") == "0"


def note(text: str) -> None:
    if speaks():
        print(text, flush=True)


def progress(title: str, total: int | None, done: int = 0, unit: str = "it") -> tqdm[Any]:
    """A bar that appears once work has taken a second. Log files get a line every half minute."""
    pause = 0.2 if sys.stderr.isatty() else 30
    return tqdm(
        desc=title,
        total=total,
        initial=done,
        unit=unit,
        leave=False,
        dynamic_ncols=True,
        delay=max(1, pause),
        mininterval=pause,
        maxinterval=2 * pause + 10,
        disable=not speaks(),
    )
