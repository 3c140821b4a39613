"""A run folder. docs/run-folder.md describes its files."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout
from omegaconf import DictConfig, OmegaConf

from rectiflow.config.parts import Part, build
from rectiflow.config.schema import DATA_PATHS, Settings, is_path, validate
from rectiflow.errors import Refused, require
from rectiflow.files import read_json, reading, write, write_json
from rectiflow.runs.migrations import migrate_config, migrate_results
from rectiflow.runs.stages import Stage, stages
from rectiflow.runs.trust import TRUST, require_own_parts, require_plain_part

FORMAT = 2
OWN_FILES: tuple[str, ...] = (
    "config.yaml",
    "results.json",
    "metrics.csv",
    "report.html",
    "round_1",
    "sweep.json",
)
OWN_FILES += ("data.json", "flow.json")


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


@dataclass(frozen=True)
class Run:
    path: Path
    config: DictConfig
    trusted: bool = False

    @classmethod
    def create(cls, path: Path, config: DictConfig, trusted: bool = True, **identity: Any) -> Run:
        """`identity` is the run's name, group, overrides, choices and import path."""
        path.mkdir(parents=True, exist_ok=True)
        require_unused(path)
        with locked(path):
            require_unused(path)
            run = cls(path, config, trusted)
            run.save_config()
            run.record(**identity)
        return run

    @classmethod
    def open(cls, path: str | PathLike[str], trust: bool = False) -> Run:
        file = Path(path).expanduser() / "config.yaml"
        exported = file.with_name("flow.json").exists()
        require(not exported, f"{path} is a saved flow and no run: open it with rectiflow.load.")
        require(file.is_file(), f"{path} is not a run folder: it has no config.yaml.")
        try:
            plain = yaml.load(file.read_bytes(), yaml.CSafeLoader)
        except yaml.YAMLError as error:
            raise Refused(f"{file} is not valid YAML: {error}") from error
        require(isinstance(plain, dict) and "reflow" in plain, f"{file} is not a rectiflow config.")
        # A stored config is resolved, so an interpolation could only be there to read something.
        require(trust or "${" not in repr(plain), f"{file} holds an interpolation. {TRUST}")
        with reading(file):
            run = cls(file.parent, DictConfig(migrate_config(plain)), trust)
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
        first = ("config.yaml", "results.json", "scoring.json", ".lock")
        for name in (*first, "initial.json", "initial.safetensors"):
            self.file(name).unlink(missing_ok=True)
        with suppress(OSError):
            self.path.rmdir()

    @property
    def results(self) -> dict[str, Any]:
        file = self.file("results.json")
        identity = {"name": self.path.resolve().name, "group": None, "data": None}
        origin: dict[str, Any] = {"overrides": [], "choices": {}, "import_path": []}
        state: dict[str, Any] = {"status": "new", "error": None, "rounds": []}
        with reading(file):
            stored = read_json(file) if file.exists() else {}
            results = {"format": FORMAT, **identity, **origin, **state, **stored}
            results = migrate_results(results, self.config, self.file("data.json"))
            if results["format"] <= FORMAT:
                check_results(results)
        return results

    def record(self, **changes: Any) -> None:
        write_json(self.file("results.json"), self.results | {"format": FORMAT} | changes)

    @cached_property
    def settings(self) -> Settings:
        return validate(self.config)

    @cached_property
    def stages(self) -> list[Stage]:
        return stages(self.settings)

    @property
    def inputs(self) -> list[str]:
        """The files and folders that hold the run's data."""
        keys = [key for key in DATA_PATHS if not key.endswith("root")]
        return [str(v) for key in keys if is_path(key, v := OmegaConf.select(self.config, key))]

    def training(self, stage: Stage) -> dict[str, Any]:
        """A trained stage's `seconds`, its true `steps`, and the `kept_step` of its weights."""
        file = self.file("training.json", stage)
        stored: dict[str, Any] = read_json(file) if file.exists() else {}
        return {"seconds": 0.0, "steps": stage.steps, "kept_step": stage.steps} | stored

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

    def vet(self, node: Any) -> None:
        if not self.trusted:
            require_own_parts(node)

    def build(self, node: Part, *arguments: Any, **keywords: Any) -> Any:
        if not self.trusted:
            require_plain_part(node)
        return build(node, *arguments, **keywords)


def check_results(results: dict[str, Any]) -> None:
    """Raises whatever a reader of damaged results would meet later."""
    "".join([results["name"], *results["overrides"], *results["import_path"], *results["choices"]])
    for entry in results["rounds"]:
        "".join([entry["name"], *entry["pictures"]])
        sum([entry["round"], entry["steps"], entry["seconds"], *entry["metrics"].values()])
        for name in entry["metrics"]:
            dict(entry["protocols"][name])
