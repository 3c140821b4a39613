"""Lightning's own callbacks, loggers and arguments, from the command line."""

from pathlib import Path

import pytest
import torch
from helpers import OWN, TINY, results, rows, weights
from torch.testing import assert_close

RUN = [*TINY, "hydra.run.dir=run"]


def stock(name, settings=""):
    return f"+callbacks.{name}={{_target_:lightning.pytorch.callbacks.{name}{settings}}}"


@pytest.mark.filterwarnings("error:::lightning")
def test_stock_callbacks_and_tensorboard_work_and_change_nothing(cli):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    callbacks = [stock("ModelCheckpoint", ",every_n_train_steps:50,save_top_k:-1,dirpath:kept")]
    callbacks += [stock("EarlyStopping", ",monitor:val/loss"), stock("TQDMProgressBar")]
    callbacks += [stock("LearningRateMonitor", ",logging_interval:step")]
    cli("train", *RUN, *callbacks, "logger=tensorboard")
    cli("train", *TINY, "hydra.run.dir=plain")
    assert torch.equal(weights("run"), weights("plain"))
    assert sorted(torch.load(f)["global_step"] for f in Path("kept").iterdir()) == [50, 100]
    assert any("lr-" in row["metric"] for row in rows("run/metrics.csv"))
    board = EventAccumulator("run/round_1/tensorboard").Reload()
    assert {"train/loss", "val/loss", "round/w2_many"} <= {*board.Tags()["scalars"]}


@pytest.mark.parametrize("limit", [stock("Timer", ",duration:{seconds:1}"), "trainer.max_time=1s"])
def test_a_stage_that_ends_early_records_its_true_steps(cli, limit):
    cli("train", *RUN, "steps=200000", limit, "trainer.log_every=10")
    (entry,), log = results("run")["rounds"], rows("run/metrics.csv")
    assert 0 < entry["steps"] == int(log[-1]["step"]) < 20_000
    assert entry["steps"] == torch.load("run/round_1/checkpoint.pt")["global_step"]
    if "max_time" in limit:
        rates = [float(row["value"]) for row in log if row["metric"] == "train/lr"]
        assert rates[-1] < 0.3 * max(rates)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("+trainer.max_steps=5", "use steps"),
        ("+trainer.stratgy=ddp", "Did you mean strategy"),
        ("+trainer.strategy=ddp_spawn", "trainer.devices"),
        ("+trainer.strategy=fsdp", "Lightning refuses"),
        ("trainer.cuda_graph=true", "GPU"),
        ("trainer.max_time=soon", "10min"),
    ],
)
def test_a_trainer_argument_that_cannot_act_is_refused(cli, setting, message):
    assert message in cli("train", *RUN, setting, expect=2).err
    assert not Path("run").exists()


def test_other_trainer_arguments_take_effect(cli):
    cli("train", *RUN, "+trainer.val_check_interval=20")
    checks = [row["step"] for row in rows("run/metrics.csv") if row["metric"] == "val/loss"]
    assert checks == ["20", "40", "60", "80", "100"]


@pytest.mark.slow
def test_fsdp_shards_the_weights_and_trains_as_one_process_does(cli):
    common = [*TINY, *OWN, "optimizer=adamw", "optimizer.fused=false"]
    common += ["+callbacks.shards._target_=odd.Shards"]
    cli("train", *common, "hydra.run.dir=one")
    whole = int(Path("held_0").read_text())
    sharded = ["trainer.devices=2", "+trainer.strategy._target_=odd.ShardedOnCPU"]
    cli("train", *common, *sharded, "hydra.run.dir=two")
    assert all(int(Path(f"held_{rank}").read_text()) < 0.51 * whole for rank in "01")
    assert_close(weights("two"), weights("one"), atol=1e-4, rtol=0)
