"""rectiflow evaluate"""

from contextlib import suppress
from itertools import count
from pathlib import Path

from omegaconf import OmegaConf

from rectiflow.cli.job import print_summary
from rectiflow.cli.overrides import PLACEMENT, changed_config, flag, for_sampling, one_folder, under
from rectiflow.cli.settings import PATH_KEYS
from rectiflow.errors import require
from rectiflow.runs.catalogue import choices
from rectiflow.runs.folder import Run
from rectiflow.runs.report import write_report
from rectiflow.training.launch import is_leader, launch, leaders

ALLOWED = (
    *("sampler", "sampling_scheduler", "guidance", "features", "callbacks", "likelihood"),
    *("evaluation.reference", *PLACEMENT, *PATH_KEYS),
)


def main(arguments: list[str]) -> None:
    folder, overrides = one_folder(arguments)
    run = Run.open(folder, flag(overrides, "trust"))
    round, out = overrides.pop("round", None), overrides.pop("out", None)
    last = run.trained_stage(round)
    stages = [last] if round else run.stages[: last.number]
    if any(under(key, ["sampler"]) for key in overrides):
        stages = [stage for stage in stages if not stage.jumps]
        require(
            stages, "A distilled model has one sampler: leave it out, or choose an earlier round."
        )
    run.config.trainer.devices, overrides = 1, for_sampling(overrides)
    config = changed_config(run, overrides, ALLOWED, ["round", "out", "trust"])

    result = None
    if is_leader():
        before = run.results
        typed = [f"{key}={value}" for key, value in overrides.items()]
        result = Run.create(
            Path(out).expanduser() if out else new_folder(run.file("evaluations")),
            config,
            name=" ".join([before["name"], *typed]),
            overrides=before["overrides"] + typed,
            choices=before["choices"] | {k: v for k, v in overrides.items() if choices(k)},
        )
    order = {
        "folder": str(run.path),
        "trust": run.trusted,
        "config": OmegaConf.to_container(config),
        "rounds": [stage.name for stage in stages],
        "out": leaders(result and str(result.path)),
    }
    try:
        launch("rectiflow.training.evaluation:evaluate", order, config.trainer.devices)
    except BaseException:
        if result:
            result.discard()
        raise
    if result:
        write_report(result)
        print_summary(result)


def new_folder(parent: Path) -> Path:
    for number in count(1):
        with suppress(FileExistsError):
            (parent / str(number)).mkdir(parents=True)
            break
    return parent / str(number)
