"""rectiflow sample"""

from pathlib import Path

from omegaconf import OmegaConf

from rectiflow.cli.overrides import (
    PLACEMENT,
    changed_config,
    flag,
    for_sampling,
    one_folder,
    parse,
    under,
)
from rectiflow.errors import require, require_count
from rectiflow.files import read_json
from rectiflow.runs.folder import Run
from rectiflow.training.launch import launch

READING = ("separator", "decimal", "header", "key")
OPTIONS = ("n", "seed", "round", "label", "input", "out")


def main(arguments: list[str]) -> None:
    folder, overrides = one_folder(arguments)
    run, backwards = Run.open(folder, flag(overrides, "trust")), flag(overrides, "backwards")
    n, seed, round, label, input, out = (overrides.pop(key, None) for key in OPTIONS)
    reading = {k: parse(k, overrides.pop(f"data.{k}")) for k in READING if f"data.{k}" in overrides}
    stage = run.trained_stage(round)
    if stage.jumps:
        run.config.sampler = {"_target_": "rectiflow.flows.Euler", "steps": stage.jumps, "warp": 1}
    run.config.trainer.devices = 1  # Whatever it was trained on, it samples anywhere.
    allowed = ("sampler", "sampling_scheduler", "guidance", *PLACEMENT)
    config = changed_config(run, for_sampling(overrides), allowed, [*OPTIONS, "backwards", "trust"])
    counts = {"n": None if n is None else parse("n", n), "seed": parse("seed", seed or "0")}
    require_count("seed", counts["seed"], 0)
    if n is not None:
        require_count("n", counts["n"])
        require(not input, "With input=, every row or image is carried: leave n out.")
    require(input or not reading, "Options for reading a table need input=FILE.")
    require(input or not backwards, "backwards=true needs input=FILE: the data to carry back.")

    default = (
        "samples.csv" if read_json(run.file("data.json"))["data"]["columns"] else "samples.png"
    )
    target = Path(out).expanduser() if out else run.file(default)
    input = input and str(Path(input).expanduser())
    for precious in filter(None, [input, config.data.get("path"), config.source.get("path")]):
        require(
            not target.resolve().is_relative_to(Path(precious).resolve()),
            f"out= would write over or into {precious}. Choose another place.",
        )
    order = {
        "folder": str(run.path),
        "trust": run.trusted,
        "config": OmegaConf.to_container(config),
        "own_sampler": any(under(key, ["sampler"]) for key in overrides),
        "round": stage.name,
        "label": label,
        "input": input,
        "reading": reading,
        "backwards": backwards,
        "out": str(target),
    }
    launch("rectiflow.training.sampling:sample", order | counts, config.trainer.devices)
