"""MNIST and CIFAR-10, through torchvision."""

import os
from abc import abstractmethod
from pathlib import Path
from typing import Any

import torch

from rectiflow.data.module import FlowData
from rectiflow.data.points import Dataset, Points, for_inpainting
from rectiflow.errors import Refused
from rectiflow.files import cache_folder


class NamedImages(FlowData):
    """Uses the files in `root`, or downloads them there. The test set is held out."""

    def __init__(
        self,
        root: str | None = None,
        flip: bool = False,
        trusted: bool = True,
        condition: str | None = None,
        **loading: Any,
    ) -> None:
        """A `root` that is not `trusted`, as in somebody else's run, is never written to."""
        super().__init__(**loading)
        self.root = Path(root or os.environ.get("RECTIFLOW_DATA") or cache_folder()).expanduser()
        self.flip, self.download, self.condition = flip, trusted or not root, condition

    @abstractmethod
    def read(self, train: bool) -> tuple[Points, list[str]]: ...

    def open(self, train: bool) -> Any:
        from torchvision import datasets

        name = type(self).__name__
        try:
            return getattr(datasets, name)(self.root, train=train, download=self.download)
        except (OSError, RuntimeError) as error:
            raise Refused(
                f"{name} is not in {self.root} and could not be downloaded. Connect to the network"
                f"{'' if self.download else ' and add trust=true'},"
                " or set data.root (or RECTIFLOW_DATA) to a folder with torchvision's copy."
            ) from error

    def prepare_data(self) -> None:
        self.open(train=False)

    def load(self) -> Dataset:
        (train, classes), (test, _) = self.read(train=True), self.read(train=False)
        return for_inpainting(Dataset(train, test, classes, public=True), self.condition)


class MNIST(NamedImages):
    def read(self, train: bool) -> tuple[Points, list[str]]:
        split = self.open(train)
        return Points(split.data[:, None], split.targets), [*"0123456789"]


class CIFAR10(NamedImages):
    def read(self, train: bool) -> tuple[Points, list[str]]:
        split = self.open(train)
        images = torch.from_numpy(split.data).permute(0, 3, 1, 2).contiguous()
        return Points(images, torch.tensor(split.targets)), split.classes
