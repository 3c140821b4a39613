"""Checks on a config's plain values. They need no torch, so a slip is refused at once."""

import re
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from rectiflow.errors import Refused, require, require_count, require_number
from rectiflow.runs.catalogue import own_parts
from rectiflow.runs.parts import targets

PATH_KEYS = ("data.path", "data.root", "source.path", "source.root", "features.weights")
SECTIONS = (
    *("data", "source", "path", "scheduler", "coupling", "time", "prediction", "objective"),
    *("network", "sampler", "optimizer", "trainer", "callbacks", "features", "logger"),
    *("reflow.sampler", "distill", "evaluation", "lr_schedule"),
)
LEAST = {
    "seed": 0,
    "steps": 0,
    "batch_size": 1,
    "reflow.rounds": 1,
    "reflow.steps": 1,
    "reflow.pairs": 1,
    "distill.k": 0,
    "distill.steps": 1,
    "distill.pairs": 1,
    "lr_schedule.warmup": 0,
    "trainer.devices": 1,
    "trainer.accumulate": 1,
    "trainer.log_every": 1,
    "evaluation.during": 0,
    "evaluation.reference": 2,
}
RANGES = {
    "ema": (0, 1),
    "label_dropout": (0, 0.99),
    "guidance": (0, 1e3),
    "optimizer.lr": (1e-12, 1e300),
    "reflow.lr_scale": (1e-12, 1e300),
    "reflow.real_share": (0, 1),
    "reflow.guidance": (0, 1e3),
    "trainer.checkpoint_seconds": (0, 1e300),
}
CHOICES: dict[str, tuple[Any, ...]] = {
    "conditional": (True, False),
    "posterior_targets": ("auto", True, False),
    "lr_schedule.decay": ("linear", "cosine", "constant"),
    "trainer.accelerator": ("auto", "cpu", "cuda"),
    "trainer.precision": ("auto", "float32", "bfloat16"),
    "trainer.compile": ("auto", True, False),
}
METRICS = re.compile(
    r"loss|field_error|(relative_)?straightness|transport_cost|path_energy|npe"
    r"|(w2|fid|label_accuracy|(fd|kid|precision|recall|nearest)(_dinov2|_classifier)?)_(\d+|many)"
)


def anchor_paths(config: DictConfig) -> None:
    """Make paths absolute, so that a run can be resumed from any folder."""
    for key in PATH_KEYS:
        if (value := OmegaConf.select(config, key)) is not None:
            OmegaConf.update(config, key, str(Path(str(value)).expanduser().resolve()))


def validate(config: DictConfig) -> None:
    for key in OmegaConf.missing_keys(config):
        raise Refused(f"{key} is required here: add {key}=...")
    for key in SECTIONS:
        present = isinstance(OmegaConf.select(config, key), DictConfig)
        require(present, f"{key} cannot be left out, or be a plain value. See --help.")
    for key, least in LEAST.items():
        require_count(key, OmegaConf.select(config, key), least)
    for key, limits in RANGES.items():
        require_number(key, OmegaConf.select(config, key), *limits)
    for key, allowed in CHOICES.items():
        value, names = OmegaConf.select(config, key), ", ".join(map(str, allowed)).lower()
        require(value in allowed, f"{key} is one of {names}, not {value!r}.")
    for key in ("distill.robust", "trainer.cuda_graph"):  # A stored run need not have these.
        require(OmegaConf.select(config, key) in (True, False, None), f"{key} is true or false.")
    if config.trainer.clip is not None:
        require_number("trainer.clip", config.trainer.clip, 0)
    if config.evaluation.batch_size is not None:
        require_count("evaluation.batch_size", config.evaluation.batch_size)
    require(
        config.reflow.guidance == 1 or not config.reflow.real_share,
        "Real data does not invert to noise under guidance: set reflow.real_share=0.",
    )
    if config.metric and own_parts() >= {*targets(OmegaConf.to_container(config.callbacks))}:
        require(
            METRICS.fullmatch(str(config.metric)),
            f"There is no metric {config.metric}. Try w2_1, fid_many, straightness or field_error.",
        )
