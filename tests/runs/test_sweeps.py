import math
import select
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch
import yaml
from helpers import (
    OWN,
    ROOT,
    TINY,
    metrics,
    offline_runs,
    records,
    results,
    rows,
    start,
    wait_for,
    weights,
)

from rectiflow.config.catalogue import choices
from rectiflow.runs.folder import Run


def history(run):
    return [record["item"] for record in records(run, "history")]


@pytest.mark.slow
def test_a_sweep_on_two_processes_gives_four_runs_four_logs_and_one_comparison(cli):
    settings = [
        "trainer.devices=2",
        "reflow.rounds=2",
        "logger=wandb",
        "logger.upload_weights=true",
        "callbacks.pictures.samples=32",
    ]
    cli(
        "train",
        "-m",
        *TINY,
        *settings,
        "path=interpolant,bridge",
        "scheduler=linear,cosine",
        "hydra.sweep.dir=grid",
    )
    assert sorted(f.parent.name for f in Path().glob("**/results.json")) == [*"0123"]
    assert [*map(str, Path().glob("**/comparison.html"))] == ["grid/comparison.html"]
    logs = offline_runs("grid")
    assert len({records(log, "run")[0]["run_id"] for log in logs}) == len(logs) == 4
    names = [
        f"path={p} scheduler={s}" for p in ("interpolant", "bridge") for s in ("linear", "cosine")
    ]
    for job, (log, name) in enumerate(zip(logs, names, strict=True)):
        run, logged = records(log, "run")[0], history(log)
        assert (run["display_name"], run["run_group"]) == (name, "grid")
        assert run["config"]["update"]["reflow"]["rounds"] == 2
        steps = [row["step"] for row in logged if "step" in row]
        assert steps == sorted(steps) and steps[-1] == 200
        per_round = {row["round"]: row["round/w2_1"] for row in logged if "round/w2_1" in row}
        assert per_round == {i + 1: metrics(f"grid/{job}", i)["w2_1"] for i in (0, 1)}
        assert {"glob_name": "round/*", "step_metric": "round"}.items() <= records(log, "metric")[
            -1
        ].items()
        assert any(key.startswith("round/samples_1") for row in logged for key in row)
        assert any(key.startswith("results") for key in logged[-1])
        assert any(a["type"] == "model" for a in records(log, "artifact"))
        assert not records(log, "exit")[0].get("exit_code")


def test_wandb_shows_a_crash_and_resume_continues_the_same_run(cli, monkeypatch):
    monkeypatch.delenv("WANDB_MODE")
    monkeypatch.delenv("WANDB_API_KEY", raising=False)
    monkeypatch.setenv("NETRC", "no-login")
    crash = "+callbacks.trouble={_target_:trouble.Trouble,action:raise,step:250}"
    with pytest.raises(RuntimeError):
        cli("train", *TINY, *OWN, crash, "steps=400", "logger=wandb", "hydra.run.dir=run")
    assert "wandb sync " in cli("resume", "run", "trust=true").out
    first, second = offline_runs("run")
    assert records(first, "run")[0]["run_id"] == records(second, "run")[0]["run_id"]
    assert records(first, "exit")[0]["exit_code"] == 1
    assert [r["step"] for r in history(first) + history(second) if "train/loss" in r] == [
        100,
        200,
        300,
        400,
    ]


@pytest.mark.slow
def test_the_command_of_the_wandb_sweep_file_runs_as_an_agent_would_start_it(monkeypatch):
    sweep = yaml.safe_load((ROOT / "sweeps/wandb/search.yaml").read_text())
    values = {key: p.get("values", [p.get("max")])[-1] for key, p in sweep["parameters"].items()}
    assert (
        sweep["command"][:2] == ["${env}", "rectiflow"]
        and sweep["command"][-1] == "${args_no_hyphens}"
    )
    monkeypatch.setenv("WANDB_SWEEP_ID", "sweep")
    monkeypatch.setenv("WANDB_RUN_ID", "given")
    job = start(*sweep["command"][2:-1], *(f"{k}={v}" for k, v in values.items()), *TINY)
    assert "Report" in job.communicate(timeout=240)[0]
    (log,) = offline_runs("runs")
    assert (records(log, "run")[0]["run_id"], records(log, "run")[0]["sweep_id"]) == (
        "given",
        "sweep",
    )
    assert any(sweep["metric"]["name"] in row for row in history(log))


@pytest.fixture(scope="module")
def sweep(cli, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep") / "sweep"
    grid = ["coupling=independent,ot", "path=interpolant,gaussian", "seed=0,1"]
    outcome = cli(
        "train", "-m", *TINY, *grid, "batch_size=64", f"hydra.sweep.dir={folder}", expect=1
    )
    assert "2 of the 8 jobs" in outcome.err
    return folder


def test_refused_jobs_are_recorded_and_seeds_are_pooled(sweep):
    assert [results(sweep / str(i))["status"] for i in range(8)] == ["finished"] * 6 + [
        "refused"
    ] * 2
    table = {(r["coupling"], r["path"], r["metric"]): r for r in rows(sweep / "comparison.csv")}
    a, b = (metrics(sweep / job)["w2_1"] for job in "45")
    pooled = table["ot", "interpolant", "w2_1"]
    assert float(pooled["mean"]) == pytest.approx((a + b) / 2)
    assert float(pooled["ci95"]) == pytest.approx(12.706 * abs(a - b) / 2, rel=1e-4)
    assert table["ot", "interpolant", "straightness"]["mark"] == "best"
    assert table["independent", "gaussian", "w2_many"]["mark"] == "within noise"
    # The lowest CFM loss depends on the path and the coupling, so no two of these compare.
    assert {r["mark"] for r in table.values() if r["metric"] == "loss"} == {""}
    for suffix in ("md", "tex", "html"):
        assert (sweep / f"comparison.{suffix}").read_text().count("refused") == 2


@pytest.mark.charts
def test_other_protocols_are_never_ranked_and_names_stay_text(cli, sweep):
    nasty = "=cmd|<script>alert(1)</script>$\\input{x}_"
    for job in "01":
        shutil.copytree(sweep / job, f"runs/{job}")
        cli(
            "evaluate",
            sweep / job,
            "callbacks.w2.samples=64",
            "likelihood=null",
            f"out=runs/few{job}",
        )
        run = Run.open(f"runs/{job}")
        run.record(choices={"experiment": nasty}, overrides=["experiment=mine"])
    cli("compare", "runs")
    table = rows("runs/comparison.csv")
    assert {r["mark"] for r in table if r["metric"] == "w2_1"} == {""}
    assert {r["mark"] for r in table if r["metric"] == "straightness"} == {"within noise"}
    assert table[0]["experiment"] == f"'{nasty}"
    assert "<script>" not in Path("runs/comparison.html").read_text()
    assert "\\<script\\>" in Path("runs/comparison.md").read_text()
    assert "\\input" not in Path("runs/comparison.tex").read_text()


@pytest.mark.slow
def test_a_stopped_sweep_resumes_after_a_move_with_jobs_that_never_began(cli, sweep):
    stop = "+callbacks.trouble={_target_:trouble.Trouble,action:SIGTERM}"
    cli(
        "train",
        "-m",
        *TINY,
        *OWN,
        stop,
        "batch_size=64",
        "seed=0,1",
        "hydra.sweep.dir=first",
        expect=143,
    )
    assert not Path("first/1/config.yaml").exists()
    shutil.move("first", "moved")
    assert "trust=true" in cli("resume", "moved", expect=2).err
    cli("resume", "moved", "trust=true", "reflow.rounds=2")
    for job in "01":
        assert torch.equal(weights(f"moved/{job}"), weights(sweep / job))
        assert len(results(f"moved/{job}")["rounds"]) == 2
    assert "Round 2" in cli("resume", "moved", "trust=true").out


def test_comparing_samplers_trains_once(cli):
    cli("train", "-m", *TINY, "sampler=euler,rk4,dopri5", "hydra.sweep.dir=samplers")
    assert len([*Path("samplers").glob("*/round_1/checkpoint.pt")]) == 1
    assert torch.equal(weights("samplers/0"), weights("samplers/2"))
    assert len({metrics(f"samplers/{job}")["w2_many"] for job in "012"}) == 3


def test_a_job_returns_the_chosen_metric_to_the_sweeper(cli, monkeypatch):
    from hydra._internal.core_plugins.basic_sweeper import BasicSweeper

    sweep, returned = BasicSweeper.sweep, []
    monkeypatch.setattr(BasicSweeper, "sweep", lambda *a, **k: returned.extend(sweep(*a, **k)[0]))
    cli("train", "-m", *TINY, "metric=field_error", "ema=0.9,7", "hydra.sweep.dir=s", expect=1)
    assert returned[0].return_value == metrics("s/0")["field_error"]
    assert math.isnan(returned[1].return_value)


@pytest.mark.slow
def test_parallel_jobs_save_on_sigterm_and_resume(cli):
    pytest.importorskip("hydra_plugins.hydra_joblib_launcher")
    parallel = ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2", "seed=0,1,2"]
    wait = "+callbacks.trouble={_target_:trouble.Trouble,action:wait,marker:'waited${seed}'}"
    Path("waited2").touch()
    process = start("train", "-m", *TINY, *OWN, *parallel, wait, "hydra.sweep.dir=s")
    wait_for(lambda: Path("waited0").exists() and Path("waited1").exists())
    process.send_signal(signal.SIGTERM)
    output = process.communicate(timeout=120)[0]
    assert process.returncode == 143, output
    assert [results(f"s/{job}")["status"] for job in "01"] == ["stopped"] * 2
    assert all(Path(f"s/{job}/round_1/checkpoint.pt").exists() for job in "01")
    resumed = start("resume", "s", "trust=true")
    assert "Round 1" in resumed.communicate(timeout=240)[0] and resumed.returncode == 0


@pytest.mark.slow
def test_the_slurm_launcher_asks_for_a_gpu_per_device_and_submitit_runs_jobs(cli, monkeypatch):
    pytest.importorskip("hydra_plugins.hydra_submitit_launcher")
    executor = mock.Mock(**{"map_array.side_effect": SystemExit(9)})
    monkeypatch.setattr("submitit.AutoExecutor", lambda **_: executor)
    cli("train", "-m", "hydra/launcher=slurm", "trainer.devices=4", expect=9)
    assert executor.update_parameters.call_args.kwargs["gpus_per_node"] == 4
    process = start("train", "-m", *TINY, "hydra/launcher=submitit_local", "hydra.sweep.dir=s")
    assert "Round 1" in process.communicate(timeout=240)[0] and process.returncode == 0


@pytest.mark.parametrize("name", choices("sweep"))
def test_every_shipped_sweep_composes(cli, name):
    hydra = yaml.safe_load(cli("train", f"sweep={name}", "--cfg", "hydra").out)["hydra"]
    last = [
        f"{key}={str(values).split(',')[-1]}" for key, values in hydra["sweeper"]["params"].items()
    ]
    assert hydra["mode"] == "MULTIRUN"
    assert "reflow:" in cli("train", f"sweep={name}", *last, "--cfg", "job", "--resolve").out


def test_a_job_that_lacks_a_required_key_is_recorded(cli):
    cli("train", "-m", *TINY, "data=table,moons", "hydra.sweep.dir=s", expect=1)
    assert "data.path is required" in Path("s/comparison.md").read_text()
    assert "1 of the 2 jobs" in cli("resume", "s", "reflow.rounds=2", expect=1).err
    assert len(results("s/1")["rounds"]) == 2
    assert "cannot be changed" in cli("resume", "s", "steps=40", expect=2).err


@pytest.mark.slow
def test_wandb_offline_is_obeyed_by_a_user_who_is_logged_in(monkeypatch):
    monkeypatch.delenv("WANDB_MODE")
    monkeypatch.delenv("WANDB_SERVICE", raising=False)
    with socket.create_server(("127.0.0.1", 0)) as server:
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{server.getsockname()[1]}")
        monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
        subprocess.run([sys.executable, "-m", "wandb", "offline"], check=True)
        job = start("train", *TINY, "logger=wandb", "hydra.run.dir=run")
        assert "logged offline" in job.communicate(timeout=120)[0]
        assert not select.select([server], [], [], 0)[0]


def test_a_resumed_wandb_run_stays_in_its_project(cli, monkeypatch):
    stop = "+callbacks.trouble={_target_:trouble.Trouble,action:SIGTERM}"
    logger = ["logger=wandb", "logger.project=first", "logger.entity=us"]
    cli("train", *TINY, *OWN, stop, *logger, "hydra.run.dir=run", expect=143)
    for key in ("project", "entity"):
        refusal = cli("resume", "run", "trust=true", f"logger.{key}=second", expect=2).err
        assert f"logger.{key} cannot be changed" in refusal
    monkeypatch.setenv("WANDB_PROJECT", "second")
    cli("resume", "run", "trust=true", "logger=wandb")
    first, second = (records(log, "run")[0] for log in offline_runs("run"))
    assert [second[k] for k in ("project", "entity", "run_id")] == ["first", "us", first["run_id"]]


def test_an_optuna_search_goes_on_after_a_trial_that_diverges(cli):
    search = ["hydra/sweeper=optuna", "hydra/sweeper/sampler=grid", "hydra.sweeper.n_jobs=1"]
    space = ["optimizer.lr=choice(1e30,0.01,0.0001)", "metric=field_error"]
    out = cli("train", "-m", *TINY, *search, *space, "hydra.sweep.dir=search").out
    assert "best_params:\n  optimizer.lr: 0.01\n" in out and "1 of the 3 jobs" in out
    states = sorted(results(f"search/{job}")["status"] for job in "012")
    assert states == ["failed", "finished", "finished"]


def test_a_sweep_over_accumulation_or_devices_keeps_a_row_for_each(cli):
    out = cli("train", "-m", *TINY, "trainer.accumulate=1,2", "hydra.sweep.dir=sweep").out
    assert {r["trainer.accumulate"] for r in rows("sweep/comparison.csv")} == {"1", "2"}
    assert "left out" not in out


@pytest.mark.parametrize("name", ["benchmark_2d", "one_step"])
def test_a_published_protocol_keeps_its_optimiser(cli, name):
    assert "torch.optim.AdamW" in cli("train", f"sweep={name}", "--cfg", "job").out


def test_an_override_may_refer_to_its_job(cli):
    cli("train", "-m", *TINY, "steps=5", "seed=${hydra:job.num}", "hydra.sweep.dir=s")
    assert results("s/0")["status"] == "finished"
