"""The schema of a run's config. It needs no torch, so a slip is refused at once.

A part's own settings are checked by its constructor.
"""

import re
from dataclasses import dataclass, field, fields, is_dataclass
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from rectiflow.config.catalogue import own_parts, suggestion
from rectiflow.config.parts import Part, in_full, targets
from rectiflow.errors import Refused, require, require_count, require_number

DATA_PATHS = tuple(f"{end}.{key}" for end in ("data", "source") for key in ("path", "test", "root"))
DATA_PATHS += ("data.condition",)
PATH_KEYS = (*DATA_PATHS, "features.weights", "init_from")
METRICS = re.compile(
    r"loss|field_error|(relative_)?straightness|transport_cost|path_energy|npe"
    r"|(shape|trend)_error|detector_auc|invalid|nearest_row|copies"
    r"|conditional_nll|crps|calibration_error|rmse|w1(_left_out)?|spectrum_error"
    r"|(w2|fid|label_accuracy|(fd|kid|precision|recall|nearest)(_dinov2_\w+?|_classifier)?)_(\d+|many)"
)
UNITS = {"s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400}


def is_path(key: str, value: object) -> bool:
    """data.condition is one only if it is neither a list of columns nor a kind of mask."""
    other = key == "data.condition" and re.fullmatch(r"any|mask|\[.*\]", str(value))
    return key in PATH_KEYS and value not in (None, "null") and not other


def count(least: int, most: int | None = None, optional: bool = False) -> Any:
    check = partial(require_count, least=least, most=most)
    return field(metadata={"check": check, "optional": optional})


def number(low: float, high: float = 1e300, optional: bool = False) -> Any:
    check = partial(require_number, low=low, high=high)
    return field(metadata={"check": check, "optional": optional})


def one_of(*allowed: object) -> Any:
    def check(key: str, value: object) -> None:
        names = ", ".join(map(str, allowed)).lower()
        require(value in allowed, f"{key} is one of {names}, not {value!r}.")

    return field(metadata={"check": check})


def part(optional: bool = False) -> Any:
    def check(key: str, value: object) -> None:
        require(
            isinstance(value, dict), f"{key} cannot be left out, or be a plain value. See --help."
        )

    return field(metadata={"check": check, "optional": optional})


def seconds(key: str, value: object) -> float:
    """90s, 10min, 2h, or Lightning's own DD:HH:MM:SS and {minutes: 10}."""
    total = 0.0
    if (short := re.fullmatch(r"(\d+\.?\d*) ?([a-z]+)", str(value))) and short[2] in UNITS:
        total = float(short[1]) * UNITS[short[2]]
    elif re.fullmatch(r"\d+(:\d+){3}", str(value)):
        total = sum(int(n) * UNITS[u] for n, u in zip(str(value).split(":"), "dhms", strict=True))
    elif isinstance(value, dict) and {*value} <= {"days", "hours", "minutes", "seconds"}:
        total = timedelta(**value).total_seconds()
    require(total > 0, f"Write {key} as 90s, 10min, 2h or 00:00:10:00, not {value!r}.")
    return total


@dataclass(kw_only=True)
class LearningRate:
    warmup: int = count(0)
    decay: str = one_of("linear", "cosine", "constant")


@dataclass(kw_only=True)
class Reflow:
    rounds: int = count(1, 100)
    steps: int | None = count(1, optional=True)
    pairs: int = count(1)
    lr_scale: float = number(1e-12)
    huber: float = number(0)
    real_share: float = number(0, 1)
    guidance: float = number(0, 1e3)
    sampler: Part = part()
    time: Part | None = part(optional=True)
    objective: Part | None = part(optional=True)


@dataclass(kw_only=True)
class Distill:
    k: int = count(0, 10_000)
    steps: int | None = count(1, optional=True)
    pairs: int = count(1)
    huber: float = number(0)
    robust: bool = one_of(True, False)
    objective: str = one_of("pairs", "matching")
    matching: Part = part()


@dataclass(kw_only=True)
class Evaluating:
    during: int = count(0, 1000)
    reference: int | str = field(
        metadata={"check": lambda key, value: require_count(key, in_full(value), 2)}
    )
    batch_size: int | None = count(1, optional=True)


@dataclass(kw_only=True)
class Training:
    devices: int = count(1, 64)
    accelerator: str = one_of("auto", "cpu", "cuda", "mps")
    precision: str = one_of("auto", "float32", "bfloat16")
    compile: bool | str = one_of("auto", True, False)
    cuda_graph: bool = one_of(True, False)
    clip: float | None = number(0, optional=True)
    accumulate: int = count(1)
    log_every: int = count(1)
    checkpoint_seconds: float = number(0)
    max_time: float | None = field(metadata={"check": seconds, "optional": True})
    others: dict[str, Any]  # Arguments of Lightning's Trainer.


@dataclass(kw_only=True)
class Settings:
    seed: int = count(0)
    steps: int | None = count(0, optional=True)
    batch_size: int = count(1, 2**18)
    ema: float = number(0, 1)
    keep: str = one_of("auto", "best", "last")
    posterior_targets: bool | str = one_of("auto", True, False)
    conditional: bool = one_of(True, False)
    label_dropout: float = number(0, 0.99)
    guidance: float = number(0, 1e3)
    autoguidance: float = number(0, 1e3)
    data: Part = part()
    source: Part = part()
    codec: Part | None = part(optional=True)
    space: Part = part()
    conditioning: Part = part()
    pair_source: Part = part()
    path: Part = part()
    scheduler: Part = part()
    sampling_scheduler: Part | None = part(optional=True)
    coupling: Part = part()
    time: Part = part()
    prediction: Part = part()
    objective: Part = part()
    network: Part = part()
    sampler: Part = part()
    optimizer: Part = part()
    features: Part = part()
    logger: Part = part()
    callbacks: dict[str, Part | None] = part()
    likelihood: Part | None = part(optional=True)
    lr_schedule: LearningRate
    reflow: Reflow
    distill: Distill
    evaluation: Evaluating
    trainer: Training
    init_from: str | None
    metric: str | None
    others: dict[str, Any]  # The user's own keys, for their interpolations.


def parse[T](schema: type[T], node: Any, prefix: str = "") -> T:
    require(isinstance(node, dict), f"{prefix[:-1]} cannot be left out, or be a plain value.")
    values, rest = {}, dict(node)
    for entry in fields(schema):  # type: ignore[arg-type]
        key, value = prefix + entry.name, rest.pop(entry.name, None)
        if isinstance(entry.type, type) and is_dataclass(entry.type):
            value = parse(entry.type, value, f"{key}.")
        elif entry.metadata and not (value is None and entry.metadata.get("optional")):
            value = entry.metadata["check"](key, value) or value
        values[entry.name] = value
    if "others" in values:
        return schema(**values | {"others": rest})
    for name in rest:
        raise Refused(f"There is no key {prefix}{name}.{suggestion(name, values)}")
    return schema(**values)


def validate(config: DictConfig) -> Settings:
    for key in OmegaConf.missing_keys(config):
        raise Refused(f"{key} is required here: add {key}=...")
    settings = parse(Settings, OmegaConf.to_container(config))
    reflow = settings.reflow
    require_number("optimizer.lr", settings.optimizer.get("lr"), 1e-12)
    require(
        settings.trainer.max_time
        or None not in (settings.steps, reflow.steps, settings.distill.steps),
        "A stage with steps=null needs trainer.max_time.",
    )
    require(
        reflow.guidance == 1 or not reflow.real_share,
        "Real data does not invert to noise under guidance: set reflow.real_share=0.",
    )
    require(
        settings.distill.k or settings.distill.objective == "pairs",
        "distill.objective needs a number of steps to distil to: add distill.k=1.",
    )
    if settings.metric and own_parts() >= {*targets(settings.callbacks)}:
        require(
            METRICS.fullmatch(str(settings.metric)),
            f"There is no metric {settings.metric}. Try w2_1, fid_many or straightness.",
        )
    return settings


def anchor_paths(config: DictConfig) -> None:
    """Make paths absolute, so that a run can be resumed from any folder."""
    for key in PATH_KEYS:
        if is_path(key, value := OmegaConf.select(config, key)):
            OmegaConf.update(config, key, str(Path(str(value)).expanduser().resolve()))
