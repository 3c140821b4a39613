"""What happens around a multirun: its folder, its record, its signals and its comparison."""

import multiprocessing
import os
import re
import signal
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.experimental.callback import Callback
from omegaconf import DictConfig

from rectiflow.cli.exits import plain_exit
from rectiflow.config.schema import PATH_KEYS
from rectiflow.errors import Failed
from rectiflow.files import printable, read_json, write_json
from rectiflow.launch.processes import is_leader, leaders
from rectiflow.runs.folder import locked, require_unused
from rectiflow.runs.trust import require_free
from rectiflow.training.stopping import SIGNALS, STOP

HARMLESS = ("logger.mode", "logger.project", "logger.tags")


def continuing() -> bool:
    """Whether finding this very run in its folder is expected: on resume, or SLURM's requeue."""
    return "RECTIFLOW_RESUME" in os.environ or int(os.environ.get("SLURM_RESTART_COUNT", 0)) > 0


def unsafe_arguments(arguments: list[str]) -> list[str]:
    """Those of a stored command that could name code, a file, or where output goes."""

    def is_safe(argument: str) -> bool:
        key, _, value = argument.lstrip("+~").partition("=")
        if argument in ("-m", "--multirun") or key == "hydra.sweep.dir":
            return True
        if key in ("hydra/launcher", "hydra.launcher.n_jobs"):
            return value.isdigit() or value in ("basic", "joblib")
        named = key.startswith(("hydra", "logger.")) or key in (
            *PATH_KEYS,
            "network.name",
            "features.name",
        )
        plain = re.fullmatch(r"\w[\w.]*", key) and re.fullmatch(
            r"([\w+\-,\[\]() ]|\.(?!\.))*", value
        )
        return bool(plain) and "_target_" not in argument and (not named or key in HARMLESS)

    return [argument for argument in arguments if not is_safe(argument)]


def pass_signal_on(number: int, frame: Any) -> None:
    """A parallel launcher's jobs must save before it ends, so they are asked and not killed."""
    STOP.note(number, frame)
    for child in multiprocessing.active_children():
        os.kill(child.pid or 0, signal.SIGTERM)


class Sweep(Callback):
    """Hydra builds this callback, so what it learns is kept on the class."""

    arguments: list[str]
    folder: Path | None = None
    held = ExitStack()

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        folder = Path(config.hydra.sweep.dir)
        with plain_exit():
            if is_leader():
                self.claim(folder, config)
        Sweep.folder = leaders(folder)
        for number in SIGNALS:
            signal.signal(number, pass_signal_on)

    def claim(self, folder: Path, config: DictConfig) -> None:
        if not continuing():
            require_unused(folder)
            require_free(folder, [], "The sweep")
        folder.mkdir(parents=True, exist_ok=True)
        self.held.enter_context(locked(folder))
        if (folder / "sweep.json").exists():
            return
        params = config.hydra.sweeper.get("params") or {}
        texts = [*(f"{key}={value}" for key, value in params.items()), *config.hydra.overrides.task]
        parsed = {o.key_or_group: o for o in OverridesParser.create().parse_overrides(texts)}
        record = {
            "arguments": self.arguments,
            "directory": os.getcwd(),
            "group": folder.resolve().name,
            "varying": [key for key, override in parsed.items() if override.is_sweep_override()],
        }
        write_json(folder / "sweep.json", record)


def job_identity(folder: Path, overrides: list[str]) -> dict[str, str]:
    record = read_json(folder / "sweep.json")
    varying = [text for text in overrides if text.split("=")[0].lstrip("+") in record["varying"]]
    return {"name": " ".join(varying) or record["group"], "group": record["group"]}


def conclude(folder: Path) -> None:
    from rectiflow.api.compare import compare
    from rectiflow.reports.comparison import find_runs

    runs, _ = find_runs([folder])
    failed = sum(run.results["status"] != "finished" for run in runs)
    if any(run.results["rounds"] for run in runs):
        print()
        compare([folder], folder)
    if failed:
        raise Failed(f"{failed} of the {len(runs)} jobs in {printable(folder)} did not finish.")
