"""Conditioning on columns and on images, against closed forms."""

from pathlib import Path

import lightning
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import LIGHT, NO_PICTURES, TINY, TINY_IMAGES, metrics, results, rows, weights
from PIL import Image
from scipy import stats
from torch.testing import assert_close

import rectiflow
from rectiflow.data.table import TableFile
from rectiflow.errors import Refused
from rectiflow.flows import Midpoint
from rectiflow.metrics import forecasts
from rectiflow.networks import MLP

SHORT = [*LIGHT, *NO_PICTURES, "batch_size=256", "network.width=64", "evaluation.during=0"]
SHORT += ["sampler.steps=8", "callbacks.posterior.draws=9"]
FEW = ["callbacks.posterior.samples=16", "sampler.steps=2", "batch_size=128"]
COVARIANCE = np.array([[1.0, 0.5, 1.5], [0.5, 4, 2], [1.5, 2, 4]])
MEAN = np.array([10, -5, 100.0])
NORMAL = pd.DataFrame(
    np.random.default_rng(0).multivariate_normal(MEAN, COVARIANCE, 10_000), columns=["a", "b", "x"]
)


@pytest.fixture
def rng():
    return np.random.default_rng(1)


def posterior(known, values):
    rest = [j for j in range(3) if j not in known]
    gain = COVARIANCE[np.ix_(rest, known)] @ np.linalg.inv(COVARIANCE[np.ix_(known, known)])
    covariance = COVARIANCE[np.ix_(rest, rest)] - gain @ COVARIANCE[np.ix_(known, rest)]
    return stats.multivariate_normal(MEAN[rest] + gain @ (values - MEAN[known]), covariance)


def check_moments(samples, truth, tolerance):
    scale = np.sqrt(np.diag(truth.cov))
    assert abs((samples.mean(0) - truth.mean) / scale).max() < tolerance
    assert abs((np.cov(samples.T) - truth.cov) / np.outer(scale, scale)).max() < 1.5 * tolerance


@pytest.fixture(scope="module")
def given_x(tmp_path_factory):
    out = tmp_path_factory.mktemp("given") / "run"
    more = ["steps=600", "callbacks.posterior.samples=1000"]
    return rectiflow.train(NORMAL, *SHORT, *more, "data.condition=[X]", out=out)


def test_a_linear_gaussian_posterior_matches_its_closed_form(given_x):
    assert given_x.columns == ["a", "b"]
    for x in (98.0, 103.0):
        truth = posterior([2], np.array([x]))
        check_moments(given_x.sample(5000, given={"x": x}).numpy(), truth, 0.1)
        points = truth.rvs(200, 0)
        error = given_x.log_prob(points, given={"x": x}).numpy() - truth.logpdf(points)
        assert abs(error).mean() < 0.1 and abs(error.mean()) < 0.03
    found = metrics(given_x.run)
    assert 0.88 <= found["coverage_90"] <= 0.92 and found["calibration_error"] < 0.05
    assert found["conditional_nll"] == pytest.approx(truth.entropy(), abs=0.1)
    exact = np.sqrt(np.diag(truth.cov) / np.diag(COVARIANCE)[:2] / np.pi).mean()
    assert found["crps"] == pytest.approx(exact, rel=0.06)
    assert "ranks" in results(given_x.run)["rounds"][0]["pictures"]


def test_many_observations_share_one_call(cli, given_x):
    table = given_x.sample_table(600, given=pd.DataFrame({"x": [96.0, 104], "other": "text"}))
    assert [*table] == ["a", "b", "x"] and table["x"].tolist() == [96] * 300 + [104] * 300
    assert_close(
        table.groupby("x")["a"].mean().to_numpy(), np.array([8.5, 11.5]), atol=0.25, rtol=0
    )
    Path("seen.csv").write_text("id;X\n1;96,0\n2;104,0\n")
    cli("sample", given_x.run, "given=seen.csv", "n=300", "out=drawn.csv")
    pd.testing.assert_frame_equal(pd.read_csv("drawn.csv"), table, atol=1e-4)
    few = NORMAL[:5]
    assert torch.equal(given_x.log_prob(few), given_x.log_prob(few[["a", "b"]], given=few[["x"]]))
    assert_close(
        given_x.transport(given_x.invert(few), given=few).numpy(),
        few.values[:, :2],
        atol=0.02,
        rtol=0,
    )
    given_x.save("saved")
    assert torch.equal(
        rectiflow.load("saved").sample(4, given={"x": 99}), given_x.sample(4, given={"x": 99})
    )
    assert "needs given=" in cli("sample", given_x.run, expect=2).err
    assert (
        "over or into" in cli("sample", given_x.run, "given=seen.csv", "out=seen.csv", expect=2).err
    )


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (None, "needs given="),
        ({"y": 1}, "this model takes x"),
        ({"x": [1, 2, 3]}, "cannot share evenly"),
        ({"x": None}, "lacks a value"),
        ({"x": "high"}, "not as in training"),
    ],
)
def test_a_wrong_given_is_refused(given_x, given, message):
    with pytest.raises(Refused, match=message):
        given_x.sample(10, given=given)


def test_guidance_narrows_and_ot_leaves_the_noise_unbiased(given_x, rng):
    plain, guided = (given_x.sample(2000, given={"x": 103}, guidance=w)[:, 0] for w in (1, 2))
    assert guided.mean() > plain.mean() + 0.2
    frame = pd.DataFrame({"kind": rng.choice(["low", "high"], 3000), "c": rng.normal(size=3000)})
    frame["y"] = rng.normal(size=3000) + 6 * (frame["kind"] == "high")
    for columns in ("[kind]", "[kind,c]"):
        flow = rectiflow.train(
            frame, *SHORT, "steps=200", "coupling=ot", f"data.condition={columns}"
        )
        y = flow.sample_table(2000, given=pd.DataFrame({"kind": ["high"], "c": 0.5}))["y"]
        assert abs(y.mean() - 6) < 0.2 and abs(y.std() - 1) < 0.15


@pytest.mark.parametrize("condition", ["[x]", "any"])
@pytest.mark.slow
def test_reflow_and_distillation_keep_the_condition(condition):
    later = [
        "reflow.rounds=2",
        "distill.k=1",
        "reflow.steps=200",
        "reflow.pairs=12000",
        "reflow.sampler.steps=8",
    ]
    flow = rectiflow.train(NORMAL, *SHORT, "steps=400", *later, f"data.condition={condition}")
    x = flow.sample_table(3000, given={"x": 102})[["a", "b"]].to_numpy()
    check_moments(x, posterior([2], np.array([102.0])), 0.2)


@pytest.mark.slow
def test_one_model_takes_any_subset_and_learns_from_rows_with_gaps(cli, rng):
    gappy = NORMAL.mask(rng.random(NORMAL.shape) < 0.1)
    flow = rectiflow.train(gappy, *SHORT, "steps=1200", "data.condition=any")
    for known in ([], [2], [0, 1]):
        values, rest = MEAN[known] + np.pi / 3, [j for j in range(3) if j not in known]
        given, truth = (
            dict(zip(NORMAL.columns[known], values, strict=True)),
            posterior(known, values),
        )
        x = flow.sample(3000, given=given).numpy()
        assert (x[:, known] == values).all()
        check_moments(x[:, rest], truth, 0.12)
        logs = flow.log_prob(x[:200], given=given, sampler=Midpoint(20)).numpy()
        assert abs(logs - truth.logpdf(x[:200, rest])).mean() < 0.15
    Path("gaps.csv").write_text("a,b,x\n9.25,,NA\n,,101.5\n")
    cli("sample", flow.run, "given=gaps.csv", "n=2", "out=filled.csv")
    filled = pd.read_csv("filled.csv")
    assert filled.notna().all().all() and filled["b"].nunique() == 4
    assert [*filled["a"][:2], *filled["x"][2:]] == [9.25, 9.25, 101.5, 101.5]


def test_any_subset_of_categories_and_numbers(rng):
    kind = rng.choice(["cat", "dog", "eel"], 3000)
    frame = pd.DataFrame({"kind": kind, "size": rng.normal(size=3000) + 8 * (kind == "dog")})
    frame["wet"] = kind == "eel"
    flow = rectiflow.train(
        frame.mask(rng.random(frame.shape) < 0.05), *SHORT, "steps=400", "data.condition=any"
    )
    large = flow.sample_table(300, given={"size": 8.123})
    assert (large["kind"] == "dog").mean() > 0.95 and (large["size"] == 8.123).all()
    eels = flow.sample_table(300, given={"kind": "eel"})
    assert eels.notna().all().all() and abs(eels["size"].mean()) < 0.4
    assert (eels["wet"].astype(str) == "True").mean() > 0.95


@pytest.mark.slow
def test_a_run_resumes_evaluates_and_fine_tunes(cli):
    NORMAL[:400].assign(kind=["p", "q"] * 200).to_csv("t.csv", index=False)
    data = [*TINY, *FEW, "steps=20", "data=table", "data.path=t.csv", "data.condition=[x,kind]"]
    cli("train", *data, "hydra.run.dir=run")
    cli("resume", "run", "steps=30")
    cli("evaluate", "run", "out=again")
    assert metrics("again")["crps"] == metrics("run")["crps"] and metrics("again")["nll"] > 0
    cli("train", *data, "init_from=run", "hydra.run.dir=tuned")
    cli("compare", "run", "tuned")
    assert "coverage_90" in {row["metric"] for row in rows("comparison.csv")}
    for wrong, message in [
        (["init_from=run", "data.condition=[x]", "data.columns=[a,b]"], "another data.condition"),
        (["data.condition=[a,b,x,kind]"], "none to model"),
        (["data.condition=[z]"], "no column 'z'"),
        (["data.label=kind"], "Choose one of"),
        (["coupling=semidiscrete"], "coupled within a batch"),
    ]:
        assert message in cli("train", *data, *wrong, expect=2).err


@pytest.mark.slow
@pytest.mark.parametrize("condition", ["[x]", "any"])
def test_two_processes_match_one(condition):
    settings = [*TINY, *FEW, "steps=30", "optimizer=adamw", f"data.condition={condition}"]
    one, two = (rectiflow.train(NORMAL, *settings, f"trainer.devices={n}").run for n in (1, 2))
    assert_close(weights(one), weights(two), atol=1e-4, rtol=0)


def test_the_datamodule_gives_its_columns_to_a_stock_trainer():
    NORMAL.to_csv("t.csv", index=False)
    data = TableFile("t.csv", condition=["x"])
    data.setup("fit")
    module = rectiflow.FlowMatching(MLP([2], width=32, **data.dataset.given.network_settings()))
    lightning.Trainer(max_steps=300, accelerator="cpu", logger=False).fit(module, data)
    assert abs(module.flow().sample(2000, given={"x": 104})[:, 0].mean() - 11.5) < 0.3


def test_the_scores_are_those_of_a_normal_forecast():
    draws, truth = torch.randn(4000, 9, 1).double(), torch.randn(4000, 1).double()
    assert forecasts.crps(draws, truth, torch.tensor([False])).mean() == pytest.approx(
        np.pi**-0.5, abs=0.02
    )
    for x, y, calibrated in [
        (draws, truth, True),
        (draws.round(), truth.round(), True),
        (draws / 2, truth, False),
    ]:
        places = forecasts.ranks(x, y, torch.Generator())[:, 0]
        assert (abs(forecasts.coverage(places, 0.9) - 0.9) < 0.015) == calibrated
        assert (forecasts.calibration_error(places) < 0.025) == calibrated


def levels(folder, values, size, mode="RGB", suffix=""):
    Path(folder).mkdir()
    for i, value in enumerate(values):
        Image.new("L", (size, size), int(value)).convert(mode).save(f"{folder}/{i}{suffix}.png")


IMAGES = [*TINY_IMAGES, "data=folder", "data.path=large", "data.size=8", "callbacks.fid.samples=0"]
IMAGES += [
    "steps=200",
    "batch_size=16",
    "network.channels=[16]",
    "sampler.steps=4",
    "hydra.run.dir=run",
]


def test_an_image_is_given_a_smaller_grey_one(cli, rng):
    values = rng.integers(30, 226, 200)
    levels("large", values, 8)
    levels("small", 255 - values, 2, "L", "_low")
    cli("train", *IMAGES, "data.condition=small", "data.flip=true")
    assert metrics("run")["rmse"] < 0.07 and not results("run")["rounds"][0]["pictures"]
    levels("asked", [55, 200], 2, "L")
    cli("sample", "run", "given=asked", "n=2", "out=made")
    found = [np.asarray(Image.open(file)).mean() for file in sorted(Path("made").iterdir())]
    assert found == pytest.approx([200, 200, 55, 55], abs=20)
    Path("small/7_low.png").unlink()
    assert "7.png" in cli("train", *IMAGES, "data.condition=small", "hydra.run.dir=b", expect=2).err


def test_inpainting_keeps_the_known_pixels_and_continues_them(cli, rng):
    levels("large", rng.integers(30, 226, 200), 8)
    cli("train", *IMAGES, "data.condition=mask", "callbacks.pictures.records=true")
    assert "answers" in results("run")["rounds"][0]["pictures"] and metrics("run")["spread"] > 0
    pixels = np.full((8, 8, 4), 201, np.uint8)
    pixels[..., 3], pixels[:4] = 255, 0
    Image.fromarray(pixels).save("half.png")
    cli("sample", "run", "given=half.png", "n=16", "out=x.npy")
    x = (np.load("x.npy") + 1) * 127.5
    assert (x[:, :, 4:].round() == 201).all() and abs(x[:, :, :4].mean() - 201) < 25
    assert rectiflow.load("run").sample(64).mean((1, 2, 3)).std() > 0.2


def test_a_box_prior_keeps_its_bounds_and_attention_reads_every_column(rng):
    theta = rng.uniform(0, 1, 3000)
    frame = pd.DataFrame(theta[:, None] + rng.normal(0, 0.2, (3000, 4)), columns=[*"abcd"])
    job = [*TINY, "data.condition=[a,b,c,d]", "steps=250", "batch_size=256", "network.attention=1"]
    flow = rectiflow.train(frame.assign(theta=theta), *job, "callbacks.posterior=null")
    middle, edge = (flow.sample(2000, given=x) for x in ([0.3, 0.7, 0.4, 0.6], [0.0] * 4))
    assert abs(middle.mean() - 0.5) < 0.03 and abs(middle.std() - 0.1) < 0.02
    assert edge.min() > 0 and abs(edge.mean() - 0.08) < 0.03  # Half of a normal.
    assert (edge == edge.min()).sum() == 1
