"""The base of every DataModule."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import torch
from lightning.pytorch import LightningDataModule
from lightning_utilities import apply_to_collection
from torch import Tensor
from torch.utils import data

from rectiflow.data.points import Dataset, Points
from rectiflow.flows.schedulers import per_sample

Rows = Tensor | tuple[Tensor, Tensor] | dict[str, Tensor]


@dataclass(eq=False)
class Indexed(data.Dataset[Rows]):
    """Points as a torch Dataset that reads a whole batch at once."""

    points: Points
    flip: bool = False

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, i: int) -> Rows:
        rows = self.__getitems__([i])
        first: Rows = apply_to_collection(rows, Tensor, lambda values: values[0])
        return first

    def __getitems__(self, indices: list[int]) -> Rows:
        index = torch.tensor(indices)
        rows = {"x": self.points.read(index)} | self.points.beside(index)
        if self.flip:
            flipped = per_sample(torch.rand(len(index)) < 0.5, rows["x"])
            rows |= {k: v.flip(-1).where(flipped, v) for k, v in rows.items() if k != "label"}
        if "given" in rows:
            return rows
        return (rows["x"], rows["label"]) if "label" in rows else rows["x"]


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

    def pair_with(self, data: FlowData) -> None:
        """Before loading, as a paired source: line up with `data`. Rows do so by position."""

    def own_source(self) -> FlowData | None:
        """Once loaded: where its flow must start, if the data decides that."""
        return None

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
