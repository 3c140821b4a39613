"""The codec of latent flows: a pretrained diffusers autoencoder."""

import copy
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from rectiflow.errors import Refused, require
from rectiflow.extras import extra
from rectiflow.flows.codecs import Codec

DEFAULT = "stabilityai/sd-vae-ft-mse"
PIXELS_AT_ONCE = 2**17


@cache
def pretrained(name: str, download: bool) -> tuple[Any, str]:
    """The network and its weights' fingerprint. A pipeline keeps it in a folder of its own."""
    diffusers = extra("diffusers", "pretrained")
    options = {"use_safetensors": True, "low_cpu_mem_usage": False}
    for folder in (None, "vae"):
        try:
            network = diffusers.AutoModel.from_pretrained(
                name, subfolder=folder, local_files_only=not download, **options
            )
        except OSError, ValueError:
            continue
        require(hasattr(network, "decode"), f"{name} is no autoencoder. Check codec.name.")
        digest = sha256()
        for weight in network.state_dict().values():
            digest.update(weight.contiguous().numpy().data)
        return network.eval().requires_grad_(False), digest.hexdigest()[:12]
    raise Refused(
        f"Could not load the autoencoder {name}. Fetch it with `hf download`, or put its folder"
        " there. For a new run, check codec.name."
    )


class Autoencoder(Codec):
    """Images of shape (n, C, H, W) in [−1, 1], to the means of their latents at unit scale.

    `name` is a Hugging Face model or a local folder. A run stores the name, and not the weights.
    """

    images = True

    def __init__(self, name: str = DEFAULT) -> None:
        self.name = str(Path(name).resolve()) if Path(name).is_dir() else name

    def fit(self, x: Tensor) -> None:
        require(
            x.ndim == 4 and x.abs().max() <= 1, "codec=autoencoder needs images: use data=folder."
        )
        network, self.fingerprint = pretrained.__wrapped__(self.name, download=True)
        channels = network.config.in_channels
        require(x.shape[1] == channels, f"{self.name} needs data.channels={channels}.")
        self.scale = network.config.get("scaling_factor") or 1.0
        self.shift = network.config.get("shift_factor") or 0.0
        factor = 64 // latent(network, torch.zeros(1, channels, 64, 64)).shape[2]
        require(
            x.shape[2] % factor == x.shape[3] % factor == 0,
            f"{self.name} needs a data.size that is a multiple of {factor}.",
        )
        with torch.device("meta"), FlopCounterMode(display=False) as counter:
            network.to("meta").decode(latent(network, torch.zeros(1, *x.shape[1:])))
        self.operations, self.pixels = float(counter.get_total_flops()), x[0, 0].numel()

    def shared(self) -> Self:
        public = copy.copy(self)
        public.name = Path(self.name).name if Path(self.name).is_absolute() else self.name
        return public

    def network(self) -> Any:
        """A stored name could be anybody's, so only the default is fetched unasked."""
        network, fingerprint = pretrained(self.name, download=self.name == DEFAULT)
        require(
            fingerprint == self.fingerprint,
            f"{self.name} is not the autoencoder that this flow was trained with. Restore it.",
        )
        return network.to("cuda" if torch.cuda.is_initialized() else "cpu")

    def parts(self, x: Tensor) -> list[Tensor]:
        size = max(PIXELS_AT_ONCE // self.pixels, 1)
        return [*x.float().to(self.network().device).split(size)]

    def encode(self, x: Tensor) -> Tensor:
        z = torch.cat([latent(self.network(), part) for part in self.parts(x)])
        return (z.to(x.device) - self.shift) * self.scale

    def decode(self, z: Tensor) -> Tensor:
        parts = self.parts(z / self.scale + self.shift)
        x = torch.cat([self.network().decode(part, return_dict=False)[0] for part in parts])
        return x.to(z.device).clamp(-1, 1)


def latent(network: Any, x: Tensor) -> Tensor:
    code = network.encode(x, return_dict=False)[0]
    return code if isinstance(code, Tensor) else code.mode()
