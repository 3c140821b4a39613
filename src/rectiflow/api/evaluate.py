"""Scoring a trained run again."""

from contextlib import suppress
from itertools import count
from pathlib import Path

from omegaconf import OmegaConf

from rectiflow.api.overrides import (
    PLACEMENT,
    SAMPLING,
    changed_config,
    flag,
    for_sampling,
    require_early_weights,
    under,
)
from rectiflow.config.catalogue import choices
from rectiflow.config.schema import DATA_PATHS
from rectiflow.errors import require
from rectiflow.launch.processes import is_leader, launch, leaders
from rectiflow.reports.report import write_report
from rectiflow.runs.folder import Run
from rectiflow.runs.trust import require_free, require_no_links

SCORING = ("features", "callbacks", "likelihood", "evaluation.reference")
ALLOWED = (*SAMPLING, *SCORING, *PLACEMENT, *DATA_PATHS)


def evaluate(folder: Path, overrides: dict[str, str]) -> Run | None:
    """The folder of the results, on the first process."""
    run = Run.open(folder, flag(overrides, "trust"))
    round, out = overrides.pop("round", None), overrides.pop("out", None)
    last = run.trained_stage(round)
    stages = [last] if round else run.stages[: last.number]
    if any(under(key, ["sampler"]) for key in overrides):
        stages = [stage for stage in stages if not stage.distilled_steps]
        require(
            stages, "A distilled model has one sampler: leave it out, or choose an earlier round."
        )
    config = changed_config(run, for_sampling(overrides), ALLOWED, ["round", "out", "trust"])
    require_early_weights(run, stages, overrides, config)
    if "guidance" in overrides and config.guidance != 1:
        fixed = [s for s in stages if s.distilled_steps or s.held_guidance != 1]
        stages = [s for s in stages if s not in fixed or s.held_guidance == config.guidance]
        require(
            stages,
            f"This stage's weights hold guidance {last.held_guidance:g}, and take no other: leave"
            " guidance out, or choose round=1.",
        )
    if not run.trusted:
        require_no_links(run.path)
    if out:
        require_free(Path(out).expanduser(), Run(run.path, config).inputs)

    result = None
    if is_leader():
        before, overrides = run.results, for_sampling(overrides)
        del overrides["trainer.devices"]
        typed = [f"{key}={value}" for key, value in overrides.items()]
        result = Run.create(
            Path(out).expanduser() if out else new_folder(run.file("evaluations")),
            config,
            name=" ".join([before["name"], *typed]),
            data=before["data"],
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
    return result


def new_folder(parent: Path) -> Path:
    for number in count(1):
        with suppress(FileExistsError):
            (parent / str(number)).mkdir(parents=True)
            break
    return parent / str(number)
