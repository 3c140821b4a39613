"""`rectiflow.train`, and the flow that it returns."""

import inspect
import logging
import os
import signal
import sys
import warnings
from pathlib import Path

import lightning
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import ROOT, TINY, results, weights
from hydra.core.global_hydra import GlobalHydra
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset

import rectiflow
from rectiflow.errors import Refused

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame({"mass": RNG.normal(100, 10, 2000), "size": RNG.normal(-1, 0.01, 2000)})
POINTS = torch.tensor(FRAME.to_numpy())


def global_state():
    return {
        "environment": dict(os.environ),
        "path": [*sys.path],
        "arguments": [*sys.argv],
        "folder": os.getcwd(),
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        "warnings": [*warnings.filters],
        "logging": (logging.getLogger("lightning.pytorch").level, [*logging.root.handlers]),
        "threads": torch.get_num_threads(),
        "random": (torch.get_rng_state().tolist(), np.random.get_state()[1].tolist()),
        "hydra": GlobalHydra.instance().is_initialized(),
    }


@pytest.fixture(scope="module")
def flow(tmp_path_factory):
    return rectiflow.train(FRAME, *TINY, out=tmp_path_factory.mktemp("python") / "run")


def test_it_trains_again_as_the_command_does_and_leaves_nothing_changed(cli, flow):
    FRAME.to_csv("table.csv", index=False)
    before = global_state()
    again = rectiflow.train("table.csv", *TINY)
    assert global_state() == before
    cli("train", *TINY, "data=table", "data.path=table.csv", "hydra.run.dir=command")
    assert torch.equal(weights(again.run), weights("command"))
    assert_close(weights(flow.run), weights("command"), atol=1e-4, rtol=0)
    cli("evaluate", flow.run, "out=scores")


@pytest.mark.parametrize("name", rectiflow.__all__)
def test_a_notebook_can_read_each_public_signature(name):
    assert inspect.signature(getattr(rectiflow, name)).parameters


def test_points_are_arrays_frames_or_tensors(flow):
    assert flow.columns == [*flow.sample_table(5).columns] == ["mass", "size"]
    expected = flow.log_prob(POINTS[:5])
    for points in (FRAME[:5], FRAME[["size", "mass"]][:5], FRAME.to_numpy()[:5]):
        assert torch.equal(flow.log_prob(points), expected)
    assert_close(flow.transport(flow.invert(FRAME[:5]).numpy()), POINTS[:5], atol=0, rtol=1e-3)


def test_a_saved_flow_samples_the_same(flow):
    flow.to("cpu").save("model")
    assert torch.equal(rectiflow.load("model").sample(50), flow.sample(50))
    with pytest.raises(Refused, match="in use"):
        flow.save("model")


class OwnData(lightning.LightningDataModule):
    def train_dataloader(self):
        return DataLoader(POINTS, 100)


@pytest.mark.parametrize(
    "data", [FRAME.to_numpy(), TensorDataset(POINTS), OwnData()], ids=lambda d: type(d).__name__
)
def test_every_kind_of_data_comes_back_in_its_units(data):
    samples = rectiflow.train(data, *TINY, "steps=20").sample(2000)
    assert_close(samples.mean(0), POINTS.mean(0), atol=0, rtol=0.02)
    assert_close(samples.std(0), POINTS.std(0), atol=0, rtol=0.15)


def test_a_source_is_data_too_and_a_refusal_leaves_no_folder():
    flow = rectiflow.train(FRAME + 50, *TINY, source=FRAME)
    assert_close(flow.transport(FRAME).mean(0), POINTS.mean(0) + 50, atol=0, rtol=0.02)
    with pytest.raises(Refused, match="Did you mean steps"):
        rectiflow.train("moons", "stpes=3", out="never")
    assert not Path("never").exists()


def test_a_codec_an_objective_and_a_space_are_each_one_class(cli):
    own, positive = {"config_dir": ROOT / "tests/own"}, np.exp(RNG.normal(3, 1, (2000, 1)))
    flow = rectiflow.train(positive, *TINY, "codec=logarithm", "objective=weighted", **own)
    x = torch.tensor([[10.0], [40.0]])
    assert flow.sample(2000).min() > 0
    exact = torch.distributions.LogNormal(3, 1).log_prob(x)[:, 0]
    assert_close(flow.log_prob(x), exact, atol=0.15, rtol=0)
    assert torch.load(flow.run / "round_1/checkpoint.pt")["state_dict"]["objective.log_error"] != 0
    assert results(flow.run)["choices"]["codec"] == "logarithm"
    edges = np.sign(RNG.normal(size=(500, 2)))
    flow = rectiflow.train(edges, *TINY, "space=square", "codec=identity", **own)
    assert flow.sample(2000).abs().max() == 1
