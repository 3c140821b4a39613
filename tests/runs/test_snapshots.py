"""Populations through time, on a cloud whose mean follows a parabola."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import LIGHT, NO_PICTURES, TINY, metrics, results, weights
from torch.testing import assert_close

import rectiflow
from rectiflow import flows
from rectiflow.errors import Refused
from rectiflow.flows.snapshots import Clock, Stops

RNG, TIMES = np.random.default_rng(0), [10, 11, 13, 14, 16, 18]
SHORT = [*LIGHT, *NO_PICTURES, "steps=400", "batch_size=64", "network.width=48"]
SHORT += ["evaluation.during=0", "data.time=day", "callbacks.snapshots.samples=256"]


def centre(day):
    return np.stack([100 + day, (day - 14) ** 2 / 3], -1)


DAYS = np.repeat(TIMES, 400)
CELLS = pd.DataFrame(centre(DAYS) + 0.2 * RNG.normal(size=(len(DAYS), 2)), columns=["u", "v"])
CELLS["day"] = DAYS


@pytest.fixture(scope="module")
def flow(tmp_path_factory):
    out = tmp_path_factory.mktemp("snapshots") / "run"
    return rectiflow.train(CELLS, *SHORT, "data.leave_out=16", out=out)


def test_one_field_passes_every_snapshot_and_bends_through_the_one_left_out(cli, flow):
    start = CELLS[CELLS["day"] == 11]
    for day in (10, 13, 14, 18):
        x = flow.transport(start, start=11, end=day).numpy()
        assert abs(x.mean(0) - centre(day)).max() < 0.15 and abs(x.std(0) - 0.2).max() < 0.06
    found = metrics(flow.run)
    assert found["w1_left_out"] < 0.5 * found["w1_ot_interpolant"] < found["w1_previous"]
    assert found["w1"] < 1.5 * found["w1_floor"]
    assert "snapshots" in results(flow.run)["rounds"][0]["pictures"]
    v = flow.velocity(centre(np.array([13.0])), [13.0])
    assert_close(v.float(), torch.tensor([[1, -2 / 3]]), atol=0.25, rtol=0)
    start.to_csv("start.csv", index=False)
    cli("sample", flow.run, "input=start.csv", "start=11", "end=13.5", "out=x.csv")
    expected = flow.transport(start, start=11, end=13.5)
    assert_close(torch.tensor(pd.read_csv("x.csv").values), expected)
    flow.save("saved")
    assert torch.equal(rectiflow.load("saved").transport(start, start=11, end=13.5), expected)
    with pytest.raises(Refused, match="from 10 to 18"):
        flow.transport(start, start=11, end=19)


def test_the_left_out_rows_touch_nothing():
    other = CELLS.copy()
    other.loc[other["day"] == 14, ["u", "v"]] *= 50
    settings = [*SHORT, "steps=60", "data.leave_out=14"]
    a, b = (rectiflow.train(frame, *settings).run for frame in (CELLS, other))
    assert torch.equal(weights(a), weights(b))
    assert Path(a, "data.json").read_text() == Path(b, "data.json").read_text()


@pytest.mark.parametrize(
    "path", [flows.Spline(), flows.Interpolant(), flows.Interpolant(flows.Polynomial())]
)
def test_a_path_meets_its_stops_and_its_target_is_its_derivative(path):
    stops = Stops(torch.randn(1, 4, 3).double().expand(4, -1, -1), Clock([0, 1, 1.5, 40]))
    assert_close(stops.at(path, torch.arange(4.0).double() / 3, None)[0], stops.points[0])
    t = torch.tensor([0.1, 0.4, 0.6, 0.9]).double()
    (before, _), (_, v), (after, _) = (stops.at(path, t + h, None) for h in (-1e-6, 0, 1e-6))
    assert_close((after - before) / 2e-6, v, atol=1e-5, rtol=1e-5)
    assert np.allclose(stops.clock.model_time([0, 1, 1.5, 40]), np.linspace(0, 1, 4))


def test_unbalanced_ot_keeps_a_growing_kind_to_itself():
    kinds = torch.arange(256) >= 128, torch.arange(256) >= 32
    x0, x1 = (10 * kind[:, None] + torch.randn(256, 2) for kind in kinds)

    def crossing(coupling):
        return (kinds[1][coupling(x0, x1)] != kinds[0]).float().mean()

    assert crossing(flows.OptimalTransport()) == 96 / 256 and crossing(flows.Unbalanced()) < 0.01
    assert crossing(flows.Unbalanced(tau=100)) == pytest.approx(96 / 256, abs=0.04)


@pytest.mark.slow
def test_a_run_resumes_and_refuses_what_has_no_meaning(cli):
    CELLS.assign(kind="a").to_csv("t.csv", index=False)
    data = [*TINY, "steps=20", "batch_size=32", "data=table", "data.path=t.csv", "data.time=day"]
    data += ["data.columns=[u]", "coupling=unbalanced", "path=bridge"]
    cli("train", *data, "hydra.run.dir=run")
    cli("resume", "run", "steps=30")
    cli("evaluate", "run", "out=again")
    assert metrics("again")["w1"] == metrics("run")["w1"]
    for wrong, message in [
        (["data.leave_out=18"], "[11, 13, 14, 16]"),
        (["reflow.rounds=2"], "skip the snapshots"),
        (["data.time=v"], "Round it into bins"),
        (["data.columns=[u,kind]"], "'kind' is not"),
        (["source=moons"], "leave source out"),
        (["recipe=table"], "recipe=snapshots"),
    ]:
        assert message in cli("train", *data, *wrong, expect=2).err
