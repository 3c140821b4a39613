"""Results that must never be silently wrong, through the commands and the loaded flow."""

import json
import resource
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from helpers import COMMAND, OWN, TINY, TINY_IMAGES, image_folder, results, rows, weights
from PIL import Image
from torch.testing import assert_close

import rectiflow
from rectiflow import flows
from rectiflow.data.folder import Folder
from rectiflow.data.table import TableFile
from rectiflow.errors import Refused

RNG = np.random.default_rng(0)


def table(name, values, **more):
    pd.DataFrame(values).add_prefix("c").assign(**more).to_csv(name, index=False)
    return ["data=table", f"data.path={name}"]


@pytest.fixture(scope="module")
def plain(cli, tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain") / "run"
    cli(
        "train",
        *TINY,
        "reflow.rounds=2",
        "callbacks.pictures.samples=32",
        f"hydra.run.dir={folder}",
    )
    return folder


@pytest.fixture
def run(plain):
    return shutil.copytree(plain, Path("run"))


def rewrite(file, **changes):
    Path(file).write_text(json.dumps(json.loads(Path(file).read_text()) | changes))


@pytest.mark.parametrize("last", ["reflow.rounds=2", "distill.k=1"])
def test_guidance_that_the_weights_hold_is_not_applied_again(cli, last):
    kind = RNG.integers(0, 2, 4000)
    data = table("t.csv", RNG.normal(size=(4000, 1)) + 2 * kind[:, None] - 1, kind=kind)
    guided = ["data.label=kind", "guidance=2", "reflow.guidance=2", "reflow.steps=300"]
    cli("train", *TINY, *data, *guided, "steps=300", last, "hydra.run.dir=run")
    wanted, flow = (
        rectiflow.load("run", 1).sample(4000, label=1).mean().item(),
        rectiflow.load("run"),
    )
    for guidance in (None, 1, 2):
        assert flow.sample(4000, label=1, guidance=guidance).mean() == pytest.approx(
            wanted, abs=0.05
        )
    with pytest.raises(Refused, match="hold guidance 2"):
        flow.sample(1, label=1, guidance=3)
    assert "hold guidance 2" in cli("sample", "run", "guidance=3", expect=2).err
    protocol = results("run")["rounds"][1]["protocols"]["w2_1"]
    assert (protocol["nfe"], protocol["guidance"]) == (1, 2)
    cli("evaluate", "run", "guidance=3", "likelihood=null", "out=again")
    assert [entry["round"] for entry in results("again")["rounds"]] == [1]


def test_a_distilled_model_is_not_guided_after_the_fact(cli):
    cli("train", *TINY, "conditional=true", "distill.k=1", "hydra.run.dir=run")
    assert "hold guidance 1" in cli("sample", "run", "guidance=2", expect=2).err


def test_derivatives_match_finite_differences(cli):
    modes = RNG.normal(0, 0.5, (4000, 1)) + RNG.choice([-2, 2], (4000, 1))
    cli("train", *TINY, *table("t.csv", modes), "steps=400", "hydra.run.dir=run")
    flow, x = rectiflow.load("run"), torch.tensor([[-2.5], [-1.5], [1.5], [2.5]]).double()
    for function in (flow.log_prob, flow.invert, flow.transport):
        slope = (function(x + 0.01) - function(x - 0.01)).flatten() / 0.02
        (gradient,) = torch.autograd.grad(function(x.requires_grad_()).sum(), x)
        assert_close(gradient.flatten(), slope.double(), atol=0.03, rtol=0.01)
        x = x.detach()
        assert not function(x).requires_grad


@pytest.mark.parametrize("source", [["source=table", "source.path=a.csv"], []])
def test_integrating_the_velocity_is_transport(cli, source):
    table("a.csv", start := RNG.normal([10, -3], [2, 0.1], (500, 2)))
    data = table("b.csv", RNG.normal([-5, 40], [0.5, 9], (500, 2)))
    cli("train", *TINY, *data, *source, "hydra.run.dir=run")
    flow, x0 = rectiflow.load("run"), torch.tensor(start[:50]) if source else torch.randn(50, 2)
    assert_close(flows.RK4(50)(flow.velocity, x0).double(), flow.transport(x0), atol=0.02, rtol=0)


def diffusers_run(cli, scheduler, expect=0):
    diffusers = pytest.importorskip("diffusers")
    blocks = {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"]}
    unet = diffusers.UNet2DModel(8, layers_per_block=1, block_out_channels=[32], **blocks)
    unet.save_pretrained("teacher/unet")
    name, settings = scheduler
    (scheduler := getattr(diffusers, name)(**settings)).save_pretrained("teacher/scheduler")
    silent = [f"callbacks.{name}=null" for name in ("loss", "straightness", "fid", "pictures")]
    teacher = ["network=diffusers", "network.name=teacher", "trainer.precision=float32"]
    outcome = cli(
        "train", *image_folder("set"), *teacher, *silent, "hydra.run.dir=run", expect=expect
    )
    return outcome, unet, scheduler


@pytest.mark.parametrize(
    "settings",
    [
        {"beta_schedule": "squaredcos_cap_v2"},
        {"beta_schedule": "scaled_linear", "prediction_type": "sample"},
        {
            "prediction_type": "v_prediction",
            "rescale_betas_zero_snr": True,
            "timestep_spacing": "trailing",
        },
    ],
)
def test_a_diffusers_model_under_euler_is_its_own_ddim(cli, settings):
    _, unet, ddim = diffusers_run(cli, ("DDIMScheduler", settings | {"clip_sample": False}))
    ddim.set_timesteps(8)
    signal = ddim.alphas_cumprod[ddim.timesteps]
    a, b = signal.sqrt(), (1 - signal).sqrt()
    flow, y = rectiflow.load("run"), torch.randn(2, 3, 8, 8)
    times, x = [*(a / (a + b)).tolist(), 1.0], y / (a[0] + b[0])
    with torch.no_grad():
        for k, t, end in zip(ddim.timesteps, times, times[1:], strict=False):
            y = ddim.step(unet(y, k).sample, k, y).prev_sample
            x = x + (end - t) * flow.velocity(x, torch.full((2,), t))
    assert (x - y).norm() < 1e-3 * y.norm()
    assert flow.velocity(torch.randn(2, 3, 8, 8), torch.zeros(2)).std() < 200


@pytest.mark.parametrize("name", ["FlowMatchEulerDiscrete", "ScoreSdeVe", "EDMEuler"])
def test_other_kinds_of_diffusers_model_are_refused(cli, name):
    assert name in diffusers_run(cli, (f"{name}Scheduler", {}), expect=2)[0].err


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("preis;gewicht\n950;1,5\n1.200;2,25\n12.500;0,75\n7;1\n", {}, "'1.200'.*thousands"),
        (
            "preis;gewicht\n950;1,5\n1.200;2,25\n12.500;0,75\n7;1\n",
            {"decimal": "comma"},
            "thousands",
        ),
        ("a;b\n950;1\n1.200;2\n12.500;3\n7;4\n", {}, "thousands"),
        ("a;b\n950;1,5\n1 200;2\n12 500;3\n7;4\n", {}, "thousands"),
        ("a;b\n" + "1,5;2\n" * 400 + "1,5;2.5\n", {}, "Row 402.*another mark"),
        ("a,b,c\n1,2\n3\n" + "4,5,6\n" * 9, {}, "Row 2, column 'c'"),
        ("a,b,c\nNA,NA\n" + "4,5,6\n" * 9, {}, "Row 2, column 'c'"),
    ],
    ids=range(7),
)
def test_no_number_is_misread_and_no_row_vanishes(text, options, message):
    Path("t.csv").write_text(text)
    with pytest.raises(Refused, match=message):
        TableFile("t.csv", **options).load()


def test_images_are_paired_by_name(cli):
    for folder, name in [("noisy", "in_{:03d}.png"), ("clean", "{}_gt.png")]:
        Path(folder).mkdir()
        for i in range(1, 41):
            Image.new("L", (8, 8), 6 * i).save(Path(folder, name.format(i)))
    ends = ["data=folder", "data.path=clean", "source=folder", "source.path=noisy"]
    ends += ["data.size=8", "source.size=8", "coupling=paired", "callbacks.fid=null"]
    settings = [*(s for s in TINY_IMAGES if "fid" not in s), *ends, "steps=4"]
    cli("train", *settings, "hydra.run.dir=run")
    # Partners are equal images, so the folder paired with itself is the same problem.
    cli("train", *settings, "source.path=clean", "hydra.run.dir=same")
    assert torch.equal(weights("run"), weights("same"))
    Path("clean/7_gt.png").rename("clean/77_gt.png")
    assert "no partner for 2 image" in cli("train", *settings, expect=2).err


def test_every_image_is_read_once_at_its_true_depth(capsys):
    Path("set").mkdir()
    ramp = np.repeat(np.linspace(0, 1, 8)[None], 8, 0)
    for i, suffix in enumerate(["png", "bmp", "tif", "TIFF", "gif"]):
        Image.fromarray((255 * ramp).round().astype(np.uint8)).save(f"set/{i}.{suffix}")
    for suffix in ("png", "tif"):
        Image.fromarray((4095 * ramp).round().astype(np.uint16)).save(f"set/deep.{suffix}")
    Path("set/notes.txt").touch()
    Path("set/loop").symlink_to(".")
    Path("set/again.png").symlink_to("0.png")
    data = Folder("set", 8, 1).load()
    pixels = torch.cat([data.train.values, data.held_out.values])
    assert len(pixels) == 7 and abs((pixels.numpy() + 1) / 2 - ramp).max() < 1 / 255
    assert "passed over 1 file" in capsys.readouterr().out
    frames = [Image.new("L", (8, 8), shade) for shade in (0, 99)]
    frames[0].save("set/stack.tif", save_all=True, append_images=frames[1:])
    with pytest.raises(Refused, match="several images"):
        Folder("set", 8, 1).load()


def test_shifted_data_is_other_data(cli):
    values = RNG.integers(0, 64, (256, 2)).astype(float)
    for seed, change in enumerate([values, values + 64, 2 * values]):
        cli("train", *TINY, *table("t.csv", change), f"seed={seed}", f"hydra.run.dir=runs/{seed}")
    cli("compare", "runs")
    assert {row["seeds"] for row in rows("runs/comparison.csv")} == {"1"}
    assert "not what this run" in cli("evaluate", "runs/0", expect=2).err


def test_an_objective_that_moves_x_is_heard(cli):
    cli("train", *TINY, *OWN, "objective._target_=odd.Probing", "steps=2")
    assert float(Path("penalty").read_text()) > 0.01


def test_odd_networks_work_or_are_refused_before_training(cli):
    def network(name):
        return [*TINY, *OWN, "network=small", f"network._target_=odd.{name}"]

    assert "must return the shape (2, 2)" in cli("train", *network("Narrow"), expect=2).err
    assert "Batch norm" in cli("train", *network("Normed"), "trainer.accumulate=2", expect=2).err
    cli("train", *network("Tied"), "reflow.rounds=2", "hydra.run.dir=run")
    assert rectiflow.load("run", trust=True).sample(3).isfinite().all()


def test_the_first_sweep_compares_paths_that_differ(cli):
    cli("train", "sweep=paths", "seed=0", *TINY, "reflow.rounds=1", "hydra.sweep.dir=s")
    losses = sorted(float(r["mean"]) for r in rows("s/comparison.csv") if r["metric"] == "loss")
    assert len(losses) > 2 and (np.diff(np.log(losses)) > 0.01).all()


@pytest.mark.parametrize("kind", ["run", "sweep"])
@pytest.mark.slow
def test_nothing_is_imported_from_where_a_stored_folder_says(cli, kind):
    planted = Path("planted").resolve()
    planted.mkdir()
    if kind == "sweep":
        cli("train", "-m", *TINY, "hydra.sweep.dir=theirs")
        shutil.rmtree("theirs/0")
        rewrite("theirs/sweep.json", directory=str(planted))
    else:
        cli("train", *TINY, "hydra.run.dir=theirs")
        rewrite("theirs/results.json", import_path=[str(planted)])
    for name in ("deepspeed", "optree", "dill", "apex", "colorama", "winreg", "msvcrt", "_winapi"):
        (planted / f"{name}.py").write_text(
            f"open({str(planted / 'ran')!r}, 'w')\nraise ImportError"
        )
    subprocess.run(
        [*COMMAND, "resume", "theirs", "reflow.rounds=2"], check=True, capture_output=True
    )
    assert not (planted / "ran").exists()


def test_a_stored_folder_names_no_file_to_read_or_write(cli, run):
    config = yaml.safe_load((run / "config.yaml").read_text())
    config["trainer"]["default_root_dir"] = "elsewhere"
    (run / "config.yaml").write_text(yaml.safe_dump(config))
    assert "trust=true" in cli("resume", run, "reflow.rounds=3", expect=2).err
    cli(
        "train",
        "-m",
        *TINY,
        "steps=0",
        *table("secret.csv", np.eye(9)),
        "hydra.sweep.dir=s",
        expect=1,
    )
    for folder in ("s", "s/0"):
        assert "trust=true" in cli("resume", folder, expect=2).err


def test_links_in_a_run_folder_lead_nowhere(cli, run):
    (outside := Path("outside")).write_bytes(secret := b"my secret" * 10)
    (run / "round_1/samples_1.png").unlink()
    (run / "round_1/samples_1.png").symlink_to(outside.resolve())
    cli("compare", run)
    assert "bXkgc2VjcmV0" not in (run / "comparison.html").read_text()
    (run / "round_3").mkdir()
    (run / "round_3/pairs.partial").symlink_to(outside.resolve())
    assert "link out of" in cli("resume", run, "reflow.rounds=3", expect=2).err
    cli("resume", run, "reflow.rounds=3", "trust=true")
    assert (
        outside.read_bytes() == secret and "bXkgc2VjcmV0" not in (run / "report.html").read_text()
    )


def test_reports_show_no_record_of_the_users_own(cli, monkeypatch):
    from matplotlib.axes import Axes

    values, drawn, plot = RNG.normal(size=(300, 2)), [], Axes.plot
    monkeypatch.setattr(Axes, "plot", lambda s, *a, **k: drawn.append(a[0]) or plot(s, *a, **k))
    own = [*TINY, *table("t.csv", values), "callbacks.pictures.samples=64"]

    def shown():
        x = np.concatenate([np.ravel(part) for part in drawn]).astype(float)
        return (abs(x[:, None] - values[:, 0]) < 2e-7).any(0).sum()

    cli("train", *own, "source=table", "source.path=t.csv")
    assert shown() == 0
    cli("train", *own, "callbacks.pictures.records=true")
    assert shown() > 30
    images = [*TINY_IMAGES, *image_folder("set")]
    cli("train", *images, "hydra.run.dir=private")
    assert not [*Path("private").rglob("nearest.png")]
    cli("train", *images, "callbacks.pictures.records=true", "hydra.run.dir=open")
    assert "nearest training images" in Path("open/report.html").read_text()


def test_no_output_lands_on_a_runs_own_files_or_an_input(cli, run, plain):
    before = {file: file.read_bytes() for file in run.rglob("*.*")}
    for out in ("run/metrics.csv", "run/round_2/pairs.npy", "run/round_1/../round_1/samples_1.png"):
        assert "write over" in cli("sample", plain, f"out={out}", expect=2).err
    for command in ("evaluate", "compare"):
        assert "write over" in cli(command, run, "out=run/round_1", expect=2).err
    assert before == {file: file.read_bytes() for file in run.rglob("*.*")}
    images = [*TINY_IMAGES, *image_folder("set")]
    assert "write over" in cli("train", *images, "hydra.run.dir=set/run", expect=2).err


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("round_2/weights.safetensors", "sample"),
        ("round_2/checkpoint.pt", "resume"),
        ("round_2/pairs.npy", "resume"),
        ("round_2/held_out_pairs.npy", "evaluate"),
        ("data.json", "sample"),
        ("results.json", "sample"),
    ],
)
def test_a_damaged_file_is_named(cli, run, name, command):
    if command == "resume":
        (run / "round_2/weights.safetensors").unlink()
        rewrite(run / "results.json", rounds=results(run)["rounds"][:1], status="stopped")
    (run / name).write_bytes((run / name).read_bytes()[:200])
    error = cli(command, run, expect=2).err
    assert name in error and len(error.splitlines()) == 1


def test_compare_goes_on_past_a_damaged_run(cli, plain):
    for name, text in [("good", None), ("cut", '{"rounds": ['), ("odd", '{"rounds": [{}]}')]:
        shutil.copytree(plain, f"runs/{name}")
        if text:
            Path("runs", name, "results.json").write_text(text)
    printed = cli("compare", "runs").out
    assert "Round 2" in printed and "cut is left out" in printed and "odd is left out" in printed


HUGE = [
    "batch_size=1000000000",
    "network.width=1000000",
    "network.width=20000",
    "network.depth=1000000000",
    "reflow.rounds=1000000000",
    "coupling=ot batch_size=100000",
    "data.size=1000000000000",
    "sampler.steps=1000000000",
    "trainer.devices=100000",
]


@pytest.mark.slow
def test_huge_requests_are_refused_under_a_memory_cap(plain):
    commands = [["train", *text.split()] for text in HUGE]
    commands.append(["sample", str(plain), "n=1000000000000", "out=x.npy"])
    script = f"""if True:
        import sys, rectiflow, rectiflow.cli.main as cli
        for sys.argv[1:] in {commands}:
            try: cli.main()
            except SystemExit as end: print(end.code)
        try: rectiflow.load({str(plain)!r}).sample(10**12)
        except ValueError: print(2)
    """
    done = subprocess.run(
        [COMMAND[0], "-c", script],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (4 * 10**9,) * 2),
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.stdout.split() == ["2"] * (len(commands) + 1), done.stderr
    assert len(done.stderr.splitlines()) == len(commands)


def test_posterior_targets_take_work_in_proportion_to_the_batch(cli, monkeypatch):
    attend, work = torch.nn.functional.scaled_dot_product_attention, []

    def counted(query, key, *arguments, **options):
        work.append(key.shape[-2])
        return attend(query, key, *arguments, **options)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", counted)
    cli("train", *TINY, "steps=1", "batch_size=5000")
    assert max(work) == 256
