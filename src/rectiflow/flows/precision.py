"""Apple's MPS has no float64, so there the CPU does the little that needs it."""

import torch
from torch import Tensor

WITHOUT_FLOAT64 = {"mps"}


def float64_device(device: torch.device) -> torch.device:
    return torch.device("cpu") if device.type in WITHOUT_FLOAT64 else device


def widenable(x: Tensor) -> Tensor:
    return x.to(float64_device(x.device))


def wide(x: Tensor) -> Tensor:
    return widenable(x).double()
