import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import LIGHT, OWN, TINY, metrics, results, rows, weights
from torch.testing import assert_close

import rectiflow
from rectiflow import flows
from rectiflow.errors import Refused


@pytest.fixture(scope="module")
def run(cli, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained") / "a run (1), é=2"
    settings = [
        "steps=800",
        "reflow.steps=800",
        "reflow.pairs=8000",
        "reflow.rounds=2",
        "network.width=64",
    ]
    outcome = cli("train", *LIGHT, *settings, "trainer.accelerator=cpu", f"hydra.run.dir={folder}")
    assert outcome.err == ""
    assert Path(shlex.split(re.search("Run: (.*)", outcome.out)[1])[0]).resolve() == folder
    return folder


@pytest.fixture(scope="module")
def baseline(cli, tmp_path_factory):
    folder = tmp_path_factory.mktemp("baseline") / "run"
    cli("train", *TINY, "reflow.rounds=2", f"hydra.run.dir={folder}")
    return folder


def test_reflow_straightens_and_keeps_quality(run):
    first, second = metrics(run, 0), metrics(run, 1)
    assert first["field_error"] < 0.03
    assert second["straightness"] < first["straightness"] / 100
    assert second["w2_1"] < 1.25 * first["w2_many"] < first["w2_1"] / 2
    assert second["path_energy"] == pytest.approx(second["straightness"] + second["transport_cost"])
    protocols = results(run)["rounds"][0]["protocols"]
    assert [protocols[f"w2_{k}"]["nfe"] for k in (1, 2, 4, 8, "many")] == [1, 2, 4, 8, 100]


def test_the_folder_holds_its_files_and_a_self_contained_report(run):
    for name in (
        "checkpoint.pt",
        "weights.safetensors",
        "pairs.npy",
        "samples_1.png",
        "trajectories.png",
    ):
        assert (run / "round_2" / name).is_file()
    assert torch.load(run / "round_2/checkpoint.pt", weights_only=True)["global_step"] == 800
    sources = re.findall(r'(?:src|href)="([^"]*)"', (run / "report.html").read_text())
    assert len(sources) == 14 and all(s.startswith("data:image/png") for s in sources)
    logged = rows(run / "metrics.csv")
    assert [int(r["step"]) for r in logged if r["metric"] == "train/loss"] == [
        *range(100, 1601, 100)
    ]
    assert [int(r["step"]) for r in logged if r["metric"] == "quick/straightness"] == [400, 1200]


def test_integrating_a_stored_source_point_gives_its_stored_partner(run):
    pairs = np.load(run / "round_2/pairs.npy")
    x0, x1 = torch.tensor(pairs["x0"].copy()), torch.tensor(pairs["x1"].copy())
    assert len(x0.unique(dim=0)) == 8000
    assert_close(rectiflow.load(run, round=1).transport(x0, sampler=flows.Adams(20)), x1)


def test_averaged_weights_of_a_short_run_score_near_the_live_ones(baseline):
    state = torch.load(baseline / "round_1/checkpoint.pt", weights_only=True)["state_dict"]
    flow, x, t = rectiflow.load(baseline, round=1), 2 * torch.randn(500, 2), torch.rand(500)
    averaged = flow.velocity(x, t)
    flow.model.load_state_dict(
        {k.removeprefix("model."): v for k, v in state.items() if k[0] == "m"}
    )
    assert 0 < (flow.velocity(x, t) - averaged).norm() < 0.05 * averaged.norm()


def test_a_moved_folder_loads_and_samples_by_seed(run):
    shutil.copytree(run, "moved")
    flow = rectiflow.load("moved")
    assert torch.equal(flow.sample(3000, seed=1)[:10], rectiflow.load(run, 2).sample(10, seed=1))
    assert not torch.equal(flow.sample(10, seed=1), flow.sample(10, seed=2))
    with pytest.raises(Refused, match="no round 5"):
        rectiflow.load("moved", round=5)


def test_the_density_integrates_to_one_and_inversion_returns_the_input(run):
    flow, axis = rectiflow.load(run, round=1), torch.linspace(-10, 10, 51)
    mass = flow.log_prob(torch.cartesian_prod(axis, axis)).exp().sum() * 0.4**2
    assert mass.item() == pytest.approx(1, abs=0.01)
    x = flow.sample(200)
    assert_close(flow.transport(flow.invert(x)), x, atol=5e-3, rtol=0)


def test_sample_writes_what_load_gives(cli, run):
    expected = rectiflow.load(run, round=1).sample(2500, seed=3, sampler=flows.Heun(3))
    for out in ("x.npy", "x.csv", "x.png"):
        printed = cli(
            "sample",
            run,
            "sampler.steps=3",
            "sampler=heun",
            "n=2500",
            "seed=3",
            "round=1",
            f"out={out}",
        )
        assert "NFE 6 " in printed.out
    assert np.array_equal(np.load("x.npy"), expected)
    assert np.array_equal(np.loadtxt("x.csv", delimiter=",", skiprows=1), expected)
    assert Path("x.png").read_bytes().startswith(b"\x89PNG")


def test_sampling_under_another_scheduler_follows_the_same_map(cli, run):
    cli("sample", run, "round=1", "n=200", "scheduler=cosine", "out=x.npy")
    gap = (torch.tensor(np.load("x.npy")) - rectiflow.load(run, 1).sample(200)).norm(dim=1)
    assert 0 < gap.median() < 0.02


def test_evaluate_repeats_the_run_and_adds_the_likelihood(cli, run):
    before = (run / "results.json").read_bytes()
    cli("evaluate", run, "round=1", "likelihood.samples=1024", "out=again")
    again = metrics("again")
    assert again.pop("nll") == pytest.approx(np.log(8 * 2 * np.pi * np.e) - 0.14, abs=0.1)
    assert again == metrics(run, 0) and (run / "results.json").read_bytes() == before
    cli("evaluate", run, "round=1", "sampler=sde", "sampler.steps=7", "likelihood=null", "out=sde")
    assert results("sde")["rounds"][0]["protocols"]["w2_many"]["nfe"] == 7


@pytest.mark.parametrize(
    "option",
    [
        *(
            "seed=1",
            "path=gaussian",
            "path=bridge",
            "path.sigma=0.2",
            "scheduler=vp",
            "coupling=ot",
        ),
        *(
            "coupling=sinkhorn",
            "time=logit_normal",
            "prediction=data",
            "prediction=noise",
            "ema=0.5",
        ),
        *(
            "source=spiral",
            "data=checkerboard",
            "data=scurve",
            "objective=meanflow",
            "optimizer=adamw",
        ),
        *("trainer.clip=0.01", "lr_schedule.decay=cosine", "posterior_targets=false"),
        "trainer.precision=bfloat16",
    ],
)
def test_every_option_changes_round_1(cli, baseline, option):
    cli("train", *TINY, option, "hydra.run.dir=run")
    assert not torch.equal(weights("run"), weights(baseline))


@pytest.mark.parametrize(
    "option",
    [
        "reflow.time=u_shaped",
        "reflow.huber=0.01",
        "reflow.real_share=0.5",
        "reflow.sampler=dopri5",
        "reflow.lr_scale=0.5",
    ],
)
def test_reflow_options_change_round_2_alone(cli, baseline, option):
    cli("train", *TINY, "reflow.rounds=2", option, "hydra.run.dir=run")
    assert torch.equal(weights("run"), weights(baseline))
    assert not torch.equal(weights("run", "round_2"), weights(baseline, "round_2"))


def test_evaluation_and_accumulation_do_not_change_training(cli, baseline):
    cli("train", *TINY, "evaluation.during=3", "hydra.run.dir=watched")
    assert torch.equal(weights("watched"), weights(baseline))
    cli("train", *TINY, "trainer.accumulate=3", "hydra.run.dir=split")
    assert_close(weights("split"), weights(baseline), atol=1e-4, rtol=0)


def test_inverted_real_pairs_end_on_the_data(cli):
    from rectiflow.data.toy import GaussianRing

    cli(
        "train",
        *TINY,
        "data.size=50",
        "reflow.rounds=2",
        "reflow.real_share=0.25",
        "hydra.run.dir=run",
    )
    pairs = np.load("run/round_2/pairs.npy")
    x0, x1 = torch.tensor(pairs["x0"].copy()), torch.tensor(pairs["x1"].copy())
    assert (x1[:, None] == GaussianRing(50).load().train.values).all(2).any(1).sum() == 750
    assert (rectiflow.load("run", 1).transport(x0) - x1).norm(dim=1).median() < 0.02


def test_robust_distillation_picks_one_answer_where_the_squared_error_blends_two():
    target = torch.tensor([[1.0, 1]] * 6 + [[-1.0, -1]] * 4)
    batch, guesses = flows.Batch(target, torch.zeros(10), target, {}), torch.linspace(-1, 1, 21)
    for objective, best in [(flows.CFM(), 0.2), (flows.Robust(), 1)]:
        losses = [
            objective(lambda x, t, guess=guess: guess.expand_as(x), batch) for guess in guesses
        ]
        assert guesses[torch.stack(losses).argmin()] == pytest.approx(best)


def test_the_robust_loss_changes_the_distilled_stage_alone(cli, baseline):
    distilled = [*TINY, "distill.k=1"]
    for robust in ("true", "false"):
        cli("train", *distilled, f"distill.robust={robust}", f"hydra.run.dir={robust}_run")
    assert torch.equal(weights("true_run"), weights(baseline))
    assert not torch.equal(weights("true_run", "distilled"), weights("false_run", "distilled"))
    assert metrics("true_run")["w2_1"] == pytest.approx(metrics(baseline, 0)["w2_many"], rel=0.1)


def test_a_distilled_model_has_its_own_row_and_one_sampler(cli):
    cli("train", *TINY, "distill.k=2", "distill.steps=400", "hydra.run.dir=run")
    assert [entry["name"] for entry in results("run")["rounds"]] == ["round_1", "distilled"]
    assert set(metrics("run")) == {"w2_2", "w2_floor"}
    assert metrics("run")["w2_2"] < 0.6 * metrics("run", 0)["w2_2"]
    assert "NFE 2 " in cli("sample", "run").out
    for option in ("sampler=heun", "sampler.steps=3"):
        assert "distilled" in cli("sample", "run", option, expect=2).err
    for method in (rectiflow.load("run").invert, rectiflow.load("run").log_prob):
        with pytest.raises(Refused, match="distilled"):
            method(torch.zeros(1, 2))


@pytest.mark.parametrize(
    "route", [["objective=meanflow"], ["reflow.objective=meanflow", "reflow.rounds=2"]]
)
@pytest.mark.slow
def test_meanflow_samples_in_one_step(cli, route):
    cli("train", *TINY, "steps=1000", "reflow.steps=300", *route, "hydra.run.dir=run")
    assert metrics("run")["w2_1"] < 1.4 * metrics("run")["w2_many"]


@pytest.mark.parametrize("coupling", ["independent", "ot", "semidiscrete"])
def test_classes_reach_through_couplings_and_reflow(cli, coupling):
    settings = [
        "conditional=true",
        "reflow.rounds=2",
        "reflow.guidance=1.5",
        "guidance=2",
        "data.size=8000",
        "steps=250",
        "batch_size=256",
        "reflow.steps=200",
    ]
    cli("train", *TINY, *settings, f"coupling={coupling}", "hydra.run.dir=run")
    assert results("run")["rounds"][0]["protocols"]["w2_4"]["nfe"] == 8
    assert "NFE 100 " in cli("sample", "run", "label=2", "guidance=1", "out=x.csv").out
    assert {row["label"] for row in rows("x.csv")} == {"2"}
    # Class 2 lies at (0, 5), and round 2 has learnt the guided flow, which ends further out.
    x, y = np.loadtxt("x.csv", delimiter=",", skiprows=1).mean(0)[:2]
    assert abs(x) < 0.5 and 5.3 < y < 7
    assert "The classes are 0, 1" in cli("sample", "run", "label=9", expect=2).err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("stpes=3", "Did you mean steps"),
        ("path=brige", "Did you mean bridge"),
        ("scheduler.power=3", "scheduler=polynomial"),
        ("seed=0,1", "add -m"),
        ("steps=many", "whole number"),
        ("steps=0", "at least 1"),
        ("batch_size=0", "at least 1"),
        ("path.sigma=-1", "path.sigma"),
        ("trainer.precision=16", "one of auto"),
        ("metric=w3", "no metric"),
        ("path=gaussian source=moons", "source=normal"),
        ("path=gaussian coupling=ot", "coupling=independent"),
        ("sampler=sde reflow.rounds=2", "round 1"),
        ("reflow.sampler=sde reflow.rounds=2", "ODE"),
        ("posterior_targets=true coupling=ot", "coupling=independent"),
        ("coupling=paired", "as many rows"),
        ("guidance=2", "conditional=true"),
        ("network=dit", "network=mlp"),
        ("data=table", "data.path is required"),
        ("reflow.rounds=2 reflow.pairs=1000000000000000", "GB free"),
        ("+network.colour=red", "colour"),
        ("coupling=null", "choices"),
        ("metric=fid_many", "w2_"),
        ("data=moons data.shift=[1,2,3]", "two numbers"),
        ("source=moons coupling=paired conditional=true", "no classes"),
    ],
)
def test_bad_input_is_refused_briefly_and_leaves_nothing(cli, options, message):
    outcome = cli("train", *TINY, *options.split(), "hydra.run.dir=run", expect=2)
    assert message in outcome.err and len(outcome.err.splitlines()) == 1
    assert not any(Path("run").glob("*"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("sampler=sde", "round 1"),
        ("scheduler=cosine", "round 1"),
        ("label=1", "takes no label"),
        ("n=0", "at least 1"),
        ("out=x.gif", ".png"),
        ("steps=3", "cannot be changed"),
        ("sampler.stpes=3", "sampler.steps"),
        ("backwards=true", "input="),
        ("sampler=null", "left out"),
    ],
)
def test_bad_sampling_options_are_refused(cli, baseline, options, message):
    assert message in cli("sample", baseline, *options.split(), expect=2).err


def test_missing_data_without_a_network_is_refused(cli, monkeypatch):
    def offline(*_, **__):
        raise OSError("no network")

    monkeypatch.setattr("urllib.request.urlopen", offline)
    for name in ("mnist", "cifar10"):
        assert "data.root" in cli("train", f"data={name}", "data.root=empty", expect=2).err


def test_a_run_is_never_overwritten_and_folders_are_never_shared(cli, baseline):
    before = {file: file.read_bytes() for file in baseline.rglob("*.*")}
    for key in ("hydra.run.dir", "-m hydra.sweep.dir"):
        assert "already holds" in cli("train", *TINY, *f"{key}={baseline}".split(), expect=2).err
    assert before == {file: file.read_bytes() for file in baseline.rglob("*.*")}
    from rectiflow.cli.train import folder_name

    assert len({folder_name([]) for _ in range(20)}) == 20


def test_a_loss_that_is_not_finite_stops_the_run_and_keeps_the_checkpoint(cli):
    poison = "+callbacks.trouble={_target_:trouble.Trouble,action:poison,step:100}"
    outcome = cli(
        "train",
        *TINY,
        *OWN,
        poison,
        "steps=300",
        "trainer.checkpoint_seconds=0",
        "hydra.run.dir=run",
        expect=1,
    )
    state = torch.load("run/round_1/checkpoint.pt", weights_only=True)
    assert "not finite" in outcome.err and results("run")["status"] == "failed"
    assert state["global_step"] == 99
    assert all(x.isfinite().all() for k, x in state["state_dict"].items() if k[0] == "m")


def test_a_step_never_reads_a_tensor_back(cli, monkeypatch):
    from rectiflow.training.module import FlowMatching

    step, reads = FlowMatching.training_step, []

    def watched(self, *arguments):
        with torch.profiler.profile() as profile:
            result = step(self, *arguments)
        # The fused optimiser keeps its step count on the device, and reads it only on a CPU.
        reads.append(
            [
                e
                for e in profile.events()
                if e.name == "aten::item" and "adam" not in getattr(e.cpu_parent, "name", "")
            ]
        )
        return result

    monkeypatch.setattr(FlowMatching, "training_step", watched)
    cli("train", *TINY, "steps=3", "conditional=true", "hydra.run.dir=run")
    assert reads == [[]] * 3
