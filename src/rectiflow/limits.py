"""Refusing work that cannot fit, before anything is allocated for it."""

import shutil
from pathlib import Path

import psutil

from rectiflow.errors import require


def memory() -> int:
    """The bytes that this process may use: the machine's, or its own limit if that is lower."""
    total: int = psutil.virtual_memory().total
    if hasattr(psutil, "RLIMIT_AS"):
        limits = (psutil.Process().rlimit(r)[0] for r in (psutil.RLIMIT_AS, psutil.RLIMIT_DATA))
        return min([total, *(limit for limit in limits if limit > 0)])
    return total


def require_memory(what: str, needed: float, advice: str, available: int | None = None) -> None:
    if needed > 1e8:  # Asking the system takes longer than a small job does.
        available = available or memory()
        require(
            needed < available,
            f"{what} would take at least {needed / 1e9:,.1f} GB of memory, and there are"
            f" {available / 1e9:,.1f} GB. {advice}",
        )


def require_disk(what: str, needed: float, place: Path, advice: str) -> None:
    place = place.resolve()
    free = shutil.disk_usage(next(p for p in (place, *place.parents) if p.exists())).free
    require(
        needed < free,
        f"{what} need {needed / 1e9:,.1f} GB, and the disk has {free / 1e9:,.1f} GB free. {advice}",
    )
