"""Features from a small classifier, trained on the data's own labels with a fixed seed."""

import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save
from torch import Tensor, nn

from rectiflow.data.points import Dataset, Points
from rectiflow.errors import require, require_count
from rectiflow.files import cache_folder, reading, write
from rectiflow.flows.randomness import stream
from rectiflow.metrics.features import Features
from rectiflow.progress import progress

BATCH = 64


class Classifier(Features):
    metric, suffix = "fd_classifier", "_classifier"
    batch_size = 128

    def __init__(self, dataset: Dataset, steps: int = 2000) -> None:
        super().__init__()
        require_count("features.steps", steps, most=10**7)
        require(dataset.classes, "features=classifier needs labelled images: use features=dinov2.")
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(0)
            self.body = nn.Sequential()
            for inputs, outputs, size in [
                (dataset.train.values.shape[1], 16, 5),
                (16, 32, 3),
                (32, 64, 3),
            ]:
                self.body.extend([nn.Conv2d(inputs, outputs, size, 2, size // 2), nn.ReLU()])
            self.body.extend(
                [nn.AdaptiveAvgPool2d(4), nn.Flatten(), nn.Linear(1024, 128), nn.ReLU()]
            )
            self.head = nn.Linear(128, len(dataset.classes))
        self.data, self.steps = dataset.train, steps

    def prepare(self) -> None:
        cache = cache_folder() / "classifiers" / f"{self.data.fingerprint}-{self.steps}.safetensors"
        if not cache.exists():
            self.fit(self.data, self.steps)
            write(cache, save(self.state_dict()))
        with reading(cache):
            self.load_state_dict(load_file(cache))

    def fit(self, data: Points, steps: int) -> None:
        assert data.labels is not None
        optimizer = torch.optim.AdamW(self.parameters(), 4e-3, weight_decay=0.05, fused=True)
        generator = stream("classifier")
        with progress("feature classifier", steps, unit="step") as bar, torch.enable_grad():
            for step in range(steps):
                optimizer.param_groups[0]["lr"] = 4e-3 * (1 - step / steps)
                index = torch.randint(len(data), (BATCH,), generator=generator)
                logits = self.head(self.body(data.read(index).float()))
                optimizer.zero_grad()
                F.cross_entropy(logits, data.labels[index]).backward()
                optimizer.step()
                bar.update()

    def classify(self, features: Tensor) -> Tensor:
        classes: Tensor = self.head(features).argmax(1)
        return classes

    def extract(self, images: Tensor) -> Tensor:
        features: Tensor = self.body(images / 127.5 - 1)
        return features
