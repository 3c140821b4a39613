import multiprocessing
import random
import signal
import sys
import time
from pathlib import Path

import pytest
import torch
from helpers import TINY, results, rows, start, wait_for, weights

pytestmark = pytest.mark.slow

SETTINGS = [
    *TINY,
    "steps=400",
    "reflow.steps=400",
    "reflow.pairs=150000",
    "reflow.rounds=2",
    "evaluation.during=2",
]
SETTINGS += ["trainer.checkpoint_seconds=0.08", "trainer.log_every=50", "callbacks.w2.samples=600"]
# The file whose arrival opens each phase.
PHASES = {
    "training 1": "data.json",
    "evaluation 1": "round_1/weights.safetensors",
    "pairs": "round_2/pairs.partial",
    "training 2": "round_2/pairs.npy",
    "evaluation 2": "round_2/weights.safetensors",
}


def train(folder, threads):
    from rectiflow.cli.main import main

    torch.set_num_threads(threads)
    sys.argv = ["rectiflow", "train", *SETTINGS, f"hydra.run.dir={folder}"]
    main()


def test_sigkill_at_twenty_random_moments_changes_nothing(cli, tmp_path):
    context = multiprocessing.get_context(
        "forkserver"
    )  # Each trial then starts with torch imported.
    context.set_forkserver_preload(
        ["rectiflow.training.rounds", "rectiflow.cli.train", "torch._dynamo"]
    )

    def begin(name):
        process = context.Process(
            target=train, args=(tmp_path / name, torch.get_num_threads()), name="MainProcess"
        )
        process.start()
        return process

    def reached(name, file):
        wait_for((tmp_path / name / file).exists)
        return time.time()

    process = begin("whole")
    times = [reached("whole", file) for file in [*PHASES.values(), "report.html"]]
    process.join()
    chance, hit = random.Random(0), set()
    for trial in range(20):
        phase, name = trial % 5, f"run{trial}"
        process = begin(name)
        reached(name, [*PHASES.values()][phase])
        time.sleep(chance.uniform(0, 0.9) * (times[phase + 1] - times[phase]))
        process.kill()
        process.join()
        if results(name)["status"] != "finished":
            hit.add([p for p, file in PHASES.items() if Path(name, file).exists()][-1])
        cli("resume", name)
        for stage in ("round_1", "round_2"):
            assert torch.equal(weights(name, stage), weights("whole", stage))
        assert rows(f"{name}/metrics.csv") == rows("whole/metrics.csv")
    assert hit == set(PHASES)


def test_sigterm_under_ddp_saves_twenty_times_in_twenty():
    chance, step, log = random.Random(0), 0, Path("run/metrics.csv")
    command = ["train", *TINY, "steps=10000000", "trainer.devices=2", "hydra.run.dir=run"]
    for _ in range(20):
        process = start(*command)
        wait_for(
            lambda step=step: log.exists() and f"\n{step // 100 * 100 + 100}," in log.read_text()
        )
        time.sleep(chance.uniform(0, 0.3))
        process.send_signal(signal.SIGTERM)
        output = process.communicate(timeout=60)[0]
        assert process.returncode == 143, output
        before, step = (
            step,
            torch.load("run/round_1/checkpoint.pt", weights_only=True)["global_step"],
        )
        assert step > before and step >= int(rows(log)[-1]["step"])
        command = ["resume", "run"]


def test_workers_die_with_their_parent():
    import psutil

    process = start("train", *TINY, "steps=10000000", "trainer.devices=2", "hydra.run.dir=run")
    wait_for(Path("run/metrics.csv").exists)
    workers = psutil.Process(process.pid).children()
    process.kill()
    process.communicate(timeout=30)  # This returns only when the workers have closed the pipe too.
    assert len(workers) == 2
