"""One process and several give the same run, however they are started."""

import os
import subprocess
import sys

import numpy as np
import pytest
from helpers import (
    OWN,
    TINY,
    TINY_IMAGES,
    free_port,
    image_folder,
    metrics,
    results,
    rows,
    start,
    weights,
)
from torch.testing import assert_close

SETTINGS = [
    *TINY,
    "coupling=ot",
    "batch_size=63",
    "optimizer.lr=5e-3",
    "reflow.rounds=2",
    "evaluation.during=1",
    "callbacks.loss.samples=5000",
]


@pytest.fixture(scope="module")
def single(cli, tmp_path_factory):
    folder = tmp_path_factory.mktemp("single") / "run"
    cli("train", *SETTINGS, f"hydra.run.dir={folder}")
    return folder


def assert_same_up_to_rounding(run, other):
    assert_close(weights(run, "round_2"), weights(other, "round_2"), atol=1e-4, rtol=0)
    ours, theirs = rows(f"{run}/metrics.csv"), rows(f"{other}/metrics.csv")
    assert [(r["step"], r["metric"]) for r in ours] == [(r["step"], r["metric"]) for r in theirs]
    assert [float(r["value"]) for r in ours] == pytest.approx(
        [float(r["value"]) for r in theirs], rel=1e-3
    )


def finish(processes, codes=(0, 0)):
    for process, code in zip(processes, codes, strict=True):
        output = process.communicate(timeout=240)[0]
        assert process.returncode == code, output


def test_two_processes_train_sample_and_evaluate_as_one(cli, single):
    cli("train", *SETTINGS, "trainer.devices=2", "trainer.accumulate=2", "hydra.run.dir=run")
    assert_same_up_to_rounding("run", single)
    for devices in (1, 2):
        cli("sample", "run", "n=4500", f"trainer.devices={devices}", f"out={devices}.npy")
    assert len(np.unique(np.load("2.npy"), axis=0)) == 4500
    np.testing.assert_allclose(np.load("1.npy"), np.load("2.npy"), atol=1e-5)


@pytest.mark.slow
def test_two_torchrun_nodes(single, tmp_path):
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nnodes=2",
        "--master-addr=127.0.0.1",
    ]
    torchrun.append(f"--master-port={free_port()}")
    finish(
        [
            subprocess.Popen(
                [*torchrun, f"--node-rank={node}", "-m", "rectiflow", "train", *SETTINGS],
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
            for node in (0, 1)
        ]
    )
    (folder,) = (tmp_path / "runs").iterdir()
    assert_same_up_to_rounding(folder, single)


@pytest.mark.slow
def test_two_tasks_with_sruns_variables_run_a_sweep_past_a_refused_job(single, tmp_path):
    common = {
        "SLURM_JOB_ID": "5",
        "SLURM_NTASKS": "2",
        "SLURM_NTASKS_PER_NODE": "1",
        "SLURM_LOCALID": "0",
    }
    common |= {
        "SLURM_STEP_NUM_TASKS": "2",
        "SLURM_STEP_NUM_NODES": "2",
        "SLURM_NODELIST": "127.0.0.1",
    }
    common |= {"MASTER_PORT": free_port()}
    finish(
        [
            start(
                "train",
                "-m",
                *SETTINGS,
                "data.std=-1,1.0",
                env=os.environ | common | {"SLURM_PROCID": i, "SLURM_NODEID": i},
            )
            for i in "01"
        ],
        codes=(1, 0),
    )
    (folder,) = (tmp_path / "runs").iterdir()
    assert_same_up_to_rounding(folder / "1", single)


@pytest.mark.slow
def test_a_run_stopped_on_two_processes_resumes_on_one(cli, single):
    stop = "+callbacks.trouble={_target_:trouble.Trouble,action:SIGTERM,rank:1}"
    cli("train", *SETTINGS, *OWN, stop, "trainer.devices=2", "hydra.run.dir=run", expect=143)
    cli("resume", "run", "trust=true", "trainer.devices=1")
    assert_same_up_to_rounding("run", single)


@pytest.mark.parametrize(
    ("action", "message"),
    [("raise", "Worker 1 failed: the cat"), ("SIGKILL", "Worker 1 was killed")],
)
@pytest.mark.slow
def test_the_job_ends_with_the_error_of_the_worker_that_died(cli, action, message):
    death = f"+callbacks.trouble={{_target_:trouble.Trouble,action:{action},rank:1}}"
    outcome = cli("train", *TINY, *OWN, death, "trainer.devices=2", "hydra.run.dir=run", expect=1)
    assert message in outcome.err and message in results("run")["error"]


@pytest.mark.slow
def test_meanflow_gradients_and_image_scores_agree_on_one_and_two_processes(cli):
    # With plain SGD, equal weights mean equal gradients.
    sgd = [
        "optimizer=adamw",
        "optimizer._target_=torch.optim.SGD",
        "~optimizer.betas",
        "optimizer.lr=0.5",
    ]
    settings = [
        *TINY_IMAGES,
        *image_folder("images"),
        *sgd,
        "objective=meanflow",
        "lr_schedule.warmup=0",
        "conditional=true",
    ]
    cli("train", *settings, "trainer.devices=2", "evaluation.batch_size=7", "hydra.run.dir=two")
    cli("train", *settings, "hydra.run.dir=one")
    assert_close(weights("two"), weights("one"), atol=1e-5, rtol=0)
    assert metrics("two") == pytest.approx(metrics("one"), rel=1e-3, abs=1e-6)


def test_parallel_jobs_never_share_a_gpu(tmp_path):
    from rectiflow.launch.processes import own_gpus

    visible = ["4", "5", "6", "7", "8"]
    with own_gpus(tmp_path, visible, 2) as first:
        with own_gpus(tmp_path, visible, 2) as second:
            assert (first, second) == ("4,5", "6,7")
        with own_gpus(tmp_path, visible, 2) as third:
            assert third == "6,7"


@pytest.mark.slow
def test_matching_on_two_processes_is_that_on_one(cli):
    job = [
        *TINY,
        "distill.k=2",
        "distill.objective=matching",
        "distill.steps=20",
        "conditional=true",
    ]
    for n in (1, 2):
        cli("train", *job, "optimizer=adamw", f"trainer.devices={n}", f"hydra.run.dir=on{n}")
    one, two = (weights(run, "distilled") for run in ("on1", "on2"))
    assert (one - two).abs().max() < 1e-2 * (one - weights("on1")).abs().max()
