import pytest
import torch
from helpers import TINY, weights
from torch.testing import assert_close

pytestmark = pytest.mark.slow


def test_a_compiled_run_matches_a_plain_one_and_no_compiler_is_needed(cli, monkeypatch):
    cli("train", *TINY, "trainer.compile=true", "hydra.run.dir=compiled")
    monkeypatch.setenv("CXX", "no-such-compiler")
    monkeypatch.setattr("rectiflow.training.preparation.WORTH_COMPILING", {"cpu": 0})
    cli("train", *TINY, "hydra.run.dir=plain")
    assert_close(weights("compiled"), weights("plain"), atol=1e-4, rtol=0)
    assert "g++" in cli("train", *TINY, "trainer.compile=true", expect=2).err


def test_the_tenth_network_of_a_process_is_still_compiled(cli, monkeypatch):
    graphs, compile = [], torch.compile

    def counting(graph, inputs):
        graphs.append(graph)
        return graph

    monkeypatch.setattr(
        torch, "compile", lambda f, **_: compile(f, backend=counting, dynamic=False)
    )
    widths = ",".join(map(str, range(20, 30)))
    cli("train", "-m", *TINY, "steps=2", "trainer.compile=true", f"network.width={widths}")
    assert len(graphs) == 10
