"""Windows, Apple's MPS and GPU clusters, as far as they can be imitated here."""

import subprocess
import sys
from types import SimpleNamespace

import pandas as pd
import pytest
import torch
from helpers import TINY
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_map

import rectiflow
from rectiflow import flows
from rectiflow.errors import Refused
from rectiflow.launch import slurm
from rectiflow.training.rendezvous import interface_towards
from rectiflow.training.world import World

WINDOWS = """
import enum, importlib, os, pkgutil, signal
import lightning, torch
kept = {s.name: s.value for s in signal.Signals if s.name in ("SIGINT", "SIGTERM", "SIGABRT")}
for name in {s.name for s in signal.Signals} - {*kept}:
    delattr(signal, name)
signal.Signals = enum.IntEnum("Signals", kept)
del os.sched_getaffinity
import rectiflow
for module in pkgutil.walk_packages(rectiflow.__path__, "rectiflow."):
    if not module.name.endswith("__main__"):
        importlib.import_module(module.name)
"""


@pytest.mark.slow
def test_every_module_imports_with_only_the_signals_of_windows():
    done = subprocess.run([sys.executable, "-c", WINDOWS], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


class Elsewhere(torch.Tensor):
    """Real values under the name of another device."""

    def __new__(cls, x):
        options = {"dtype": x.dtype, "device": "meta"}
        tensor = torch.Tensor._make_wrapper_subclass(cls, x.shape, x.stride(), **options)
        tensor.held = x
        return tensor

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, function, types, arguments=(), keywords=None):
        return LikeMPS().__torch_dispatch__(function, types, arguments, keywords)


class LikeMPS(TorchDispatchMode):
    """That device has no float64, and takes no other device's tensors."""

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        keywords = dict(keywords or {})
        given = [x for x in tree_flatten((arguments, keywords))[0] if isinstance(x, torch.Tensor)]
        there = any(x.is_meta for x in given)
        if there and not any(word in str(function) for word in ("copy", "index")):
            assert all(x.is_meta or not x.ndim for x in given), f"{function} mixes devices"
        if device := keywords.get("device"):
            there, keywords["device"] = device.type == "meta", torch.device("cpu")
        arguments, keywords = tree_map(lambda x: getattr(x, "held", x), (arguments, keywords))

        def placed(x):
            if not (there and isinstance(x, torch.Tensor)):
                return x
            assert x.dtype != torch.float64, f"{function} makes float64"
            return Elsewhere(x)

        return tree_map(placed, function(*arguments, **keywords))


def test_a_table_flow_keeps_its_precision_on_a_device_without_float64(monkeypatch):
    x = 1e9 + torch.randn(400, 2).double()
    flow = rectiflow.train(pd.DataFrame(x.numpy()), *TINY, "sampler.steps=3")
    x, t = x[:5], torch.rand(5)

    def everything():
        field, z = flow.field(), flow.data.encode(x).to(flow.device)
        changed = flows.change_scheduler(field, flow.model.path, flows.Interpolant(flows.Cosine()))
        found = [flow.sample(5), flow.invert(x), flow.transport(x - 1e9), flow.velocity(x, t)]
        found += [flow.log_prob(x, sampler=flows.Midpoint(2)), changed(z, t.to(flow.device))]
        found += [flows.straightness(field, z, 3)[0]]
        return [value.cpu() for value in found]

    expected = everything()
    monkeypatch.setattr("rectiflow.flows.precision.WITHOUT_FLOAT64", {"meta"})
    with LikeMPS():
        assert flow.to("meta").device.type == "meta"
        found = everything()
    assert_close(found, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("visible", "others", "index"),
    [("AB", "A", 1), ("B", "A", 0), ("A", "A", None), ("", "", None)],
)
def test_a_task_takes_the_gpu_that_is_its_own(monkeypatch, visible, others, index):
    monkeypatch.setenv("LOCAL_RANK", "1")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(visible))
    monkeypatch.setattr(
        torch.cuda, "get_device_properties", lambda i: SimpleNamespace(uuid=visible[i])
    )
    world = World(1, 2, torch.device("cpu"))
    world.gather = lambda own: [others or None, own]
    if index is None:
        with pytest.raises(Refused, match="a GPU for each"):
            world.own_gpu()
    else:
        assert world.own_gpu() == index


def test_gloo_gets_the_interface_that_leads_to_the_first_process():
    assert interface_towards("127.0.1.1") == "lo"


@pytest.mark.parametrize(
    ("number", "state", "again"),
    [
        (10, "JobState=RUNNING TimeLimit=1-00:00:00 RunTime=00:01:00", True),
        (15, "JobState=RUNNING TimeLimit=1-00:00:00 RunTime=23:58:00", True),
        (15, "JobState=RUNNING TimeLimit=1-00:00:00 RunTime=00:01:00", False),
        (15, "JobState=RUNNING TimeLimit=UNLIMITED RunTime=00:01:00 PreemptTime=2027", True),
        (15, "JobState=COMPLETING Reason=None TimeLimit=00:05:00 RunTime=00:04:00", False),
        (15, "JobState=COMPLETING Reason=TimeLimit", True),
        (2, "JobState=RUNNING TimeLimit=00:05:00 RunTime=00:04:00", False),
        (10, "JobState=RUNNING BatchFlag=0", False),
    ],
)
def test_only_a_job_that_slurm_ends_is_requeued(monkeypatch, number, state, again):
    asked = []
    monkeypatch.setattr(slurm, "scontrol", lambda *command: asked.append(command) or state)
    assert slurm.requeue(number) == (("requeue",) in asked) == again
