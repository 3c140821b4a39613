"""A run folder. docs/run-folder.md describes its files."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout
from omegaconf import DictConfig, OmegaConf

from rectiflow.errors import Refused, require
from rectiflow.files import read_json, write, write_json
from rectiflow.runs.catalogue import own_parts
from rectiflow.runs.parts import build, targets
from rectiflow.runs.stages import Stage, stages

FORMAT = 1
OWN_FILES = ("config.yaml", "results.json", "metrics.csv", "report.html", "round_1", "sweep.json")


class Busy(Refused):
    """The folder belongs to another run or process, so nothing may be written to it."""


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The operating system drops the lock when its process dies, however that happens."""
    lock = FileLock(folder / ".lock", timeout=1)
    try:
        lock.acquire()
    except Timeout:
        raise Busy(f"Another process is writing to {folder}. Let it end, or stop it.") from None
    try:
        yield
    finally:
        lock.release()


def require_unused(folder: Path) -> None:
    if taken := [name for name in OWN_FILES if (folder / name).exists()]:
        raise Busy(
            f"{folder} already holds a run (it has {taken[0]}). Continue it with"
            " `rectiflow resume`, or choose another folder."
        )


@dataclass
class Run:
    path: Path
    config: DictConfig
    trusted: bool = False

    @classmethod
    def create(cls, path: Path, config: DictConfig, **identity: Any) -> "Run":
        """`identity` is the run's name, group, overrides, choices and import path."""
        path.mkdir(parents=True, exist_ok=True)
        require_unused(path)
        with locked(path):
            require_unused(path)
            run = cls(path, config, trusted=True)
            run.save_config()
            run.record(**identity)
        return run

    @classmethod
    def open(cls, path: str | PathLike[str], trust: bool = False) -> "Run":
        file = Path(path).expanduser() / "config.yaml"
        require(file.is_file(), f"{path} is not a run folder: it has no config.yaml.")
        try:
            plain = yaml.load(file.read_bytes(), yaml.CSafeLoader)
        except yaml.YAMLError as error:
            raise Refused(f"{file} is not valid YAML: {error}") from error
        require(isinstance(plain, dict) and "reflow" in plain, f"{file} is not a rectiflow config.")
        # A stored config is resolved, so an interpolation could only be there to read something.
        require(trust or "${" not in repr(plain), f"{file} holds an interpolation. {TRUST}")
        run = cls(file.parent, DictConfig(plain), trust)
        results = run.results
        require(
            results["format"] <= FORMAT, f"{path} is from a newer rectiflow: upgrade to open it."
        )
        if trust:
            sys.path += [folder for folder in results["import_path"] if folder not in sys.path]
        return run

    def file(self, name: str, stage: Stage | None = None) -> Path:
        return self.path / stage.name / name if stage else self.path / name

    def save_config(self) -> None:
        write(self.file("config.yaml"), OmegaConf.to_yaml(self.config))

    def discard(self) -> None:
        """Remove a run that was refused before it began, so that its folder can be used again."""
        for name in ("config.yaml", "results.json", ".lock"):
            self.file(name).unlink(missing_ok=True)
        with suppress(OSError):
            self.path.rmdir()

    @property
    def results(self) -> dict[str, Any]:
        file = self.file("results.json")
        stored = read_json(file) if file.exists() else {}
        identity = {"name": self.path.resolve().name, "group": None}
        origin: dict[str, Any] = {"overrides": [], "choices": {}, "import_path": []}
        state: dict[str, Any] = {"status": "new", "error": None, "rounds": []}
        return {"format": FORMAT, **identity, **origin, **state, **stored}

    def record(self, **changes: Any) -> None:
        write_json(self.file("results.json"), self.results | changes)

    @property
    def stages(self) -> list[Stage]:
        return stages(self.config)

    def trained_stage(self, round: int | str | None = None) -> Stage:
        trained = [s for s in self.stages if self.file("weights.safetensors", s).exists()]
        require(
            trained, f"{self.path} has no trained round yet. Finish it with `rectiflow resume`."
        )
        for stage in reversed(trained):
            if round is None or str(round) in (str(stage.number), stage.name):
                return stage
        names = ", ".join(stage.title for stage in trained)
        raise Refused(f"{self.path} has no round {round}. It has: {names}.")

    def vet(self, node: DictConfig) -> None:
        for name in targets(OmegaConf.to_container(node)):
            known = self.trusted or (isinstance(name, str) and name in own_parts())
            require(known, f"This run calls {name}, which is not part of rectiflow. {TRUST}")

    def build(self, node: DictConfig, *arguments: Any, **keywords: Any) -> Any:
        self.vet(node)
        return build(node, *arguments, **keywords)


TRUST = "If you trust the run, add trust=true (in Python, trust=True)."
