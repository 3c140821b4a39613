"""Against a real SLURM controller and node on this machine."""

import os
import shlex
import shutil
import subprocess
import time
from pathlib import Path

import pytest
import torch
from cluster import ask, cluster
from helpers import COMMAND, OWN, TINY, offline_runs, records, results, start, wait_for, weights
from torch.testing import assert_close

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("slurmctld"), reason="SLURM is not installed."),
]
TRAIN = [*COMMAND, "train", *TINY, *OWN]


def lasting(seconds):
    """Sleeping, so that the length does not depend on the machine."""
    return f"+callbacks.slow={{_target_:trouble.Slow,seconds:{seconds / 100}}}"


@pytest.fixture(scope="module", autouse=True)
def slurm(tmp_path_factory):
    with cluster(tmp_path_factory.mktemp("slurm")):
        yield


def succeed(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=200, **options)
    assert done.returncode == 0, done.stdout + done.stderr


def submit(script, *options):
    return ask("sbatch", "--parsable", "--open-mode=append", *options, f"--wrap={script}")


def until_gone(job):
    deadline = time.time() + 400
    while ask("squeue", "-h", "-j", job):
        assert time.time() < deadline
        time.sleep(1)


def test_a_sweep_outlasts_its_time_limit_unattended(cli):
    grid = ["-m", "path=interpolant,bridge", "seed=0,1", "trainer.devices=2", *TINY, *OWN]
    queue = ["timeout_min=1", "signal_delay_s=20", "array_parallelism=2", "cpus_per_task=2"]
    queue = ["hydra/launcher=slurm", *(f"hydra.launcher.{setting}" for setting in queue)]
    # Each job's first attempt stalls halfway, for as long as SLURM lets it.
    wait = "+callbacks.wait={_target_:trouble.Trouble,action:wait,marker:'job${hydra:job.num}'}"
    sweep = start("train", *grid, *queue, wait, "logger=wandb", "hydra.sweep.dir=queued")
    output = sweep.communicate(timeout=1000)[0]
    assert sweep.returncode == 0 and "Comparison" in output, output
    cli("train", *grid, "hydra.sweep.dir=direct")
    ids = set()
    for job in "0123":
        assert torch.equal(weights(f"queued/{job}"), weights(f"direct/{job}"))
        attempts = offline_runs(f"queued/{job}")
        (own,) = {records(log, "run")[0]["run_id"] for log in attempts if log}
        assert len(attempts) > 1
        ids.add(own)
    assert len(ids) == 4


def test_a_batch_job_continues_after_its_limit_and_after_preemption(cli):
    job = submit(shlex.join([*TRAIN, lasting(50), "logger=wandb"]), "--time=1")
    wait_for(lambda: [*Path().glob("runs/*/round_1/checkpoint.pt")])
    wait_for(lambda: len([*Path().glob("runs/*/wandb/offline-run-*")]) == 2)
    time.sleep(3)
    ask("scontrol", "requeue", job)
    until_gone(job)
    (folder,) = Path("runs").iterdir()
    assert results(folder)["status"] == "finished", Path(f"slurm-{job}.out").read_text()
    cli("train", *TINY, "hydra.run.dir=direct")
    assert torch.equal(weights(folder), weights("direct"))


def test_a_cancelled_job_saves_though_wandb_dies_with_it_and_stays_cancelled():
    settings = [lasting(60), "logger=wandb", "trainer.log_every=1", "hydra.run.dir=run"]
    job = submit(shlex.join(["srun", *TRAIN, *settings]), "--time=5")
    wait_for(
        lambda: Path("run/metrics.csv").exists() and "loss" in Path("run/metrics.csv").read_text()
    )
    ask("scancel", job)
    until_gone(job)
    assert Path("run/round_1/checkpoint.pt").exists() and results("run")["status"] == "stopped"
    assert "Restarts=0" in ask("scontrol", "show", "job", job)


def test_two_tasks_make_one_run_or_with_their_own_seeds_one_each(cli):
    succeed("srun", "-n2", "--gpus-per-task=1", *TRAIN, "hydra.run.dir=both")
    succeed("srun", "-n2", "bash", "-c", f"{shlex.join(TRAIN)} seed=$SLURM_PROCID; true")
    apart = {results(run)["overrides"][-1]: weights(run) for run in Path("runs").iterdir()}
    assert sorted(apart) == ["seed=0", "seed=1"]
    assert_close(weights("both"), apart["seed=0"], atol=1e-4, rtol=0)
    assert (apart["seed=0"] - apart["seed=1"]).abs().max() > 0.1


def test_a_shell_in_an_allocation_of_several_tasks_runs_alone():
    command = shlex.join([*TRAIN, "hydra.run.dir=run"])
    ours, theirs = os.openpty()
    shell = f'[ "$SLURM_PROCID" != 0 ] || {command} > log 2>&1; true'
    srun = ["srun", "-n2", "--job-name=work", "--pty", "bash", "-c", shell]
    subprocess.run(srun, stdin=theirs, stdout=theirs, timeout=120, check=True)
    os.close(ours), os.close(theirs)
    assert results("run")["status"] == "finished"


def test_a_sweep_asks_for_the_gpus_of_its_largest_job_and_its_submitter_stops_plainly():
    queue = ["hydra/launcher=slurm", "+hydra.launcher.additional_parameters.hold=true"]
    sweep = start("train", "-m", "trainer.devices=1,4", *queue)
    wait_for(lambda: ask("squeue", "-h", "-t", "PENDING"))
    assert "gpu:4" in ask("squeue", "-h", "-t", "PENDING", "-O", "tres-per-node")
    time.sleep(1)
    sweep.terminate()
    assert "see squeue" in sweep.communicate(timeout=30)[0] and sweep.returncode == 143
    ask("scancel", "--state=PENDING")
