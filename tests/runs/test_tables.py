from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import TINY, TINY_IMAGES, metrics, rows

import rectiflow
from rectiflow.data.reading import Options, read_table
from rectiflow.errors import Refused
from rectiflow.launch.job import chosen_metric
from rectiflow.runs.folder import Run

VALUES = np.random.default_rng(0).normal([5, -2000, 0], [1, 300, 1e-3], (40, 3)).round(7)
FRAME = pd.DataFrame(VALUES, columns=["mass", "größe (m)", "c"])
CLEAN = FRAME.to_csv(index=False)


def read(text, name="x.csv", **options):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_table(Path(name), Options(**options))


def decoded(table):
    return table.points.values.numpy()


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        FRAME.to_csv(index=False, sep=";", decimal=","),
        FRAME.to_csv(index=False, decimal=","),
        FRAME.to_csv(index=False, sep="\t"),
        FRAME.to_csv(index=False, quoting=1),
        FRAME.to_csv(),
        FRAME.to_csv(index_label=False),
        FRAME.to_csv(index_label="id"),
        FRAME.sample(frac=1, random_state=0)
        .reset_index(drop=True)
        .pipe(lambda f: FRAME.set_axis(f.index[::-1]))
        .to_csv(),
        "Measurements of 2026\n\n" + CLEAN,
        "Measurements,,\n,,\n" + CLEAN,
        "Exported,2026\n" + CLEAN,
        "sep=;\n" + FRAME.to_csv(index=False, sep=";"),
        "\n\n" + CLEAN.replace("\n", "\n\n", 5) + ",,\n,,\n  \n",
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace(",", " , "),
    ],
    ids=range(18),
)
def test_files_as_people_save_them_read_like_the_clean_one(text):
    table = read(text)
    assert table.columns == [*FRAME]
    assert torch.equal(table.points.values, read(CLEAN).points.values)
    assert (abs(decoded(table) - VALUES) < 1e-6 * VALUES.std(0)).all()


def test_other_formats_and_files_without_names_read_the_same():
    FRAME.to_csv("bare.csv", index=False, header=False)
    pd.DataFrame(VALUES).to_csv("numbered.csv", index=False)
    FRAME.set_axis(FRAME.index * 3 % 7).to_parquet("x.parquet")
    np.savetxt("x.txt", VALUES)
    np.save("x.npy", np.asfortranarray(VALUES))
    np.savez("x.npz", VALUES)
    np.savez("columns.npz", **FRAME)
    for file in Path().iterdir():
        assert (abs(decoded(read_table(file, Options())) - VALUES) < 1e-6 * VALUES.std(0)).all(), (
            file
        )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2\n3\n5,6\n", "Row 3, column 'b'"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "Row 3 .* more than 2"),
        ("a,b\n1,2\n3,inf\n", "Row 3, column 'b' .* not a finite"),
        ("a;b\n1,5;2\n2,5;3\noops;4\n", "Row 4, column 'a' .* 'oops'"),
        ('a,b\n"1,234",2\n987,3\n', "thousands"),
        ("a\n1,5\n2,25\n3,75\n", "two columns, or one"),
        ("a,a\n1,2\n", "two columns named"),
        ("a,b,c\nkg,m,s\n1,2,3\n", "more than one line"),
        ("x,2.5,3\n1,2,3\n4,5,6\n", "names or data"),
        ("0,1.5\n1,2.5\n2,0.5\n3,0.1\n", "counts the rows"),
        ("1.5,2\n1,2,3\n4,5,6\n", "Line 1"),
        ("a,b\nx,1\nx,2\nTotal,3\n", "Row 4 .* sums up"),
        ("a,b\n1.5 kg,1\n2.5 kg,2\n3 kg,2\n", "has a unit"),
        ("", "no rows"),
        ("a,b\n", "no rows"),
        (CLEAN.encode("utf-16"), "UTF-8"),
    ],
)
def test_what_cannot_be_read_is_named(text, message):
    with pytest.raises(Refused, match=message):
        read(text)


@pytest.mark.parametrize(
    ("text", "gaps"),
    [
        ("a,b\n1,2\n\n3,\n", [[0, 0], [0, 1]]),
        ("a,b\n1,2\nNA,NA\n", [[0, 0], [1, 1]]),
        ("a\nNA\n4.5\n5.5\n", [[1], [0], [0]]),
        ('a\n1.5\n""\n4.5\n', [[0], [1], [0]]),
    ],
)
def test_gaps_stay_in_their_rows(text, gaps):
    assert np.isnan(decoded(read(text))).tolist() == gaps


def test_a_table_past_the_limit_is_refused_from_its_size():
    with open("huge.csv", "wb") as file:
        file.write(b"1,2\n3,4\n" * 1000)
        file.truncate(10**10)  # Sparse, so it takes no space.
    with pytest.raises(Refused, match="limits"):
        read_table(Path("huge.csv"), Options())


def test_a_large_offset_keeps_its_digits():
    values = 1.7e9 + np.arange(10)[:, None] * [0.001, 0.003]
    table = read(pd.DataFrame(values, columns=["a", "b"]).to_csv(index=False))
    assert abs(decoded(table) - values).max() < 1e-6


def test_samples_come_back_in_the_users_units_names_and_classes(cli):
    rng = np.random.default_rng(0)
    kind = rng.choice(["=cat", "07"], 3000)
    z = rng.multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], 3000) + 3 * (kind == "07")[:, None]
    frame = pd.DataFrame(
        {
            "big": 1e3 * z[:, 0] + 5e4,
            "same": 0.1,
            "small": 1e-3 * z[:, 1],
            "note": "x",
            "kind": kind,
        }
    )
    frame.to_csv("my data (2).csv", index=False)
    table = [
        "data=table",
        "data.path=my data (2).csv",
        "data.columns=[big,same,small]",
        "data.label=kind",
    ]
    cli("train", *TINY, *table, "steps=600", "hydra.run.dir=run")
    cli("sample", "run", "n=4000", "label=07")
    samples, real = pd.read_csv("run/samples.csv", dtype={"kind": str}), frame[kind == "07"]
    assert [*samples] == ["big", "same", "small", "kind"]
    assert set(samples["same"]) == {0.1} and set(samples["kind"]) == {"07"}
    for name in ("big", "small"):
        assert abs(samples[name].mean() - real[name].mean()) < 0.1 * real[name].std()
        assert samples[name].std() == pytest.approx(real[name].std(), rel=0.1)
    assert samples["big"].corr(samples["small"]) == pytest.approx(0.8, abs=0.05)
    cli("sample", "run", "n=3", "label==cat", "out=cats.csv")
    assert rows("cats.csv")[0]["kind"] == "'=cat"
    assert "write over" in cli("sample", "run", "out=my data (2).csv", expect=2).err

    cli("evaluate", "run", "likelihood.samples=300", "out=again")
    entropy = np.log(2 * np.pi * np.e * 0.6)  # The two scales cancel.
    assert metrics("again")["nll"] == pytest.approx(entropy, abs=0.2)


@pytest.mark.parametrize(("coupling", "sign"), [("paired", -1), ("ot", 1)])
def test_data_to_data_carries_rows_both_ways(cli, coupling, sign):
    before = np.random.default_rng(0).normal(10, 2, (1000, 2))

    def after(x, sign):  # A quarter turn for paired rows. OT finds the plain stretch instead.
        return 100 + 30 * ((x - 10) if sign > 0 else (x - 10)[:, ::-1] * [1, -1])

    pd.DataFrame(before, columns=["a", "b"]).to_csv("before.csv", index=False)
    pd.DataFrame(after(before, -1), columns=["u", "v"]).to_csv("after.csv", index=False)
    tables = ["data=table", "data.path=after.csv", "source=table", "source.path=before.csv"]
    work = ["steps=400", "batch_size=256"]
    cli("train", *TINY, *tables, f"coupling={coupling}", *work, "hydra.run.dir=run")
    pd.DataFrame({"b": before[:50, 1], "extra": "x", "a": before[:50, 0]}).to_csv(
        "new.csv", index=False
    )
    cli("sample", "run", "input=new.csv", "out=there.csv")
    cli("sample", "run", "input=there.csv", "backwards=true", "out=back.csv")
    assert (
        np.median(abs(pd.read_csv("there.csv")[["u", "v"]].values - after(before[:50], sign))) < 6
    )
    assert abs(pd.read_csv("back.csv")[["a", "b"]].values - before[:50]).max() < 0.01
    Path("before.csv").unlink()
    assert rectiflow.load("run").sample(100).mean().item() == pytest.approx(100, abs=15)


def test_arrays_of_images_read_alike_in_every_layout_and_range(cli):
    pixels = np.random.default_rng(0).integers(0, 256, (30, 8, 8, 3), dtype=np.uint8)
    expected = torch.tensor(pixels).permute(0, 3, 1, 2) / 127.5 - 1
    for array in (
        pixels,
        pixels.transpose(0, 3, 1, 2),
        pixels / 255,
        pixels / 127.5 - 1,
        pixels * 1.0,
    ):
        np.save("x.npy", array)
        torch.testing.assert_close(
            read_table(Path("x.npy"), Options()).points.take(torch.arange(30)), expected
        )
    np.savez("x.npz", images=pixels, y=np.arange(30) % 2)
    cli(
        "train",
        *TINY_IMAGES,
        "data=table",
        "data.path=x.npz",
        "data.label=y",
        "network=unet",
        "hydra.run.dir=run",
    )
    assert rectiflow.load("run").sample(2, label=1).shape == (2, 3, 8, 8)


def test_columns_are_never_matched_against_their_names(cli):
    FRAME.set_axis(["x1", "x2", "x3"], axis=1).to_csv("a.csv", index=False)
    pd.read_csv("a.csv").iloc[:, ::-1].to_csv("b.csv", index=False, sep=";")
    tables = ["data=table", "data.path=a.csv", "source=table"]
    assert "another order" in cli("train", *TINY, *tables, "source.path=b.csv", expect=2).err
    cli("train", *TINY, *tables, "source.path=a.csv", "hydra.run.dir=run")
    cli("sample", "run", "input=a.csv", "out=a.npy")
    cli("sample", "run", "input=b.csv", "data.separator=semicolon", "out=b.npy")
    np.testing.assert_allclose(np.load("a.npy"), np.load("b.npy"), rtol=1e-5)


def test_a_finite_source_repeats_no_point_until_all_are_used(cli):
    np.save("x.npy", np.random.default_rng(0).normal(size=(50_000, 2)))
    cli("train", *TINY, "source=table", "source.path=x.npy", "hydra.run.dir=run")
    assert len(rectiflow.load("run").sample(5000).unique(dim=0)) == 5000


def test_a_label_column_named_by_a_number_is_written_under_that_name(cli):
    pd.DataFrame({"a": np.arange(40.0), "0": ["x", "y"] * 20}).to_csv("t.csv", index=False)
    table = ["data=table", "data.path=t.csv", "data.header=true", "data.label=0"]
    cli("train", *TINY, *table, "steps=2", "hydra.run.dir=run")
    cli("sample", "run", "n=2", "label=y")
    assert rows("run/samples.csv")[0]["0"] == "y"


def test_a_sweeper_gets_the_tables_own_score():
    job = [*TINY, "callbacks.table.samples=256", "steps=5"]
    run = rectiflow.train(torch.randn(300, 2), *job).run
    assert "w2_many" in metrics(run)
    assert chosen_metric(Run.open(run)) == metrics(run)["detector_auc"]


def test_a_flow_from_a_table_is_scored_on_distinct_source_points():
    job = [*TINY, "callbacks.table.samples=2000", "coupling=ot", "batch_size=64"]
    run = rectiflow.train(torch.randn(2000, 2) + 2, *job, source=torch.randn(2000, 2)).run
    assert metrics(run)["detector_auc"] < 0.62
