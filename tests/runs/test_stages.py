"""Fine-tuning, training for longer, and which weights a stage keeps."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import LIGHT, NO_PICTURES, TINY, results, rows, weights
from PIL import Image

import rectiflow


@pytest.mark.slow
def test_fine_tuning_starts_from_the_runs_weights_in_its_units(cli):
    rng = np.random.default_rng(0)
    for name, shift in [("a", 100), ("b", 103)]:
        np.save(f"{name}.npy", rng.normal(shift, 2, (3000, 2)))
    cli("train", *TINY, "data=table", "data.path=a.npy", "network.depth=2", "hydra.run.dir=a")
    tune = ["train", *TINY, "data=table", "data.path=b.npy", "init_from=a"]
    cli(*tune, "steps=1", "optimizer.lr=1e-12", "hydra.run.dir=still")
    before, still = (rectiflow.load(run).sample(2000) for run in ("a", "still"))
    torch.testing.assert_close(still, before)
    assert "differs" in cli(*tune, "network.depth=3", expect=2).err
    cli(*tune, "steps=200", "hydra.run.dir=b")
    shutil.rmtree("a")
    assert abs(rectiflow.load("b").sample(2000).mean() - 103) < 0.3


def test_a_finished_run_trains_for_longer_and_keeps_what_it_was(cli):
    cli("train", *TINY, "reflow.rounds=2", "hydra.run.dir=run")
    before, samples = results("run")["rounds"], rectiflow.load("run").sample(10)
    assert "made again: round 2" in cli("resume", "run", "steps=200").out
    assert results("run/earlier/1")["rounds"] == before
    assert torch.equal(rectiflow.load("run/earlier/1").sample(10), samples)
    after = results("run")["rounds"]
    assert [entry["steps"] for entry in after] == [200, 100]
    assert after[0]["metrics"]["field_error"] < before[0]["metrics"]["field_error"]
    assert not torch.equal(weights("run", "round_2"), weights("run/earlier/1", "round_2"))
    steps = [int(row["step"]) for row in rows("run/metrics.csv")]
    assert steps == sorted(steps) and steps[-1] == 300


def near_copies(samples, train):
    """The share that is three times closer to one training point than to any other."""
    nearest = torch.cdist(samples.flatten(1), train.flatten(1)).topk(2, largest=False).values
    return float((nearest[:, 0] < nearest[:, 1] / 3).float().mean())


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_a_small_table_is_not_memorised(capsys, seed):
    generator = torch.Generator().manual_seed(seed)
    x, fresh = (torch.randn(n, 8, generator=generator).double() for n in (120, 500))
    flow = rectiflow.train(x, *LIGHT, *NO_PICTURES, f"seed={seed}")
    assert "where held-out loss was lowest" in capsys.readouterr().out
    copies, nll = near_copies(flow.sample(2000), x), -float(flow.log_prob(fresh).mean())
    print(f"near copies {copies:.1%}, NLL {nll:.2f}")
    assert copies < 0.05 and nll < 1.1 * 11.35


@pytest.mark.slow
def test_forty_images_are_not_memorised(real_data):
    from torchvision.datasets import MNIST

    digits = MNIST(real_data).data[:40]
    Path("few").mkdir()
    for i, digit in enumerate(digits):
        Image.fromarray(digit.numpy()).save(f"few/{i}.png")
    flow = rectiflow.train("few", "data.size=28", "data.channels=1", "callbacks.fid=null")
    copies = near_copies(flow.sample(256), digits / 127.5 - 1)
    print(f"near copies {copies:.1%}")
    assert copies < 0.05
