"""KEY=VALUE arguments of the commands that start from a stored run."""

from collections.abc import Collection
from typing import Any

import yaml
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rectiflow.config.catalogue import choices, suggestion
from rectiflow.config.parts import leaves
from rectiflow.config.schema import anchor_paths, is_path, validate
from rectiflow.errors import Refused, require
from rectiflow.runs.folder import Run
from rectiflow.runs.stages import Stage

# What any command may change, since it does not alter the result.
PLACEMENT = ("trainer.devices", "trainer.accelerator", "trainer.precision", "evaluation.batch_size")
SAMPLING = ("sampler", "sampling_scheduler", "guidance", "autoguidance")


def parse(key: str, text: str) -> Any:
    if is_path(key, text) or (key == "trainer.max_time" and text != "null"):
        return text
    try:
        return OmegaConf.to_container(OmegaConf.from_dotlist([f"value={text}"]))["value"]  # type: ignore[call-overload,index]
    except (yaml.YAMLError, OmegaConfBaseException) as error:
        raise Refused(f"Cannot read the value of {key}={text}.") from error


def flag(overrides: dict[str, str], key: str) -> bool:
    value = overrides.pop(key, "false").lower()
    require(value in ("true", "false"), f"{key} is true or false, not {value!r}.")
    return value == "true"


def choice(run: Run, group: str, name: str) -> Any:
    files = choices(group, run.results["import_path"] if run.trusted else ())
    require(
        name in files,
        f"There is no {group} {name}.{suggestion(name, files)} Choices: {', '.join(files)}.",
    )
    return OmegaConf.load(files[name])


def under(key: str, parents: Collection[str]) -> bool:
    return any(f"{key}.".startswith(f"{parent}.") for parent in parents)


def changed_config(
    run: Run,
    overrides: dict[str, str],
    allowed: Collection[str],
    options: Collection[str] = (),
    advice: str = "See --help.",
) -> DictConfig:
    """The run's config with the overrides, each of which must lie under an `allowed` key."""
    config = run.config.copy()
    # A group is chosen before its keys are set, whatever order they were typed in.
    for key, text in sorted(overrides.items(), key=lambda item: not choices(item[0])):
        known = [name for name, _ in leaves(OmegaConf.to_container(config))]
        if not any(under(name, [key]) for name in known) and (
            key.split(".")[0] not in allowed or not key.startswith("trainer.")
        ):
            others = [*(name for name in known if under(name, allowed)), *allowed, *options]
            raise Refused(f"There is no key {key}.{suggestion(key, others)} See --help.")
        value = choice(run, key, text) if choices(key) and text != "null" else parse(key, text)
        require(
            under(key, allowed) or value == OmegaConf.select(config, key),
            f"{key} cannot be changed here. {advice}",
        )
        OmegaConf.update(config, key, value, merge=False)
    anchor_paths(config)
    validate(config)
    return config


def sampling_config(
    run: Run,
    stage: Stage,
    overrides: dict[str, str],
    more: Collection[str],
    options: Collection[str],
) -> DictConfig:
    """The config to sample a stage under. `more` keys may change too."""
    if k := stage.distilled_steps:
        run.config.sampler = {"_target_": "rectiflow.flows.Euler", "steps": k, "warp": 1}
    config = changed_config(run, for_sampling(overrides), (*SAMPLING, *more), options)
    require_early_weights(run, [stage], overrides, config)
    return config


def require_early_weights(
    run: Run, stages: list[Stage], overrides: dict[str, str], config: DictConfig
) -> None:
    require(
        "autoguidance" not in overrides
        or config.autoguidance == 1
        or any(run.file("early.safetensors", stage).exists() for stage in stages),
        "Autoguidance needs round 1 of a run that was trained with it, from scratch and for 600"
        " steps or more: choose round=1, or leave it out.",
    )


def for_sampling(overrides: dict[str, str]) -> dict[str, str]:
    """After training, `scheduler` can only mean the one to sample under, and one process serves."""
    plain = {"autoguidance": "1"} if "guidance" in overrides else {}
    return (
        {"trainer.devices": "1"}
        | plain
        | {f"sampling_{k}" if under(k, ["scheduler"]) else k: v for k, v in overrides.items()}
    )
