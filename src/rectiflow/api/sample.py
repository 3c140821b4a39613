"""Writing a run's samples to a file."""

import os
from pathlib import Path

from omegaconf import OmegaConf

from rectiflow.api.overrides import PLACEMENT, flag, parse, sampling_config, under
from rectiflow.errors import require, require_count, require_number
from rectiflow.files import read_json, reading
from rectiflow.launch.processes import launch
from rectiflow.runs.folder import Run
from rectiflow.runs.trust import require_free

READING = ("separator", "decimal", "header", "key")
OPTIONS = ("n", "seed", "round", "label", "input", "out", "given", "start", "end")
MAX_SAMPLES = 10**9


def sample(folder: Path, overrides: dict[str, str]) -> None:
    run, backwards = Run.open(folder, flag(overrides, "trust")), flag(overrides, "backwards")
    n, seed, round, label, input, out, given, *ends = (overrides.pop(key, None) for key in OPTIONS)
    options = {k: parse(k, overrides.pop(f"data.{k}")) for k in READING if f"data.{k}" in overrides}
    stage = run.trained_stage(round)
    config = sampling_config(run, stage, overrides, PLACEMENT, [*OPTIONS, "backwards", "trust"])
    counts = {"n": None if n is None else parse("n", n), "seed": parse("seed", seed or "0")}
    require_count("seed", counts["seed"], 0)
    if n is not None:
        require_count("n", counts["n"], most=MAX_SAMPLES)
        require(not input, "With input=, every row or image is carried: leave n out.")
    require(input or given or not options, "Options for reading a table need input=FILE.")
    require(not (input and given), "Choose one of input= and given=.")
    times = [None if text is None else parse("start", text) for text in ends]
    for key, time in zip(("start", "end"), times, strict=True):
        require_number(key, time or 0, -1e300)
    require(input or times[0] is None, "start= needs input=FILE: the points at that time.")
    require(not backwards or times == [None, None], "To go back, make end= earlier than start=.")
    require(input or not backwards, "backwards=true needs input=FILE: the data to carry back.")

    with reading(run.file("data.json")):
        data = read_json(run.file("data.json"))["data"]
    array = len(data["shape"]) > 1 and "Standardise" in str(data.get("codec"))
    default = run.file(f"samples.{'csv' if data['columns'] else 'npy' if array else 'png'}")
    target, input = Path(out).expanduser() if out else default, input and os.path.expanduser(input)
    given = given and os.path.expanduser(given)
    require_free(target, [input, given, *run.inputs])
    request = counts | {
        "round": stage.name,
        "out": str(target),
        "label": label,
        "guidance": config.guidance if "guidance" in overrides else None,
        "own_sampler": any(under(key, ["sampler"]) for key in overrides),
        "input": input,
        "given": given,
        "times": times,
        "reading": options,
        "backwards": backwards,
    }
    order = {
        "folder": str(run.path),
        "trust": run.trusted,
        "config": OmegaConf.to_container(config),
    }
    launch(
        "rectiflow.training.sampling:sample", order | {"request": request}, config.trainer.devices
    )
