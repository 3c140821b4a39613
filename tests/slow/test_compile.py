import pytest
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
