"""Networks: (x, t, label, span) -> a tensor shaped like x. Label −1 means no label."""

from rectiflow.networks.dit import DiT
from rectiflow.networks.mlp import MLP
from rectiflow.networks.pretrained import Diffusers
from rectiflow.networks.unet import UNet

__all__ = ["MLP", "DiT", "Diffusers", "UNet"]
