"""Writing files so that a crash or a full disk leaves the old version whole."""

import json
import os
import secrets
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from rectiflow.errors import Refused


def cache_folder() -> Path:
    base = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(base) / "rectiflow"


@contextmanager
def replacing(target: Path) -> Iterator[IO[bytes]]:
    """Write beside the target, then rename over it."""
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{target.name}.{secrets.token_hex(4)}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        error.filename = error.filename or str(target)
        raise
    finally:
        partial.unlink(missing_ok=True)


def write(target: Path, content: str | bytes) -> None:
    with replacing(target) as file:
        file.write(content.encode() if isinstance(content, str) else content)


def write_json(target: Path, content: Any) -> None:
    write(target, json.dumps(content, indent=1) + "\n")


@contextmanager
def reading(file: Path) -> Iterator[None]:
    """Name a stored file that cannot be used. Each library has its own errors for a damaged one."""
    try:
        yield
    except Refused:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {error}".splitlines()[0][:120]
        raise Refused(f"{file} is missing or damaged ({cause}). Restore it from a copy.") from error


def read_json(source: Path) -> Any:
    with reading(source):
        return json.loads(source.read_bytes())


def printable(path: Path | str) -> str:
    """A path that can be pasted back into a shell."""
    return shlex.quote(str(path))
