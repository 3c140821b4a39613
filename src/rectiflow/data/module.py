"""The base of every DataModule."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import torch
from lightning.pytorch import LightningDataModule
from torch import Tensor
from torch.utils import data

from rectiflow.data.points import Dataset, Points
from rectiflow.flows.schedulers import per_sample

Rows = Tensor | tuple[Tensor, Tensor]


@dataclass(eq=False)
class Indexed(data.Dataset[Rows]):
    """Points as a torch Dataset that reads a whole batch at once."""

    points: Points
    flip: bool = False

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, i: int) -> Rows:
        rows = self.__getitems__([i])
        return rows[0] if isinstance(rows, Tensor) else (rows[0][0], rows[1][0])

    def __getitems__(self, indices: list[int]) -> Rows:
        index = torch.tensor(indices)
        x, labels = self.points.read(index), self.points.labels_of(index)
        if self.flip:
            x = torch.where(per_sample(torch.rand(len(x)) < 0.5, x), x.flip(-1), x)
        return x if labels is None else (x, labels)


class FlowData(LightningDataModule, ABC):
    """Implement `load`. `prepare_data` is for downloads, and runs before any process loads.

    The loaders give x of shape (n, ...) in the user's units, or (x, label). They serve any Trainer;
    a run draws its batches from `dataset` itself.
    """

    dataset: Dataset
    flip = False  # Whether training mirrors half of the images.
    sampled = False  # Whether `dataset` is only a sample, which one process takes for all.
    generated = False  # Whether `draw` makes fresh points, so that none need be stored or checked.

    def __init__(self, batch_size: int = 256, num_workers: int = 0) -> None:
        super().__init__()
        self.batch_size, self.num_workers = batch_size, num_workers

    @abstractmethod
    def load(self) -> Dataset:
        """The training and held-out points."""

    def pair_with(self, data: "FlowData") -> None:
        """Before loading, as a paired source: line up with `data`. Rows do so by position."""

    def setup(self, stage: str) -> None:
        if not hasattr(self, "dataset"):
            self.dataset = self.load()

    def train_dataloader(self) -> data.DataLoader[Rows]:
        return self.loader(Indexed(self.dataset.train, self.flip), shuffle=True)

    def val_dataloader(self) -> data.DataLoader[Rows]:
        return self.loader(Indexed(self.dataset.held_out))

    def loader(self, rows: Indexed, **options: Any) -> data.DataLoader[Rows]:
        options |= {"num_workers": self.num_workers, "persistent_workers": self.num_workers > 0}
        return data.DataLoader(rows, self.batch_size, collate_fn=data.default_convert, **options)
