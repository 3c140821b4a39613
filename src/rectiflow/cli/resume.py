"""rectiflow resume"""

import json
import os
from pathlib import Path

from rectiflow.cli.job import execute, print_summary
from rectiflow.cli.overrides import PLACEMENT, changed_config, flag, one_folder
from rectiflow.cli.settings import PATH_KEYS, validate
from rectiflow.errors import Refused, require
from rectiflow.files import read_json
from rectiflow.runs.catalogue import choices
from rectiflow.runs.folder import TRUST, Run, locked
from rectiflow.training.launch import is_leader, leaders

ALWAYS = (
    *("trainer.accumulate", "trainer.compile", "trainer.checkpoint_seconds", "trainer.log_every"),
    *(
        "logger",
        "trainer.cuda_graph",
        "reflow.rounds",
        "sampler.max_nfe",
        "reflow.sampler.max_nfe",
        *PLACEMENT,
        *PATH_KEYS,
    ),
)


def main(arguments: list[str]) -> None:
    folder, overrides = one_folder(arguments)
    if (folder / "sweep.json").exists():
        return resume_sweep(folder.resolve(), overrides)
    if is_leader():
        reopen(folder, overrides)
    run = Run.open(leaders(folder), trust=True)  # reopen has vetted it.
    if leaders(run.results["status"] != "finished"):
        execute(run)
    if is_leader():
        print_summary(run)


def reopen(folder: Path, overrides: dict[str, str]) -> None:
    """Store the overrides, unless they would rewrite what the run has already done."""
    overrides = dict(overrides)
    trust = flag(overrides, "trust")
    Run.open(folder, trust)  # Only a run folder may get a lock file.
    with locked(folder):
        run = Run.open(folder, trust)
        run.vet(run.config)
        try:
            validate(run.config)
        except Refused:
            return  # `execute` refuses it again, which lets a sweep go on to its other jobs.
        results = run.results
        require(
            run.file("data.json").exists() or not results["rounds"],
            f"{folder} holds an evaluation, and has nothing to resume.",
        )
        traces = ("pairs.json", "checkpoint.pt", "weights.safetensors")
        begun = [s for s in run.stages if any(run.file(name, s).exists() for name in traces)]
        allowed = [
            *ALWAYS,
            *([] if len(begun) > 1 else ["reflow"]),
            *([] if any(stage.jumps for stage in begun) else ["distill"]),
            # An evaluation that failed may be set right, as long as no round was scored with it.
            *([] if results["rounds"] else ["sampler", "callbacks", "features", "evaluation"]),
        ]
        advice = "It would rewrite work that is done."
        if len(begun) > max(len(results["rounds"]), 1):
            advice += f" To redo the unfinished stage, first delete {folder / begun[-1].name}."
        before, run.config = run.config, changed_config(run, overrides, allowed, advice=advice)
        require(run.stages[: len(begun)] == begun, f"reflow.rounds cannot be that now. {advice}")
        if run.config != before:
            scored = len(results["rounds"]) == len(run.stages)
            run.save_config()
            run.record(
                overrides=results["overrides"] + [f"{k}={v}" for k, v in overrides.items()],
                choices=results["choices"] | {k: v for k, v in overrides.items() if choices(k)},
                status=results["status"] if scored else "stopped",
            )


def resume_sweep(folder: Path, overrides: dict[str, str]) -> None:
    """Run the sweep's command again. Each job finds its folder, and continues or starts."""
    from rectiflow.cli import train

    record, order = read_json(folder / "sweep.json"), dict(overrides)
    # The stored command is as much someone else's as a stored config.
    code = [a for a in record["arguments"] if a.startswith("-") and a not in ("-m", "--multirun")]
    code += [a for a in record["arguments"] if is_unsafe(a)]
    require(
        flag(overrides, "trust") or not code, f"This sweep was started with {code[:1]}. {TRUST}"
    )
    launcher = [f"{key}={order.pop(key)}" for key in [*order] if key.startswith("hydra")]
    for key in order.keys() & {*PATH_KEYS}:
        order[key] = str(Path(order[key]).expanduser().resolve())
    if Path(record["directory"]).is_dir():
        os.chdir(record["directory"])  # Its relative paths start there.
    os.environ["RECTIFLOW_RESUME"] = json.dumps(order)
    arguments = [a for a in record["arguments"] if not a.startswith("hydra.sweep.dir=")]
    train.main([*arguments, *launcher, f"hydra.sweep.dir={folder}"])


def is_unsafe(argument: str) -> bool:
    key = argument.split("=")[0].lstrip("+~")
    harmless = ("hydra.sweep.dir", "hydra/launcher", "hydra.launcher.n_jobs")
    return (
        "_target_" in argument
        or "${" in argument
        or (key.startswith("hydra") and key not in harmless)
    )
