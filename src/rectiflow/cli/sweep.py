"""What happens around a multirun: its folder, its record, its signals and its comparison."""

import multiprocessing
import os
import re
import signal
import sys
import traceback
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf

from rectiflow.cli.exits import plain_exit
from rectiflow.config.schema import is_path
from rectiflow.errors import Failed
from rectiflow.files import printable, read_json, write_json
from rectiflow.launch.processes import is_leader, leaders
from rectiflow.launch.slurm import restarts
from rectiflow.runs.folder import locked, require_unused
from rectiflow.runs.trust import require_free
from rectiflow.training.stopping import SIGNALS, STOP

HARMLESS = ("logger.mode", "logger.project", "logger.tags")


def continuing() -> bool:
    """Whether finding this very run in its folder is expected: on resume, or SLURM's requeue."""
    return "RECTIFLOW_RESUME" in os.environ or restarts() > 0


def unsafe_arguments(arguments: list[str]) -> list[str]:
    """Those of a stored command that could name code, a file, or where output goes."""

    def is_safe(argument: str) -> bool:
        key, _, value = argument.lstrip("+~").partition("=")
        if argument in ("-m", "--multirun") or key == "hydra.sweep.dir":
            return True
        if key in ("hydra/launcher", "hydra.launcher.n_jobs"):
            return value.isdigit() or value in ("basic", "joblib")
        named = key.startswith(("hydra", "logger.")) or key in ("network.name", "features.name")
        named = named or is_path(key, value)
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


def leave_jobs_queued(number: int, frame: Any) -> None:
    print("The submitted jobs go on: see squeue. Afterwards, use `rectiflow compare`.", flush=True)
    raise SystemExit(128 + number)


def swept(config: DictConfig) -> dict[str, Override]:
    """Unresolved, since an interpolation may need what only a job knows."""
    hydra: Any = OmegaConf.to_container(config.hydra)
    params = hydra["sweeper"].get("params") or {}
    texts = [*(f"{key}={value}" for key, value in params.items()), *hydra["overrides"]["task"]]
    return {o.key_or_group: o for o in OverridesParser.create().parse_overrides(texts)}


def gpus_needed(config: DictConfig) -> int | None:
    """The jobs of a sweep share one request, so it is that of the largest."""
    devices = swept(config).get("trainer.devices")
    if config.trainer.accelerator == "cpu":
        return None
    if devices and devices.is_discrete_sweep():
        return max(map(int, devices.sweep_string_iterator()))
    return int(config.trainer.devices)


class Sweep(Callback):
    """Hydra builds this callback, so what it learns is kept on the class."""

    arguments: list[str]
    folder: Path | None = None
    held = ExitStack()

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        try:
            with plain_exit():
                self.start(config)
        except Exception:  # Hydra would only warn, and go on with a sweep that is half set up.
            traceback.print_exc()
            sys.exit(1)

    def start(self, config: DictConfig) -> None:
        folder = Path(config.hydra.sweep.dir)
        if is_leader():
            self.claim(folder, config)
        Sweep.folder = leaders(folder)
        launcher = config.hydra.launcher
        if "gpus_per_node" in [*launcher] and OmegaConf.is_interpolation(launcher, "gpus_per_node"):
            launcher.gpus_per_node = gpus_needed(config)
        for number in SIGNALS:
            signal.signal(number, leave_jobs_queued if "partition" in launcher else pass_signal_on)

    def claim(self, folder: Path, config: DictConfig) -> None:
        if not continuing():
            require_unused(folder)
            require_free(folder, [], "The sweep")
        folder.mkdir(parents=True, exist_ok=True)
        self.held.enter_context(locked(folder))
        if (folder / "sweep.json").exists():
            return
        record = {
            "arguments": self.arguments,
            "directory": os.getcwd(),
            "group": folder.resolve().name,
            "varying": [key for key, o in swept(config).items() if o.is_sweep_override()],
        }
        write_json(folder / "sweep.json", record)


def job_identity(folder: Path, overrides: list[str]) -> dict[str, str]:
    record = read_json(folder / "sweep.json")
    varying = [text for text in overrides if text.split("=")[0].lstrip("+") in record["varying"]]
    return {"name": " ".join(varying) or record["group"], "group": record["group"]}


def conclude(folder: Path) -> None:
    from rectiflow.api.compare import write_and_print
    from rectiflow.reports.comparison import find_runs

    runs, _ = find_runs([folder])
    failed = sum(run.results["status"] != "finished" for run in runs)
    if any(run.results["rounds"] for run in runs):
        print()
        write_and_print([folder], folder)
    report = f"{failed} of the {len(runs)} jobs in {printable(folder)} did not finish."
    if (found := folder / "optimization_results.yaml").exists() and failed < len(runs):
        # A search is expected to meet settings that fail.
        print(f"\n{found.read_text('utf-8')}{report if failed else ''}")
    elif failed:
        raise Failed(report)
