import resource
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import COMMAND, OWN, TINY, TINY_IMAGES, image_folder, metrics, results, rows, weights

from rectiflow.runs.folder import locked

SETTINGS = [*TINY, *OWN, "steps=200", "reflow.rounds=2", "evaluation.during=1"]


def trouble(action, step=50):
    return f"+callbacks.trouble={{_target_:trouble.Trouble,action:{action},step:{step}}}"


@pytest.fixture(scope="module")
def whole(cli, tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole") / "run"
    cli("train", *SETTINGS, f"hydra.run.dir={folder}")
    return folder


def assert_same(run, other):
    assert torch.equal(weights(run, "round_2"), weights(other, "round_2"))
    assert rows(f"{run}/metrics.csv") == rows(f"{other}/metrics.csv")
    assert metrics(run) == metrics(other) and results(run)["status"] == "finished"


@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT"])
def test_a_signal_saves_and_a_moved_run_continues_exactly(cli, whole, name):
    outcome = cli(
        "train", *SETTINGS, trouble(name), "hydra.run.dir=run", expect=128 + getattr(signal, name)
    )
    assert "rectiflow resume run" in outcome.err and results("run")["status"] == "stopped"
    assert torch.load("run/round_1/checkpoint.pt", weights_only=True)["global_step"] == 50
    shutil.move("run", "moved")
    cli("resume", "moved", "trust=true")
    assert_same("moved", whole)


def test_rows_after_the_checkpoint_are_not_doubled(cli, whole):
    with pytest.raises(RuntimeError, match="cable"):
        cli("train", *SETTINGS, trouble("raise", 150), "hydra.run.dir=run")
    assert "cable" in results("run")["error"] and rows("run/metrics.csv")
    with open("run/metrics.csv", "a") as file:
        file.write("15")
    cli("resume", "run", "trust=true")
    assert_same("run", whole)


def test_pair_generation_goes_on_from_its_last_safe_row(cli, whole):
    shutil.copytree(whole, "run")
    pairs = Path("run/round_2/pairs.npy").read_bytes()
    shutil.rmtree("run/round_2")
    Path("run/round_2").mkdir()
    Path("run/round_2/pairs.partial").write_bytes(pairs[:-5000] + b"torn")
    Path("run/round_2/pairs.json").write_text('{"rows": 2048, "seconds": 100}')
    from rectiflow.runs.folder import Run

    Run.open("run").record(rounds=results("run")["rounds"][:1], status="running")
    cli("resume", "run")
    assert Path("run/round_2/pairs.npy").read_bytes() == pairs
    assert results("run")["rounds"][1]["pair_seconds"] > 100
    assert_same("run", whole)


def test_rounds_can_be_added_and_nothing_done_can_be_rewritten(cli, whole):
    cli("train", *SETTINGS, "reflow.rounds=1", "reflow.steps=7", "hydra.run.dir=run")
    cli("resume", "run", "reflow.rounds=2", "reflow.steps=100")
    assert_same("run", whole)
    before = Path("run/config.yaml").read_text()
    for option in ("steps=150", "seed=1", "reflow.steps=5", "reflow.rounds=1", "path=bridge"):
        cli("resume", "run", option, expect=2)
    assert Path("run/config.yaml").read_text() == before


@pytest.mark.slow
def test_dropout_muon_and_callback_state_resume_exactly(cli):
    images = [
        *TINY_IMAGES,
        *image_folder("images", size=32),
        *OWN,
        "network.dropout=0.3",
        "steps=12",
    ]
    images += [
        "data.flip=true",
        "+callbacks.count={_target_:trouble.Counter}",
        "callbacks.fid.samples=0",
    ]
    cli("train", *images, "hydra.run.dir=whole")
    cli("train", *images, trouble("SIGTERM", 1), "hydra.run.dir=run", expect=143)
    cli("resume", "run", "trust=true")
    assert torch.equal(weights("run"), weights("whole"))
    assert [r["value"] for r in rows("run/metrics.csv") if r["metric"] == "train/steps"] == ["12"]


def test_changed_data_is_refused_and_moved_data_is_not(cli):
    np.save("x.npy", np.random.default_rng(0).normal(size=(200, 2)))
    cli("train", *TINY, "data=table", "data.path=x.npy", "hydra.run.dir=run")
    shutil.copy("x.npy", "y.npy")
    np.save("x.npy", np.load("x.npy") ** 2)
    assert (
        "not what this run was trained on" in cli("resume", "run", "reflow.rounds=2", expect=2).err
    )
    cli("resume", "run", "data.path=y.npy")
    assert len(results("run")["rounds"]) == 2


def test_a_live_run_cannot_be_written_to(cli, whole):
    with locked(whole):
        assert "Another process" in cli("resume", whole, "reflow.rounds=3", expect=2).err
    assert results(whole)["status"] == "finished"


def test_a_requeued_slurm_job_continues(cli, whole, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "77")
    monkeypatch.setenv("SLURM_NTASKS", "1")
    cli("train", *SETTINGS, trouble("SIGTERM"), expect=143)
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    cli("train", *SETTINGS, trouble("SIGTERM"))
    (folder,) = Path("runs").iterdir()
    assert_same(folder, whole)


@pytest.mark.slow
def test_a_save_that_runs_out_of_space_leaves_the_last_checkpoint_good(cli, whole):
    cli("train", *SETTINGS, trouble("SIGTERM"), "hydra.run.dir=run", expect=143)
    good = Path("run/round_1/checkpoint.pt").read_bytes()
    limit = (len(good) // 2,) * 2
    full = subprocess.run(
        [*COMMAND, "resume", "run", "trust=true"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limit),
        capture_output=True,
        text=True,
    )
    assert (
        full.returncode == 1 and "checkpoint.pt" in full.stderr and "Traceback" not in full.stderr
    )
    assert Path("run/round_1/checkpoint.pt").read_bytes() == good
    cli("resume", "run", "trust=true")
    assert_same("run", whole)


def test_a_stage_that_failed_can_be_set_right(cli):
    capped = ["reflow.sampler=dopri5", "reflow.sampler.max_nfe=3"]
    assert "stiff" in cli("train", *SETTINGS, *capped, "hydra.run.dir=run", expect=1).err
    cli("resume", "run", "reflow.sampler.max_nfe=2000", "reflow.lr_scale=1e30", expect=1)
    assert "delete run/round_2" in cli("resume", "run", "reflow.lr_scale=1", expect=2).err
    shutil.rmtree("run/round_2")
    cli("resume", "run", "reflow.lr_scale=1")
    assert results("run")["status"] == "finished"
