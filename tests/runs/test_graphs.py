"""Replayed steps: a CPU's tape, and CUDA graphs through a stand-in that replays only kernels."""

from contextlib import nullcontext
from unittest import mock

import pytest
import torch
from helpers import TINY, rows, weights
from lightning.pytorch.callbacks import Timer
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from rectiflow.flows import kernels
from rectiflow.training import fitting, rounds
from rectiflow.training.graphs import CUDAGraph, Replayed
from rectiflow.training.tape import Tape


class Record(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.kernels = []

    def __torch_dispatch__(self, kernel, types, args=(), kwargs=None):
        assert kernel is not torch.ops.aten._local_scalar_dense.default
        # Recording changes nothing.
        result = args[0] if kernel._schema.is_mutable else kernel(*args, **kwargs or {})
        if not kernel.is_view:
            self.kernels.append((kernel, args, kwargs or {}, result))
        return result if kernel._schema.returns else None

    @torch.no_grad()
    def replay(self):
        for kernel, args, kwargs, result in self.kernels:
            fresh = kernel(*args, **kwargs)
            if not kernel._schema.is_mutable:
                for old, new in zip(tree_leaves(result), tree_leaves(fresh), strict=True):
                    old.copy_(new)


@pytest.mark.parametrize("more", [[], ["conditional=true", "trainer.accumulate=3"]])
def test_replayed_steps_train_as_plain_ones_do(cli, monkeypatch, more):
    monkeypatch.setattr(fitting, "PAST_TAPING", 0)
    cli("train", *TINY, *more, "hydra.run.dir=plain")
    stand_ins = {
        "CUDAGraph": Record,
        "graph": lambda record, stream: record,
        "stream": nullcontext,
        "Stream": object,
        "synchronize": object,
    }
    modules, new_module = [], rounds.new_module

    def replaying(*arguments):
        modules.append(module := new_module(*arguments))
        for name, stand_in in stand_ins.items():
            monkeypatch.setattr(torch.cuda, name, stand_in)
        module.replay = Replayed(module.descend, module.optimizer, CUDAGraph())
        return module

    monkeypatch.setattr(rounds, "new_module", replaying)
    cli("train", *TINY, *more, "hydra.run.dir=replayed")
    assert modules[-1].replay.calls == 100 and modules[-1].replay.graph.graph.kernels
    torch.testing.assert_close(weights("replayed"), weights("plain"), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "more",
    [
        "network.activation=silu trainer.clip=null optimizer.weight_decay=0.1",
        "network.activation=selu conditional=true trainer.accumulate=3",
        "network.activation=gelu objective=meanflow conditional=true prediction=data",
        "network.activation=selu objective=meanflow +objective.huber=0.1 path=bridge",
        "network.activation=relu reflow.rounds=2 reflow.huber=0.1 distill.k=1 distill.robust=true",
        "network.activation=silu network.width=128 batch_size=256",
    ],
)
def test_a_tape_gives_the_very_same_run(cli, monkeypatch, capfd, tmp_path, more):
    monkeypatch.setattr(kernels, "onednn_is_faster", lambda: torch._C._has_mkldnn)
    with mock.patch.object(Tape, "replay", autospec=True, side_effect=Tape.replay) as replay:
        cli("train", *TINY, *more.split(), "hydra.run.dir=taped")
        taped = replay.call_count
        monkeypatch.setattr(fitting, "PAST_TAPING", 0)
        cli("train", *TINY, *more.split(), "hydra.run.dir=plain")
    assert replay.call_count == taped >= 96
    for file in tmp_path.glob("plain/*/weights.safetensors"):
        stage = file.parent.name
        torch.testing.assert_close(weights("taped", stage), weights("plain", stage), atol=0, rtol=0)
    assert rows("taped/metrics.csv") == rows("plain/metrics.csv")
    assert not capfd.readouterr().err  # Kernels write their warnings past Python.


def test_a_users_callback_sees_every_backward_pass(cli):
    with mock.patch.object(Timer, "on_after_backward") as hook:
        cli("train", *TINY, "+callbacks.own={_target_:lightning.pytorch.callbacks.Timer}")
    assert hook.call_count == 100


def test_a_graph_is_refused_on_a_cpu(cli):
    assert "one GPU" in cli("train", *TINY, "trainer.cuda_graph=true", expect=2).err


def test_exact_ot_hands_batches_to_a_device_without_reading_it():
    """Reading a tensor on the meta device raises, where a GPU would stall."""
    from rectiflow import flows
    from rectiflow.data.pairs import CoupledPairs
    from rectiflow.data.points import Points
    from rectiflow.training.batches import Batches
    from rectiflow.training.world import World

    data, coupling = Points(torch.randn(99, 2), torch.arange(99) % 2), flows.OptimalTransport(8)
    model = flows.VelocityModel(torch.nn.Identity(), flows.Bridge(), flows.VelocityPrediction())
    parts = [CoupledPairs(flows.Normal([2]), data, coupling), model.to("meta"), flows.Uniform()]
    world = World(0, 1, torch.device("meta"))
    batches = Batches(("test",), *parts, flows.CFM(), world, torch.device("cpu"), 8, 4, 4)
    drawn = tree_leaves(batches.draw(0))
    assert coupling.on_host and len(drawn) == 7 and all(x.is_meta for x in drawn)
