"""Every kind of column comes back as it went in, with default settings but for fewer steps."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import LIGHT, NO_PICTURES, TINY, metrics, rows
from scipy import stats
from torch.testing import assert_close

import rectiflow
from rectiflow.data.table import TableFile
from rectiflow.errors import Refused
from rectiflow.flows import Euler, Midpoint, Numbers
from rectiflow.metrics import tables

SHORT = [
    *LIGHT,
    *NO_PICTURES,
    "steps=300",
    "batch_size=256",
    "network.width=48",
    "evaluation.during=0",
]
RNG, N = np.random.default_rng(0), 3000
AWKWARD = pd.DataFrame(
    {
        "zeros": (RNG.random(N) > 0.7) * RNG.exponential(5, N),
        "heavy": np.exp(3 * RNG.normal(size=N)),
        "age": np.where(np.arange(N) < 10, 999_999, RNG.integers(24, 58, N)),
        "price": RNG.normal(20, 3, N).round(2),
        "share": RNG.beta(0.5, 0.5, N),
        "done": RNG.random(N) < 0.2,
        "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(RNG.integers(0, 900, N), "D"),
    }
)


def load(frame, **options):
    frame.to_csv("t.csv", index=False)
    return TableFile("t.csv", **options).load()


@pytest.fixture(scope="module")
def numeric(tmp_path_factory):
    return rectiflow.train(AWKWARD, *SHORT, out=tmp_path_factory.mktemp("numeric") / "run")


def test_bounds_point_masses_precision_and_types(numeric):
    x = numeric.sample_table(10_000)
    assert [t.kind for t in x.dtypes] == [t.kind for t in AWKWARD.dtypes]
    assert (x.min() >= AWKWARD.min()).all() and (x.max() <= AWKWARD.max()).all()
    assert (x["zeros"] == 0).mean() == pytest.approx((AWKWARD["zeros"] == 0).mean(), abs=0.025)
    assert {*x["age"]} == {*range(24, 58), 999_999} and (x["age"] > 57).mean() < 0.008
    assert (x["price"] == x["price"].round(2)).all() and (x["day"] == x["day"].dt.floor("D")).all()
    for name in ("heavy", "share", "price"):
        assert stats.ks_2samp(x[name], AWKWARD[name]).statistic < 0.03
    assert x["done"].mean() == pytest.approx(0.2, abs=0.02)


def test_such_rows_go_back_and_forth_and_export(numeric):
    x = numeric.data.values(AWKWARD[:40])
    assert_close(numeric.transport(numeric.invert(AWKWARD[:40])), x, rtol=0.02, atol=1e-3)
    assert numeric.log_prob(AWKWARD[:40]).isfinite().all()
    rectiflow.export(numeric, "flow.pt2")
    noise = torch.randn(50, 7)
    assert_close(
        torch.export.load("flow.pt2").module()(noise),
        numeric.transport(noise),
        rtol=1e-3,
        atol=1e-3,
    )


@pytest.mark.slow
def test_the_likelihood_and_the_velocity_are_in_the_users_units():
    truth = stats.lognorm(2, scale=50)
    flow = rectiflow.train(truth.rvs((6000, 1), random_state=0), *SHORT)
    fresh = truth.rvs((500, 1), random_state=1)
    assert flow.log_prob(fresh).mean() == pytest.approx(truth.logpdf(fresh).mean(), abs=0.05)
    noise = torch.linspace(-1.5, 1.5, 7).double()[:, None]
    assert_close(Midpoint(400)(flow.velocity, noise), flow.transport(noise), rtol=0.05, atol=0.1)


def test_the_codec_is_a_bijection_with_the_right_slope():
    x = torch.tensor(AWKWARD[["heavy", "share"]].to_numpy())
    (codec := Numbers()).fit(x)
    z = torch.linspace(-6, 6, 500).double()[:, None].expand(-1, 2)
    values, slopes = codec.stretch(z)
    assert_close(codec.encode(values), z, atol=1e-6, rtol=0)
    assert_close(codec.log_determinant(values), -slopes.log().sum(1), atol=1e-6, rtol=0)


@pytest.mark.parametrize("rank", [5, 500])
def test_a_wide_table_keeps_its_spectrum(rank):
    x = RNG.normal(size=(3000, rank)) @ (RNG.normal(size=(5, 500)) if rank == 5 else np.eye(500))
    samples = rectiflow.train(x, *SHORT, "steps=30").sample(1500)
    variances = torch.linalg.svdvals(samples - samples.mean(0)).square()
    assert samples.std() == pytest.approx(x.std(), rel=0.05)
    assert variances[:5].sum() / variances.sum() == pytest.approx(
        5 / rank, abs=0.01 if rank == 5 else 0.03
    )


def test_table_to_table_carries_inputs_beyond_the_training_range():
    before = RNG.uniform(1, 2, (2000, 2))
    flow = rectiflow.train(3 * before + 10, *SHORT, "coupling=paired", source=before)
    x = torch.tensor([[1.5, 2.5], [0.6, 1.2]])
    assert_close(flow.transport(x), 3 * x.double() + 10, atol=0.4, rtol=0)


@pytest.fixture(scope="module")
def mixed(cli, tmp_path_factory):
    folder, kind = tmp_path_factory.mktemp("mixed"), RNG.choice(["cat", "=dog", "eel"], N)
    gone = (kind == "eel") & (RNG.random(N) < 0.5)
    frame = pd.DataFrame(
        {
            "patient_id": RNG.integers(0, 500, N),
            "barcode": ["".join(RNG.choice([*"ACGT"], 16)) for _ in kind],
            "kind": kind,
            "sound": pd.Series(kind).map({"cat": "miaow", "=dog": "woof", "eel": "?"}),
            "legs": np.where(kind == "eel", 0, 4),
            "mass": np.where(gone, np.nan, RNG.normal(5, 1, N) + 9 * (kind == "=dog")),
            "length": np.where(gone, np.nan, RNG.normal(50, 5, N)),
            "zip": RNG.choice(["01067", "80331"], N),
        }
    )
    file = folder / "pets.csv"
    file.write_text("# Seen in 2026\n" + frame.to_csv(index=False, na_rep="NA"))
    more = ["callbacks.table.samples=1000", f"hydra.run.dir={folder}/run"]
    said = cli("train", "data=table", f"data.path={file}", *SHORT, *more).out
    assert "['patient_id', 'barcode']" in said and "number with gaps: 'mass', 'length'" in said
    return folder / "run"


def test_categories_and_gaps_keep_their_patterns(cli, mixed):
    cli("sample", mixed, "n=3000", "out=x.csv")
    x = pd.DataFrame(rows("x.csv"))
    assert [*x] == ["kind", "sound", "legs", "mass", "length", "zip"]
    assert {*x["zip"]} == {"01067", "80331"}
    possible = ["cat miaow 4", "'=dog woof 4", "eel ? 0"]
    assert (x["kind"] + " " + x["sound"] + " " + x["legs"]).isin(possible).mean() > 0.98
    assert ((x["mass"] == "NA") == (x["length"] == "NA")).all()
    assert (x["mass"] == "NA")[x["kind"] == "eel"].mean() == pytest.approx(0.5, abs=0.08)
    scores = metrics(mixed)
    assert scores["detector_auc"] < 0.62 and scores["invalid"] == 0 and "w2_many" not in scores
    assert (mixed / "round_1/columns.png").exists()


def test_a_mixed_flow_samples_in_few_steps_is_saved_and_says_what_it_cannot_do(cli, mixed):
    flow = rectiflow.load(mixed)
    assert flow.sample_table(500, sampler=Euler(2))["kind"].notna().all()
    flow.save("model")
    assert rectiflow.load("model").sample_table(50).equals(flow.sample_table(50))
    with pytest.raises(Refused, match="random jumps"):
        flow.log_prob(flow.sample(3))
    assert "random jumps" in cli("sample", mixed, "sampler=dopri5", expect=2).err
    data = ["data=table", f"data.path={mixed.parent}/pets.csv"]
    for setting, reason in [("reflow.rounds=2", "random jumps"), ("path=bridge", "flat space")]:
        assert reason in cli("train", *TINY, *data, setting, expect=2).err


def test_spellings_of_a_label_are_one_class_and_measurements_are_none(capsys):
    frame = pd.DataFrame({"a": RNG.normal(size=60), "ok": ["Yes", "yes", "Yes.", "Yes", "No"] * 12})
    assert load(frame, label="OK").classes == ["No", "Yes"]
    assert "'Yes.' is read as 'Yes'" in capsys.readouterr().out
    assert load(frame.assign(ok=["AA", "Aa", "aa"] * 20), label="ok").classes == ["AA", "Aa", "aa"]
    with pytest.raises(Refused, match="holds measurements"):
        load(frame, label="a")


def test_kinds_can_be_overridden():
    frame = pd.DataFrame({"id": np.arange(30) * 7 % 30, "zip": [1, 2, 3] * 10, "a": RNG.random(30)})
    schema = load(frame, kinds={"id": "integer", "ZIP": "category", "a": "ignore"}).schema
    assert [(c["name"], c["kind"]) for c in schema] == [("id", "integer"), ("zip", "category")]
    with pytest.raises(Refused, match="not a whole number"):
        load(frame, kinds={"a": "integer"})


@pytest.mark.parametrize("format", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%d %b %Y"])
def test_dates_are_read_as_people_write_them(format):
    days = AWKWARD[["day", "price"]][:60]
    expected = load(days).train.values
    assert torch.equal(
        load(days.assign(day=days["day"].dt.strftime(format))).train.values, expected
    )


def test_a_date_with_two_readings_is_refused():
    with pytest.raises(Refused, match="day or the month first"):
        load(pd.DataFrame({"day": ["01/02/2024", "03/04/2024"] * 5, "a": RNG.random(10)}))


@pytest.mark.slow
def test_places_and_angles_have_their_density_by_area_and_radian(cli):
    up = stats.vonmises_fisher([-1, 0, 0], 8)  # Across the date line.
    turn, xyz = stats.vonmises(4, np.pi), up.rvs(N, random_state=0)
    radians = [np.arcsin(xyz[:, 2]), np.arctan2(xyz[:, 1], xyz[:, 0]), turn.rvs(N, random_state=0)]
    frame = pd.DataFrame(np.degrees(radians).T, columns=["lat", "lon", "phi"])
    kinds = ["data.sphere=[lat,lon]", "data.angles=[phi]", "callbacks.table.samples=300"]
    flow = rectiflow.train(
        frame, *SHORT, *kinds, "distill.k=1", "distill.steps=200", "distill.pairs=3000"
    )
    exact = up.logpdf(xyz[:300]) + turn.logpdf(radians[2][:300])
    found = rectiflow.load(flow.run, round=1).log_prob(frame[:300])
    assert found.mean() == pytest.approx(exact.mean(), abs=0.2)
    x = flow.sample_table(1000)
    assert (x["lon"].abs() > 110).mean() > 0.9 and (x["phi"].abs() > 90).mean() > 0.9
    assert Path(flow.run, "round_1/map.png").exists()
    with pytest.raises(Refused, match="latitude in degrees"):
        load(frame, sphere=["lon", "lat"])


def test_the_scores_see_collapse_lost_links_impossible_rows_and_copies():
    def draw(n):
        a = RNG.exponential(size=n)
        return np.stack([a, a + RNG.exponential(size=n), a > 1], 1)

    real, fresh, discrete = draw(1500), draw(1500), np.array([False, False, True])
    loose = np.stack([RNG.permutation(column) for column in fresh.T], 1)
    ks = np.mean([stats.ks_2samp(a, b).statistic for a, b in zip(fresh.T, real.T, strict=True)])
    assert tables.shape_error(fresh, real, discrete) == pytest.approx(ks)
    assert tables.shape_error(fresh[:3].repeat(500, 0), real, discrete) > 0.15
    assert (
        tables.trend_error(fresh, real, discrete)
        < 0.05
        < 0.3
        < tables.trend_error(loose, real, discrete)
    )
    assert (
        tables.detector_auc(fresh, real, discrete)
        < 0.55
        < 0.8
        < tables.detector_auc(loose, real, discrete)
    )
    assert tables.invalid_share(real - [1, 0, 0], real, discrete) == pytest.approx(
        1 - np.exp(-1), abs=0.04
    )
    assert tables.nearest_rows(real + 1e-5 * ~discrete, real, discrete)[1] > 0.99
    assert tables.nearest_rows(fresh, real, discrete)[1] < 0.2
