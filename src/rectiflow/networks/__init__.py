"""Networks: (x, t, **condition) -> a tensor shaped like x."""

from rectiflow.networks.dit import DiT
from rectiflow.networks.mlp import MLP
from rectiflow.networks.pretrained import Diffusers, Pretrained
from rectiflow.networks.residual import Residual
from rectiflow.networks.unet import UNet

__all__ = ["MLP", "DiT", "Diffusers", "Pretrained", "Residual", "UNet"]
