"""The base of every DataModule."""

from abc import ABC, abstractmethod

from lightning.pytorch import LightningDataModule

from rectiflow.data.points import Dataset


class FlowData(LightningDataModule, ABC):
    """Implement `load`. Batches are indexed from its tensors, so there is no DataLoader to write.

    `prepare_data` is for downloads, and runs on one process before the others load.
    """

    dataset: Dataset
    flip = False  # Whether training mirrors half of the images.

    @abstractmethod
    def load(self) -> Dataset: ...

    def setup(self, stage: str) -> None:
        self.dataset = self.load()
