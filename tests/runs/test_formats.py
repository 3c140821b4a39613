"""Runs that earlier releases wrote. Never regenerate them."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import ROOT, metrics, results, rows, weights
from torch.testing import assert_close

import rectiflow
from rectiflow.runs.folder import Run


@pytest.fixture(autouse=True)
def copies():
    shutil.copytree(ROOT / "tests/formats/1_more", ".", dirs_exist_ok=True)
    shutil.copytree(ROOT / "tests/formats/1", "reflowed")


@pytest.mark.parametrize(
    "name", ["reflowed", "table", "distilled", pytest.param("images", marks=pytest.mark.slow)]
)
def test_a_run_in_format_1_opens_whole(cli, name):
    def assert_same_samples(round=None):
        stored = torch.tensor(np.load(f"{name}/samples.npy"))
        assert_close(rectiflow.load(name, round).sample(8), stored, atol=1e-5, rtol=1e-5)

    assert_same_samples()
    cli("evaluate", name, "out=again")
    # A constant column's noise and a table's rows are now drawn from other streams.
    score, tolerance = ("transport_cost", 1e-4) if name == "table" else ("loss", 1e-3)
    assert metrics("again", 0)[score] == pytest.approx(metrics(name, 0)[score], rel=tolerance)
    assert "Round 1" in cli("compare", name, "again").out
    if name != "distilled":
        last, identity = len(results(name)["rounds"]), Run.open(name).results
        cli("resume", name, f"reflow.rounds={last + 1}")
        assert f"Round {last + 1}" in cli("compare", name).out
        assert (results(name)["format"], results(name)["data"]) == (2, identity["data"])
        assert_same_samples(last)


def test_a_run_stopped_in_format_1_goes_on_from_its_checkpoint(cli):
    before = torch.load("stopped/round_2/checkpoint.pt", weights_only=True)
    cli("resume", "stopped")
    after = torch.load("stopped/round_2/checkpoint.pt", weights_only=True)
    assert after["global_step"] == results("stopped")["rounds"][1]["steps"] == 400
    assert max(state["step"] for state in after["optimizer_states"][0]["state"].values()) == 400
    assert results("stopped")["rounds"][1]["train_seconds"] > before["seconds"]
    losses = {
        int(r["step"]): float(r["value"])
        for r in rows("stopped/metrics.csv")
        if r["metric"] == "train/loss"
    }
    assert [*losses] == [*range(50, 501, 50)] and losses[500] < losses[300] < losses[250]


def test_a_finished_run_in_format_1_trains_for_longer(cli):
    before = weights("images")
    cli("resume", "images", "steps=14")
    assert torch.equal(weights("images/earlier/1"), before)
    assert 0 < (weights("images") - before).abs().max() < 0.02


def test_an_old_table_is_still_known_from_another_and_its_rows_stay_out_of_reports(cli):
    cli("compare", "table")
    assert "trajectories" not in Path("table/comparison.html").read_text()
    frame = pd.read_csv("data/table.csv")
    for changed in (frame.assign(big=frame["big"] + 1), frame[::-1]):
        changed.to_csv("data/table.csv", index=False)
        assert "not what this run" in cli("evaluate", "table", expect=2).err
