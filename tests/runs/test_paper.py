"""Figures, tables and exports."""

import shutil
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from helpers import TINY, TINY_IMAGES, image_folder, metrics, rows
from torch.testing import assert_close

import rectiflow
from rectiflow.flows import Adams, Euler, Midpoint
from rectiflow.reports.comparison import find_runs, pool
from rectiflow.reports.comparison_charts import charts
from rectiflow.reports.names import Names


@pytest.fixture(scope="module")
def sweep(cli, tmp_path_factory):
    folder = tmp_path_factory.mktemp("paper") / "sweep"
    grid = ["time=uniform,logit_normal", "seed=0,1", "reflow.rounds=2", "trainer.log_every=20"]
    cli("train", "-m", *TINY, *grid, f"hydra.sweep.dir={folder}")
    return folder


def test_figures_are_a_column_wide_with_embedded_truetype(sweep):
    names = ["quality-against-nfe", "loss-against-steps", "loss-against-seconds"]
    files = [sweep / f"comparison-{name}-round-{k}.pdf" for name in names for k in (1, 2)]
    files += [sweep / f"0/report-{name}.pdf" for name in [*names, "straightness-by-round"]]
    for file in [*files, sweep / "comparison-straightness-by-round.pdf"]:
        content = file.read_bytes()
        assert b"/MediaBox [ 0 0 234 " in content
        assert b"/FontFile2" in content and b"/Type3" not in content


def test_a_curve_is_the_mean_and_interval_of_its_seeds_logs(sweep):
    found = charts(pool(find_runs([sweep])[0])[0], Names())
    curve = found["Loss against steps: round 2"].lines[1]
    logs = [rows(sweep / job / "metrics.csv") for job in "23"]
    a, b = (
        np.array(
            [float(r["value"]) for r in log if (r["round"], r["metric"]) == ("2", "train/loss")]
        )
        for log in logs
    )
    assert (curve.label, curve.x) == ("Logit-normal", [20, 40, 60, 80, 100])
    assert curve.y == pytest.approx((a + b) / 2)
    assert curve.interval == pytest.approx(12.706 * abs(a - b) / 2, rel=1e-4)


def test_compare_returns_a_dataframe_and_writes_nothing(sweep):
    table = rectiflow.compare(sweep).set_index(["time", "round", "metric"]).sort_index()
    scores = [metrics(sweep / job)["w2_1"] for job in "01"]
    assert table.loc[("uniform", "2", "w2_1"), "mean"] == pytest.approx(np.mean(scores))
    assert (table["seeds"] == 2).all() and not [*Path().iterdir()]


@pytest.mark.charts
def test_latex_tables_compile_with_the_users_names(cli, sweep):
    cli("compare", sweep, "out=.", "names.uniform=Ours & σ_100%", "metrics=w2_1,straightness")
    text = Path("comparison.tex").read_text()
    assert r"W$_2$, 1 step $\downarrow$" in text and r"Ours \& $\sigma$\_100\%" in text
    assert text.count(r"\toprule") == 2 and "Logit-normal" in text
    if not shutil.which("pdflatex"):
        pytest.skip("Compiling needs pdflatex.")
    figure = r"\includegraphics{comparison-straightness-by-round.pdf}"
    Path("paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs,graphicx}"
        rf"\begin{{document}}\input{{comparison}}{figure}\end{{document}}"
    )
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


@pytest.fixture(scope="module")
def tables(cli, tmp_path_factory):
    """A conditional run from a table to a table, in awkward units."""
    folder, rng = tmp_path_factory.mktemp("tables"), np.random.default_rng(0)
    for name, mean in [("secret_before", 1e6), ("secret_after", -40)]:
        frame = pd.DataFrame(mean + rng.normal(size=(600, 2)) * [3, 0.1], columns=["a", "b"])
        frame.assign(kind=rng.choice(["x", "y"], 600)).to_csv(folder / f"{name}.csv", index=False)
    source = ["source=table", f"source.path={folder}/secret_before.csv", "source.columns=[a,b]"]
    data = ["data=table", f"data.path={folder}/secret_after.csv", "data.label=kind"]
    cli("train", *TINY, *source, *data, "distill.k=2", f"hydra.run.dir={folder}/run")
    return folder


def run_graph(file, **inputs):
    if file.endswith(".pt2"):
        return torch.export.load(file).module()(*inputs.values())
    arrays = {name: value.numpy() for name, value in inputs.items()}
    return torch.from_numpy(onnxruntime.InferenceSession(file).run(["x1"], arrays)[0])


@pytest.mark.parametrize("file", ["flow.pt2", "flow.onnx"])
@pytest.mark.slow
def test_a_graph_equals_transport_at_any_batch_size(cli, tables, file):
    choice = ["round=1", "sampler.steps=2", "guidance=2"]
    assert (
        "x0 (n, 2) of float64 and label (n)"
        in cli("export", tables / "run", *choice, f"out={file}").out
    )
    flow = rectiflow.load(tables / "run", round=1)
    flow.guidance = 2
    for n in (1, 700):
        x0, label = (
            1e6 + torch.randn(n, 2).double() * torch.tensor([3, 0.1]),
            torch.randint(2, (n,)),
        )
        expected = flow.transport(x0, label, Midpoint(2))
        assert_close(run_graph(file, x0=x0, label=label), expected, atol=1e-4, rtol=0)
    content = Path(file).read_bytes()
    if file.endswith(".pt2"):
        content = b"".join(map(zipfile.ZipFile(file).read, zipfile.ZipFile(file).namelist()))
    assert b"secret" not in content and b".py" not in content


def test_an_exported_folder_loads_and_holds_no_record(cli, tables):
    cli("export", tables / "run", "out=model")
    files = sorted(Path("model").iterdir())
    assert [file.name for file in files] == ["README.md", "flow.json", "weights.safetensors"]
    assert not any(b"secret" in file.read_bytes() for file in files)
    assert "Distilled to 2 Euler" in files[0].read_text() and r"w2_2" in files[0].read_text()
    x0 = pd.read_csv(tables / "secret_before.csv")
    assert torch.equal(*(rectiflow.load(f).transport(x0) for f in ("model", tables / "run")))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["round=1", "sampler=dopri5", "out=a.onnx"], "fixed steps"),
        (["round=1", "sampler.steps=5000", "out=a.pt2"], "at most 1,000"),
        (["sampler=heun", "out=a.pt2"], "distilled to 2"),
        (["guidance=3", "out=a.pt2"], "take no other"),
        (["out=a.zip"], "out= is a folder"),
        ([], "Say where"),
    ],
)
def test_exports_that_cannot_be_made_are_refused(cli, tables, options, message):
    assert message in cli("export", tables / "run", *options, expect=2).err
    assert not [*Path().iterdir()]


@pytest.mark.slow
@pytest.mark.parametrize("sampler", [None, Adams(4)])
def test_the_default_2d_sampler_runs_in_onnxruntime(sweep, sampler):
    flow, x0 = rectiflow.load(sweep / "0", round=1), torch.randn(500, 2)
    flow.sampler = sampler or flow.sampler
    rectiflow.export(flow, "flow.onnx")
    assert_close(run_graph("flow.onnx", x0=x0), flow.transport(x0), atol=1e-4, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize("parts", [["network=unet"], ["network=dit", "objective=meanflow"]])
def test_image_networks_export(cli, parts):
    cli("train", *TINY_IMAGES, *image_folder("images"), *parts, "hydra.run.dir=run")
    x0 = torch.randn(5, 3, 8, 8)
    expected = rectiflow.load("run").transport(x0, sampler=Euler(2))
    for file in ("flow.pt2", "flow.onnx"):
        cli("export", "run", "sampler=euler", "sampler.steps=2", f"out={file}")
        assert_close(run_graph(file, x0=x0), expected, atol=1e-4, rtol=0)
