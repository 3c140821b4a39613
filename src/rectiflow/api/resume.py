"""Continuing a run, and training one for longer."""

import math
import os
import shutil
from dataclasses import replace
from itertools import count
from pathlib import Path

from omegaconf import OmegaConf

from rectiflow.api.overrides import PLACEMENT, changed_config, flag
from rectiflow.config.catalogue import choices
from rectiflow.config.schema import DATA_PATHS
from rectiflow.errors import Refused, require
from rectiflow.files import printable, read_json, write_json
from rectiflow.launch.job import execute
from rectiflow.launch.processes import is_leader, leaders
from rectiflow.progress import note
from rectiflow.runs.folder import Run, locked
from rectiflow.runs.stages import Stage
from rectiflow.runs.trust import require_no_links, require_no_stored_paths

ALWAYS = (
    *("steps", "reflow.steps", "distill.steps", "reflow.rounds", "keep", "logger"),
    *("trainer", "sampler.max_nfe", "reflow.sampler.max_nfe", "features.weights"),
    *PLACEMENT,
    *DATA_PATHS,
)
TRACES = ("pairs.json", "checkpoint.pt", "weights.safetensors")


def resume(folder: Path, overrides: dict[str, str]) -> Run:
    trust = flag(overrides := dict(overrides), "trust")
    if is_leader():
        reopen(folder, overrides, trust)
    run = Run.open(leaders(folder), trust)
    if leaders(run.results["status"] != "finished"):
        execute(run)
    return run


def reopen(folder: Path, overrides: dict[str, str], trust: bool) -> None:
    """Store the overrides, unless they would rewrite what the run has already done."""
    Run.open(folder, trust)  # Only a run folder may get a lock file.
    if not trust:
        require_no_links(folder)
    with locked(folder):
        run = Run.open(folder, trust)
        run.vet(OmegaConf.to_container(run.config))
        try:
            stages = run.stages
        except Refused:
            return  # `execute` refuses it again, which lets a sweep go on to its other jobs.
        results = run.results
        require(
            run.file("data.json").exists() or not results["rounds"],
            f"{folder} holds an evaluation, and has nothing to resume.",
        )
        begun = [s for s in stages if any(run.file(name, s).exists() for name in TRACES)]
        allowed = [
            *ALWAYS,
            *([] if len(begun) > 1 else ["reflow"]),
            *([] if any(stage.distilled_steps for stage in begun) else ["distill"]),
            # An evaluation that failed may be set right, as long as no round was scored with it.
            *([] if results["rounds"] else ["sampler", "callbacks", "features", "evaluation"]),
        ]
        advice = "It would rewrite work that is done."
        if len(begun) > max(len(results["rounds"]), 1):
            advice += f" To redo the unfinished stage, first delete {folder / begun[-1].name}."
        changed = replace(run, config=changed_config(run, overrides, allowed, advice=advice))
        require_same_place(run, changed)
        longer = first_longer(run, changed, begun, advice)
        if not trust:
            require_no_stored_paths(changed.settings, overrides, run.file("data.json").exists())
        if longer and run.file("weights.safetensors", longer).exists():
            set_aside(run, longer)
        if changed.config != run.config:
            scored = len(run.results["rounds"]) == len(changed.stages)
            changed.record(
                overrides=results["overrides"] + [f"{k}={v}" for k, v in overrides.items()],
                choices=results["choices"] | {k: v for k, v in overrides.items() if choices(k)},
                status=results["status"] if scored else "stopped",
            )
            changed.save_config()


def require_same_place(run: Run, changed: Run) -> None:
    """W&B would begin a second run in another project, and each would have half of the curves."""
    if (file := run.file("wandb.json")).exists():
        state = {key: run.config.logger.get(key) for key in ("project", "entity")} | read_json(file)
        for key in ("project", "entity"):
            require(
                changed.config.logger.get(key) in (None, state[key]),
                f"This run's W&B run has begun, so logger.{key} cannot be changed. To begin a new"
                f" one from here, delete {file}.",
            )
        write_json(file, state)


def first_longer(run: Run, changed: Run, begun: list[Stage], advice: str) -> Stage | None:
    """The first stage that has begun and is now to train for longer. Nothing else may differ."""
    before, after = run.settings, changed.settings
    require(before.trainer.clip == after.trainer.clip, f"trainer.clip cannot be changed. {advice}")
    require(len(changed.stages) >= len(begun), f"reflow.rounds cannot be that now. {advice}")
    budget, allowance = (s.trainer.max_time or math.inf for s in (before, after))
    for old, new in zip(begun, changed.stages, strict=False):
        require(replace(new, steps=old.steps) == old, f"reflow.rounds cannot be that now. {advice}")
        trained, done = run.file("weights.safetensors", old).exists(), run.training(old)
        out_of_time = trained and done["seconds"] >= budget
        if new.steps != old.steps:
            least = old.steps if old.steps is not None else done["steps"] or 0
            require(
                new.steps is None or new.steps > least,
                f"The steps of {old.title} cannot be changed to {new.steps}: it can only be trained"
                f" for longer than {least:,}.",
            )
            require(
                not out_of_time or allowance > done["seconds"],
                f"{old.title.capitalize()} has used its time. Raise trainer.max_time too.",
            )
            return old
        if (out_of_time and allowance > done["seconds"] and allowance != budget) or (
            trained and before.keep != after.keep
        ):
            return old
    return None


def set_aside(run: Run, stage: Stage) -> None:
    """Keep the run as it stands in earlier/N, then undo the stage's end and all that follows it."""
    later = [s for s in run.stages[stage.number :] if (run.path / s.name).exists()]
    kept = next(p for n in count(1) if not (p := run.path / "earlier" / str(n)).exists())
    partial = kept.with_name(".copying")
    shutil.rmtree(partial, ignore_errors=True)
    skipped = shutil.ignore_patterns("earlier", ".*", "wandb", "checkpoints")
    shutil.copytree(run.path, partial, True, skipped, copy_function=share)
    partial.rename(kept)
    run.record(rounds=run.results["rounds"][: stage.number - 1], status="stopped")
    for name in [*(s.name for s in reversed(later)), "evaluations"]:
        shutil.rmtree(run.path / name, ignore_errors=True)
    for file in ("report.html", "wandb.json", f"{stage.name}/weights.safetensors"):
        run.file(file).unlink(missing_ok=True)
    note(f"The run as it stood is kept in {printable(kept)}.")
    if not run.file("checkpoint.pt", stage).exists():
        note(f"{stage.title.capitalize()} has no checkpoint, so it starts again.")
    if later:
        note(f"Outdated by this, and made again: {', '.join(s.title for s in later)}.")


def share(source: str, target: str) -> None:
    """Large files are only ever replaced, never changed, so both folders can hold the one copy."""
    try:
        if not source.endswith((".pt", ".npy", ".safetensors")):
            raise OSError
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)
