import contextlib
import io
import os
import sys
import tarfile
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import pytest
import torch

from rectiflow.cli.main import main
from rectiflow.training.stopping import STOP

SHARED = Path(os.environ.get("RECTIFLOW_TEST_DATA", Path(__file__).parents[2] / "shared/data"))
# Hugging Face's HTTP client overflows on a timeout of over 24 days.
if int(os.environ.get("HF_HUB_ETAG_TIMEOUT", 0)) > 86_400:
    os.environ["HF_HUB_ETAG_TIMEOUT"] = "86400"


class Outcome(NamedTuple):
    code: int
    out: str
    err: str


def run_cli(*arguments, expect=0):
    """Run the command line in this process, which saves importing torch each time."""
    out, err, code = io.StringIO(), io.StringIO(), 0
    with (
        mock.patch.object(sys, "argv", ["rectiflow", *map(str, arguments)]),
        mock.patch.object(sys, "path", [*sys.path]),
        mock.patch.dict(os.environ),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        contextlib.chdir("."),
    ):
        try:
            main()
        except SystemExit as error:
            code = error.code
        finally:
            STOP.signal = 0
    assert code == expect, out.getvalue() + err.getvalue()
    return Outcome(code, out.getvalue(), err.getvalue())


@pytest.fixture(scope="session")
def cli():
    return run_cli


@pytest.fixture(scope="session", autouse=True)
def isolated(tmp_path_factory):
    """Keep caches and logs out of the user's home. Hugging Face's downloads stay shared."""
    hub = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "huggingface"
    home = tmp_path_factory.mktemp("home")
    settings = {
        "HF_HOME": os.environ.get("HF_HOME", str(hub)),
        "XDG_CACHE_HOME": str(home),
        "WANDB_MODE": "offline",
        "WANDB_ERROR_REPORTING": "false",
        **dict.fromkeys(["WANDB_DATA_DIR", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR"], str(home)),
    }
    with mock.patch.dict(os.environ, settings):
        os.environ.pop("RECTIFLOW_DATA", None)
        yield


@pytest.fixture(autouse=True)
def charts_are_drawn_but_not_rendered(request, monkeypatch):
    """Rendering takes longer than a tiny run's training. Shared and slow runs still do it."""

    def draw(charts, page):
        return {title: ("chart.pdf", b"") for title, chart in charts.items() if chart.draw()}

    if not any(map(request.node.get_closest_marker, ("slow", "charts"))):
        monkeypatch.setattr("rectiflow.reports.report.publish", draw)


@pytest.fixture(autouse=True)
def seeded_and_in_a_scratch_folder(tmp_path, monkeypatch):
    torch.manual_seed(0)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def real_data(tmp_path_factory):
    """MNIST and the JPEG copy of CIFAR-10, unpacked."""
    if not SHARED.is_dir():
        pytest.skip("Set RECTIFLOW_TEST_DATA to the folder of the data archives.")
    root = tmp_path_factory.mktemp("data")
    for name in ("mnist", "cifar10-jpeg"):
        with tarfile.open(SHARED / f"{name}.tar.xz") as archive:
            archive.extractall(root, filter="data")
    return root
