"""Reading run folders of format 1. Each function leaves newer content as it is."""

import json
import re
from hashlib import sha256
from typing import Any

from rectiflow.files import read_json

PUBLIC = ("rectiflow.data.toy.", "rectiflow.data.named.", "rectiflow.flows.Normal")
NEW_GROUPS = {
    "space": ("euclidean", "rectiflow.flows.Euclidean"),
    "conditioning": ("labels", "rectiflow.flows.Labels"),
    "pair_source": ("coupled", "rectiflow.data.pairs.CoupledPairs"),
}
TRAINER_KEYS = {"devices", "accelerator", "precision", "compile", "cuda_graph", "clip"}
TRAINER_KEYS |= {"accumulate", "log_every", "checkpoint_seconds"}


def with_size(metric: str, config: Any) -> str:
    """DINOv2's scores are now named by the model's size."""
    size = re.search(r"(small|base|large|giant)$", str(config["features"].get("name")))
    return re.sub(r"_dinov2(?=_(\d+|many|floor)$)", f"_dinov2_{size[1] if size else 'own'}", metric)


def migrate_config(config: dict[str, Any]) -> dict[str, Any]:
    if "autoguidance" in config:
        return config
    config["autoguidance"] = 1.0
    config["distill"] |= {
        "objective": "pairs",
        "matching": {"_target_": "rectiflow.flows.Matching"},
    }
    config["metric"] = config["metric"] and with_size(config["metric"], config)
    if "keep" in config:
        return config
    config |= {group: {"_target_": target} for group, (_, target) in NEW_GROUPS.items()}
    config |= {"keep": "last", "codec": None, "init_from": None}
    # Other keys under trainer had no effect.
    trainer = {key: value for key, value in config["trainer"].items() if key in TRAINER_KEYS}
    config["trainer"] = {"cuda_graph": False, "max_time": None} | trainer
    config["distill"].setdefault("robust", False)
    for end in ("data", "source"):  # Every column was a number, and every spelling a class.
        if config[end].get("_target_") == "rectiflow.data.table.TableFile":
            config[end]["kinds"] = "number"
        elif config[end].get("_target_") == "rectiflow.data.folder.Folder":
            config[end]["bits"] = 8
    if config["logger"].get("_target_") == "rectiflow.training.journal.Logger":
        config["logger"] = {}
    return config


def migrate_results(results: dict[str, Any], config: Any, specs: Any) -> dict[str, Any]:
    """`specs` is the path of data.json."""
    if results["format"] > 1:
        return results
    results["choices"] = {group: name for group, (name, _) in NEW_GROUPS.items()} | results[
        "choices"
    ]
    data, source = (str(config[end].get("_target_")) for end in ("data", "source"))
    names = [f"samples_{k}" for k in (1, 2, 4, 8, "many")]
    if data.startswith(PUBLIC) and source.startswith(PUBLIC):
        names += ["trajectories", "nearest"]
    elif not data.endswith(".Folder"):  # Its scatter plots show the user's rows.
        names = []
    for entry in results["rounds"]:
        entry.setdefault("pictures", names)
        for part in ("metrics", "protocols"):
            entry[part] = {with_size(name, config): v for name, v in entry[part].items()}
    if specs.exists() and not results["data"]:
        stored = read_json(specs)
        ends = [
            stored[end] for end, kind in [("data", data), ("source", source)] if ".toy." not in kind
        ]
        marks = [(end["fingerprint"], end.get("units")) for end in ends if end]
        results["data"] = sha256(json.dumps(marks).encode()).hexdigest()[:8] if marks else None
    return results


def migrate_specs(stored: dict[str, Any], config: Any) -> dict[str, Any]:
    for name in ("data", "source"):
        if (end := stored[name]) and "units" in end:
            units, images = end.pop("units"), len(end["shape"]) == 3
            kind, values, tensors = "Pixels" if images else "Identity", {}, {}
            if units["mean"] is not None:  # Its fingerprint was of the standardised rows.
                kind, values, tensors = "Standardise", units, dict.fromkeys(units, "float64")
                end["fingerprint"] = None
            label = config[name].get("label")
            end["codec"] = {"kind": f"rectiflow.flows.{kind}", "values": values, "tensors": tensors}
            end |= {"value_shape": end["shape"], "label": None if label is None else str(label)}
    if (blueprint := stored.get("blueprint")) and "earliest" not in blueprint:
        blueprint["earliest"] = 0.0
        blueprint["steps"]["_class_name"] = "DDPMScheduler"
    return stored


def migrate_checkpoint(old: dict[str, Any], version: str) -> dict[str, Any]:
    """As a checkpoint of this version of Lightning."""
    if "global_step" in old:
        return old
    weights, step, losses = old["state_dict"], old["step"], old["losses"]
    average = {
        k.removeprefix("average."): w for k, w in weights.items() if k.startswith("average.")
    }
    extra = {"average": average, "loss_sum": float(losses.sum()), "loss_count": len(losses)}
    return {
        "pytorch-lightning_version": version,
        "epoch": 0,
        "global_step": step,
        "state_dict": {k: w for k, w in weights.items() if k.startswith("model.")}
        | {"_extra_state": extra},
        "optimizer_states": [old["optimizer"]],
        "lr_schedulers": [{"last_epoch": step, "lr_lambdas": []}],
        "callbacks": {"Budget": {"seconds": old["seconds"]}},
        "named_callbacks": old["callbacks"],
    }
