import subprocess
import sys
from pathlib import Path

import pytest
from helpers import OWN, ROOT, TINY, metrics, rows

import rectiflow
from rectiflow.errors import Refused


@pytest.mark.slow
def test_own_parts_work_in_ddp_resume_and_load(cli):
    parts = ["data=line", "path=wobbly", "coupling=sorted", "network=small", "sampler=plain"]
    parts += ["steps=200"]
    cli("train", *TINY, *OWN, *parts, "trainer.devices=2", "hydra.run.dir=run")
    assert "trust=true" in cli("resume", "run", "reflow.rounds=2", expect=2).err
    cli("resume", "run", "trust=true", "reflow.rounds=2", "trainer.devices=1")
    assert metrics("run")["w2_many"] < 0.3
    with pytest.raises(Refused, match=r"trouble\.Small"):
        rectiflow.load("run")
    script = "import rectiflow; print(rectiflow.load('run', trust=True).sample(5).shape)"
    assert "[5, 2]" in subprocess.check_output([sys.executable, "-c", script], text=True)


def test_the_example_scheduler_is_short_and_joins_a_sweep(cli):
    example = ROOT / "examples/own_parts"
    assert len((example / "smoothstep.py").read_text().splitlines()) < 20
    cli(
        "train",
        "-m",
        "--config-dir",
        example,
        *TINY,
        "scheduler=linear,smoothstep",
        "hydra.sweep.dir=s",
    )
    errors = {
        r["scheduler"]: r["mean"] for r in rows("s/comparison.csv") if r["metric"] == "field_error"
    }
    assert set(errors) == {"linear", "smoothstep"} and len({*errors.values()}) == 2


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("rectiflow.flows.Linear", "pathlib.Path.touch"),
        ("rectiflow.flows.Linear", "rectiflow.files.os.mkdir"),
        ("sigma: 0.0", "sigma: [{_target_: os.mkdir, path: called}]"),
        ("sigma: 0.0", "sigma: ${oc.env:HOME}"),
    ],
)
def test_someone_elses_run_calls_nothing(cli, old, new):
    import shutil

    shutil.copytree(ROOT / "tests/formats/1", "run")
    config = Path("run/config.yaml")
    config.write_text(config.read_text().replace(old, new))
    for command in (["sample", "run", "round=1"], ["evaluate", "run"], ["resume", "run"]):
        assert "trust=true" in cli(*command, expect=2).err
    assert not Path("called").exists()


@pytest.mark.parametrize(
    ("script", "absent"),
    [
        ("import rectiflow.flows, rectiflow.networks", {"lightning", "hydra", "omegaconf"}),
        (
            f"import rectiflow; rectiflow.load({str(ROOT / 'tests/formats/1')!r}).sample(2)",
            {"lightning", "pandas"},
        ),
        (
            "from rectiflow.cli.main import main; sys.argv[1:] = ['train', '-h']; main()",
            {"torch", "hydra"},
        ),
    ],
)
def test_heavy_packages_stay_unimported(script, absent):
    printed = subprocess.check_output(
        [sys.executable, "-c", f"import sys; {script}; print(*sys.modules)"], text=True
    )
    assert not absent & {*printed.splitlines()[-1].split()}


def test_help_lists_the_choices_and_a_slip_gets_a_suggestion(cli):
    assert "bridge, gaussian, interpolant" in cli("--help").out
    for command in ("train", "resume", "sample", "evaluate", "compare"):
        assert cli(command, "--help").out.startswith(f"usage: rectiflow {command}")
    assert "Did you mean train" in cli("trian", expect=2).err


def test_an_own_config_inherits_from_a_shipped_one(cli):
    cli("train", *TINY, *OWN, "network=narrow", "hydra.run.dir=run")
    assert len(rectiflow.load("run").model.network.rest) == 2
