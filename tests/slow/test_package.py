"""The package as a user installs it: outside the checkout, in a folder with a space in its name."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT

pytestmark = pytest.mark.slow


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True, cwd="my work")
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install(source):
    """A new environment that borrows only the dependencies from this one."""
    Path("my work").mkdir(exist_ok=True)
    environment = Path("my work/env").resolve()
    run(sys.executable, "-m", "venv", environment)
    run(environment / "bin/python", "-m", "pip", "install", "--quiet", "--no-deps", source)
    (packages,) = environment.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    shipped = packages / "rectiflow"
    for folder in ("conf", "experiments", "sweeps"):
        files = [
            {f.relative_to(top) for f in (top / folder).rglob("*.yaml")} for top in (shipped, ROOT)
        ]
        assert files[0] == files[1]
    assert (shipped / "py.typed").exists()
    assert str(shipped) in run(
        environment / "bin/python", "-c", "import rectiflow; print(rectiflow)"
    )
    return environment / "bin/rectiflow"


def test_a_wheel_from_the_sdist_learns_a_table_of_mixed_scales():
    Path("my work").mkdir()
    run(sys.executable, "-m", "build", "--outdir", os.path.abspath("dist"), ROOT)
    command = install(*Path("dist").resolve().glob("*.whl"))
    correlation = np.array([[1, 0.7, -0.4], [0.7, 1, 0], [-0.4, 0, 1]])
    values = np.random.default_rng(0).multivariate_normal([3, -1, 0], correlation, 20_000)
    real = pd.DataFrame(values * [1e-3, 1, 1e3], columns=["tiny", "plain", "huge"])
    real.to_csv("my work/my data.csv", index=False)
    run(command, "train", "data=table", "data.path=my data.csv", "hydra.run.dir=run")
    run(command, "sample", "run", "n=20000", "out=samples.csv")
    samples = pd.read_csv("my work/samples.csv")
    errors = [
        abs((samples.mean() - real.mean()) / real.std()).max(),
        abs(samples.std() / real.std() - 1).max(),
        abs(samples.corr() - real.corr()).max(axis=None),
    ]
    print("errors of the means, spreads and correlations", errors)
    assert max(errors) < 0.03


def test_an_install_from_git_has_every_choice():
    command = install(f"git+{ROOT.as_uri()}")
    assert "MNIST" in run(command, "train", "experiment=mnist_reflow", "--cfg", "job")
    assert "MULTIRUN" in run(command, "train", "sweep=mnist_paths", "--cfg", "hydra")
