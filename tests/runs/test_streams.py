"""A torch Dataset trains, resumes and shards without being held in memory."""

import multiprocessing
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import OWN, ROOT, TINY, weights
from torch.testing import assert_close
from torch.utils.data import DataLoader, Dataset, SubsetRandomSampler

import rectiflow
from rectiflow.data.streamed import Streamed
from rectiflow.data.streams import strides_of
from rectiflow.errors import Refused

BASE = [*TINY, *OWN, "data=dataset", "batch_size=64", "posterior_targets=false"]
SEEN = "+callbacks.seen._target_=big.Seen"
STOP = "+callbacks.trouble={_target_:trouble.Trouble,action:SIGTERM,step:70}"


@pytest.fixture
def big(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tests/own")
    return pytest.importorskip("big")


def seen(rank):
    return [*map(int, Path(f"seen_{rank}").read_text().split())]


@pytest.mark.parametrize("kind", ["big.Indexed,n:1000", "big.Stream,n:3000"])
def test_a_stopped_run_ends_with_the_same_weights_and_no_workers(cli, kind):
    data = f"data.dataset={{_target_:{kind}}}"
    cli("train", *BASE, data, "hydra.run.dir=whole")
    cli("train", *BASE, data, STOP, "hydra.run.dir=cut", expect=143)
    assert not multiprocessing.active_children()
    assert "trust" in cli("resume", "cut", expect=2).err
    cli("resume", "cut", "trust=true")
    assert torch.equal(weights("cut"), weights("whole"))


def test_training_reaches_every_row_but_the_held_out(cli, big):
    cli("train", *BASE, "data.dataset={_target_:big.Indexed,n:300}", SEEN)
    held_out = {*Streamed(big.Indexed(300)).load().held_out.values[:, 0].long().tolist()}
    assert len(held_out) == 30 and {*seen(0)} == {*range(300)} - held_out


@pytest.mark.slow
def test_two_processes_match_one_on_a_trillion_rows(cli):
    settings = [*BASE, "data.dataset={_target_:big.Indexed,n:1000000000000}", "conditional=true"]
    cli("train", *settings, "hydra.run.dir=one")
    cli("train", *settings, "trainer.devices=2", "data.workers=1", "hydra.run.dir=two")
    assert_close(weights("two"), weights("one"), atol=1e-4, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize("among", ["nobody", "workers", "all"])
def test_each_row_of_a_stream_comes_once_a_pass_however_it_shards_itself(cli, among):
    data = f"data.dataset={{_target_:big.Stream,n:2000,among:{among}}}"
    test = "data.held_out={_target_:big.Stream,n:100}"
    cli("train", *BASE, data, test, SEEN, "trainer.devices=2")
    assert Counter(seen(0)[:3000] + seen(1)[:3000]) == dict.fromkeys(range(2000), 3)


def test_held_out_rows_of_a_stream_are_never_trained_on(cli, big):
    cli("train", *BASE, "data.dataset={_target_:big.Stream,n:500}", SEEN)
    held_out = {*Streamed(big.Stream(500)).load().held_out.values[:, 0].long().tolist()}
    assert len(held_out) == 50 and sorted(seen(0)[:450]) == sorted({*range(500)} - held_out)


def test_only_workers_that_see_the_same_items_take_turns():
    assert strides_of([[b"a", b"b"], [b"a", b"b"]], 1) == {0: (1, 2), 1: (1, 2)}
    assert strides_of([[b"a", b"a"], [b"a", b"a"]], 1) == {0: (2, 4), 1: (3, 4)}
    assert strides_of([[b"a", b"b"], [b"c", b"d"]], 0) == {0: (0, 1), 1: (0, 1)}


class Rows(Dataset):
    def __init__(self, values):
        self.values = values

    def __len__(self):
        return len(self.values)

    def __getitem__(self, i):
        return np.array(self.values[i])


def test_python_streams_a_memory_map_without_copying_it():
    np.save("rows.npy", np.random.default_rng(0).normal([0, 50, 0], [1, 5, 1], (200_000, 3)))
    flow = rectiflow.train(Rows(np.load("rows.npy", mmap_mode="r")[1000:, 1:]), *TINY, out="run")
    x = flow.sample(2000)
    assert x.mean(0).tolist() == pytest.approx([50, 0], abs=0.6)
    assert x.std(0).tolist() == pytest.approx([5, 1], rel=0.15)
    config = rectiflow.runs.folder.Run.open("run").config
    assert Path(config.data.dataset.file).stat().st_size < 10_000
    assert torch.equal(rectiflow.load("run").sample(2000), x)


def test_a_loaders_sampler_is_obeyed():
    rows = Rows(
        np.random.default_rng(0).normal(size=(800, 2)) + np.arange(800)[:, None] // 400 * 99
    )
    loader = DataLoader(rows, 50, sampler=SubsetRandomSampler(range(400)))
    assert rectiflow.train(loader, *TINY).sample(500).max() < 10


@pytest.mark.parametrize(
    ("values", "more", "message"),
    [
        ([[1.0, np.nan]] * 50, [], "not finite"),
        ([["a"]] * 50, [], "must be tensors"),
        (np.eye(50), ["coupling=semidiscrete"], "all the data in memory"),
    ],
)
def test_what_cannot_be_streamed_is_refused(values, more, message):
    with pytest.raises(Refused, match=message):
        rectiflow.train(Rows(values), *TINY, *more)
