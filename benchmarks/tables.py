"""Real tables with default settings: python benchmarks/tables.py [ROW ...] [--seeds N]

It reads tables/ and earth/ from $RECTIFLOW_DATA. The rows TVAE and CTGAN need SDV.
"""

import argparse
import json
import os
import time
from pathlib import Path

import numpy as np
import pandas as pd
from harness import new_path, rectiflow
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score
from tabulate import tabulate

from rectiflow import load
from rectiflow.data.table import TableFile
from rectiflow.flows.tables import from_frame, to_frame
from rectiflow.metrics import tables

ROOT = Path(os.environ["RECTIFLOW_DATA"])
ROWS = {
    "adult": {"path": "tables/adult.data", "test": "tables/adult.test"},
    "penguins": {"path": "tables/penguins.csv"},
    "penguins_raw": {"path": "tables/penguins_raw.csv"},
    "sonar": {"path": "tables/sonar.csv"},
    "quakes": {"path": "earth/quakes.csv", "sphere": "[latitude,longitude]"},
    "flood": {"path": "earth/flood.csv", "sphere": "[lat,long]"},
}


def adult():
    return TableFile(ROOT / ROWS["adult"]["path"], test=ROOT / ROWS["adult"]["test"]).load()


def adult_scores(frame, data):
    """The published protocol. Utility is the test AUC of boosted trees that learn from `frame`."""
    x, real, test = from_frame(frame, data.schema), data.train.values, data.held_out.values
    real, test = real.numpy(), test.numpy()
    discrete = np.array([column["kind"] == "category" for column in data.schema])
    trees = HistGradientBoostingClassifier(categorical_features=discrete[:-1], random_state=0)
    chances = trees.fit(x[:, :-1], x[:, -1]).predict_proba(test[:, :-1])[:, 1]
    found = {
        score.__name__: score(x, real, discrete)
        for score in (tables.shape_error, tables.trend_error, tables.detector_auc)
    }
    own, floor = (tables.nearest_rows(rows[:5000], real, discrete) for rows in (x, test))
    closeness = {"nearest_row": own[0], "nearest_row_floor": floor[0]}
    closeness |= {"copies": own[1], "copies_floor": floor[1]}
    return found | {"utility": roc_auc_score(test[:, -1], chances)} | closeness


def ours(name, seed, overrides):
    run, settings = new_path(), ROWS[name]
    typed = [f"data.{k}={v if k == 'sphere' else ROOT / v}" for k, v in settings.items()]
    done = rectiflow(
        "train", "data=table", *typed, f"seed={seed}", f"hydra.run.dir={run}", *overrides
    )
    entry = json.loads((run / "results.json").read_text())["rounds"][-1]
    found = {
        "command, s": done["wall"],
        "training, s": entry["seconds"],
        "steps": entry["kept_step"],
    }
    if name == "adult":
        return found | scores_of(run, seed)
    if "sphere" in settings:
        held_out = TableFile(ROOT / settings["path"]).load().held_out.values
        return found | {"nll": -float(load(run).log_prob(held_out).mean())}
    kept = ("detector_auc", "invalid", "copies", "nearest_row")
    return found | {k: v for k, v in entry["metrics"].items() if k.startswith(kept)}


def peer(name, seed=0):
    import torch
    from sdv import single_table
    from sdv.metadata import Metadata

    data = adult()
    to_frame(data.train.values.numpy(), data.schema).to_csv(file := new_path(".csv"), index=False)
    torch.manual_seed(seed)
    began, frames = time.perf_counter(), {"adult": pd.read_csv(file)}
    model = getattr(single_table, f"{name}Synthesizer")(Metadata.detect_from_dataframes(frames))
    model.fit(frames)
    seconds, rows = time.perf_counter() - began, model.sample(len(data.train))["adult"]
    times = {"command, s": time.perf_counter() - began, "seconds": seconds}
    return times | adult_scores(rows, data)


def scores_of(run, seed=0):
    data = adult()
    return adult_scores(load(run).sample_table(len(data.train), seed), data)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"{', '.join(ROWS)}, CTGAN, TVAE; or KEY=VALUE")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    overrides = [text for text in arguments.rows if "=" in text]
    for name in [text for text in arguments.rows if "=" not in text] or ROWS:
        trials = [
            ours(name, seed, overrides) if name in ROWS else peer(name, seed)
            for seed in range(arguments.seeds)
        ]
        print(
            name, *overrides, "\n" + tabulate(trials, "keys", "github", floatfmt=".4g"), flush=True
        )


if __name__ == "__main__":
    main()
