"""The module, the DataModules and the callbacks in a stock Trainer, with no Hydra and no run."""

import subprocess
import sys
from pathlib import Path

import lightning
import pytest
import torch
from helpers import ROOT, image_folder, rows
from lightning.pytorch.callbacks import EarlyStopping, LearningRateMonitor
from torch import nn
from torch.testing import assert_close
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

import rectiflow
from rectiflow import FlowMatching, flows
from rectiflow.data.folder import Folder
from rectiflow.data.toy import GaussianRing
from rectiflow.errors import Refused
from rectiflow.metrics.classifier import Classifier
from rectiflow.networks import MLP, UNet

QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
QUIET |= {"enable_model_summary": False, "accelerator": "cpu"}
pytestmark = pytest.mark.filterwarnings("error:You|Total length")


def fit(module, data, steps, **options):
    trainer = lightning.Trainer(max_steps=steps, **QUIET | options)
    trainer.fit(module, data)
    return trainer


def check_script(ranks):
    (step, samples), *others = (torch.load(f"{rank}.pt") for rank in range(ranks))
    assert step == 192 and all(torch.equal(samples, other[1]) for other in others)
    assert_close(samples.mean(0), torch.tensor([3.0, 3]), atol=0.2, rtol=0)
    assert_close(samples.std(0), torch.tensor([0.5, 2]), atol=0.35, rtol=0)
    resumed = rows("logs/lightning_logs/version_1/metrics.csv")
    assert min(int(row["step"]) for row in resumed) >= 96
    assert any(row["train/loss"] for row in resumed) and any(row["val/loss"] for row in resumed)


def test_a_stock_trainer_trains_resumes_and_samples(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tests/own")
    from own_trainer import main
    from trouble import Small

    main("auto", 96)
    main("auto", 192, "kept/last.ckpt")
    check_script(1)
    last = max(Path("kept").glob("*step=192*"))
    restored = FlowMatching.load_from_checkpoint(last, network=Small([2], 32), weights_only=True)
    assert torch.equal(restored.flow().sample(4000), torch.load("0.pt")[1])


@pytest.mark.slow
def test_the_same_script_under_ddp():
    for arguments in (["96"], ["192", "kept/last.ckpt"]):
        command = [sys.executable, ROOT / "tests/own/own_trainer.py", "ddp", *arguments]
        subprocess.run(command, check=True, timeout=240)
    check_script(2)


def test_a_datamodule_and_the_callbacks_work_alone():
    callbacks = [rectiflow.Straightness(128, steps=8), rectiflow.Wasserstein(256, steps=[1])]
    callbacks += [rectiflow.WeightAverage(0.9), EarlyStopping("w2_many", stopping_threshold=9)]
    module = FlowMatching(MLP([2], width=32), coupling=flows.OptimalTransport())
    trainer = fit(module, GaussianRing(6400, batch_size=64), 500, callbacks=callbacks)
    scores = trainer.callback_metrics
    assert module.step == trainer.global_step == 100
    assert 0 < scores["straightness"] < 1 and scores["w2_floor"] < scores["w2_1"] < 3


def test_fid_works_on_a_users_own_loader():
    image_folder("set")
    data = Folder("set", size=8, batch_size=8)
    data.setup("fit")
    features = Classifier(data.dataset, steps=5)
    images = torch.cat([x for x, _ in data.train_dataloader()])
    module = FlowMatching(UNet([3, 8, 8], channels=[8]))
    fid = rectiflow.FID(16, features=features)
    scores = fit(module, DataLoader(images, 9), 4, callbacks=[fid]).callback_metrics
    assert scores["fd_classifier_many"] > 0 and "fd_classifier_floor" in scores


def test_labels_in_tuples_condition_the_flow():
    label = (torch.arange(2048) % 4 == 0).long()
    x = 4 * label[:, None] + 0.3 * torch.randn(2048, 2)
    module = FlowMatching(MLP([2], classes=2, width=32))
    fit(module, DataLoader(TensorDataset(x, label), 128, shuffle=True), 250)
    flow = module.flow()
    assert abs(flow.sample(500, label=1).mean() - 4) < 0.3
    assert abs((flow.sample(2000)[:, 0] > 2).float().mean() - 0.25) < 0.05


class Prompted(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(3, 32), nn.SiLU(), nn.Linear(32, 1))

    def forward(self, x, t, prompt):
        return self.layers(torch.cat([x, t[:, None], prompt], 1))


class Endless(IterableDataset):
    def __iter__(self):
        while True:
            prompt = torch.randn(128, 1)
            yield {"x": 2 * prompt + 0.2 * torch.randn(128, 1), "prompt": prompt}


def test_named_tensors_of_an_endless_stream_reach_the_network():
    module = FlowMatching(Prompted(), optimizer=lambda p: torch.optim.Adam(p, 2e-2))
    fit(module, DataLoader(Endless(), None), 300)
    assert abs(module.flow().sample(500, given={"prompt": [[1.0]]}).mean() - 2) < 0.2
    with pytest.raises(Refused, match="does not take"):
        fit(FlowMatching(MLP([1])), DataLoader(Endless(), None), 1)


def test_a_callback_measures_on_endless_loaders():
    class Noise(IterableDataset):
        def __iter__(self):
            return iter(lambda: torch.randn(2), None)

    loader, limits = DataLoader(Noise(), 64), {"val_check_interval": 5, "limit_val_batches": 2}
    probe = rectiflow.Wasserstein(128, steps=[])
    trainer = lightning.Trainer(max_steps=5, callbacks=[probe], **limits, **QUIET)
    trainer.fit(FlowMatching(MLP([2])), loader, loader)
    assert trainer.callback_metrics["w2_many"] < 1


def test_arrays_with_three_axes_are_not_clamped_and_draws_differ():
    module = FlowMatching(MLP([1, 4, 4], width=16))
    fit(module, DataLoader(3 * torch.randn(512, 1, 4, 4), 64), 8)
    flow, generator = module.flow(), torch.Generator()
    assert abs(flow.sample(500).std() - 3) < 0.3
    assert not torch.equal(flow.source.draw(4, generator), flow.source.draw(4, generator))


def test_every_parameter_group_is_scheduled_and_an_objective_trains(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tests/own")
    from odd import Weighted, two_groups

    module = FlowMatching(MLP([2]), objective=Weighted(), optimizer=lambda p: two_groups(p, 0.01))
    monitor, logger = LearningRateMonitor("step"), lightning.pytorch.loggers.CSVLogger("logs")
    options = {"callbacks": [monitor], "logger": logger, "log_every_n_steps": 1}
    fit(module, DataLoader(torch.randn(640, 2), 64), 10, **options)
    low, high = (torch.tensor(rates) for rates in monitor.lrs.values())
    assert_close(10 * low, high)
    assert len(high.unique()) > 3 and module.objective.log_error != 0


def test_a_flow_around_a_users_own_network_is_saved_and_loaded():
    module = FlowMatching(Prompted())
    fit(module, DataLoader(Endless(), None), 2)
    module.flow().save("model")
    with pytest.raises(Refused, match="network="):
        rectiflow.load("model")
    given = {"prompt": torch.ones(1, 1)}
    loaded = rectiflow.load("model", network=Prompted())
    assert torch.equal(loaded.sample(9, given=given), module.flow().sample(9, given=given))


def test_a_checkpoint_is_not_loaded_under_other_parts():
    path = flows.Interpolant(flows.Polynomial(3))
    trainer = fit(FlowMatching(MLP([2]), path=path), DataLoader(torch.randn(64, 2), 32), 2)
    trainer.save_checkpoint("a.ckpt")
    FlowMatching.load_from_checkpoint("a.ckpt", network=MLP([2]), path=path)
    with pytest.raises(Refused, match=r"path=Interpolant\(scheduler=Polynomial\(power=3\)"):
        FlowMatching.load_from_checkpoint("a.ckpt", network=MLP([2]))


class Sequences(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.out = nn.Embedding(6, 16), nn.Linear(64, 20)
        self.mix = nn.Sequential(nn.Flatten(), nn.Linear(64, 64), nn.SiLU())

    def forward(self, x, t):
        return self.out(self.mix(self.embed(x) * t[:, None, None])).view(-1, 4, 5)


@pytest.mark.parametrize("source", ["mask", "uniform"])
def test_token_sequences_train_through_the_same_module(source):
    counting = (torch.randint(5, (1024, 1)) + torch.arange(4)) % 5
    adam = {"optimizer": lambda p: torch.optim.Adam(p, 2e-2)}
    module = FlowMatching(Sequences(), space=flows.Categorical(5, source), **adam)
    fit(module, DataLoader(counting, 128, shuffle=True), 250)
    x = module.flow().sample(500)
    assert x.dtype == torch.long and len(x[:, 0].unique()) == 5
    assert (x.diff() % 5 == 1).all(1).float().mean() > 0.9
    with pytest.raises(Refused, match="not in Categorical"):
        fit(FlowMatching(Sequences(), space=flows.Categorical(4)), DataLoader(counting, 128), 1)


def test_columns_of_very_different_sizes_are_all_learnt():
    mean, spread = torch.tensor([5e4, 0.02]), torch.tensor([1e4, 1e-3])
    rows = DataLoader(mean + spread * torch.randn(4096, 2), 256)
    module, probe = rectiflow.FlowMatching(MLP([2], width=16)), rectiflow.Wasserstein(256, steps=[])
    options = {"logger": False, "enable_checkpointing": False, "accelerator": "cpu"}
    trainer = lightning.Trainer(max_epochs=12, callbacks=[probe], **options)
    trainer.fit(module, rows)
    z = (module.flow().sample(2000) - mean) / spread
    assert z.mean(0).abs().max() < 0.15 and (z.std(0) - 1).abs().max() < 0.15
    assert trainer.callback_metrics["w2_many"] < 1.3 * trainer.callback_metrics["w2_floor"] < 1
