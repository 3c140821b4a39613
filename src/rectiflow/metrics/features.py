"""Feature extractors. Each takes uint8 images and works in float32, whatever training uses."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from hashlib import sha256
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from rectiflow.errors import Refused, require, require_count
from rectiflow.extras import extra

DINOV2_SIZES = {384: "small", 768: "base", 1024: "large", 1536: "giant"}


class Features(nn.Module, ABC):
    """`metric` names the Fréchet distance in these features, and `suffix` the other scores."""

    metric: str
    suffix: str
    settings = ""
    batch_size = 16
    counted: Mapping[str, float] = {}

    @abstractmethod
    def extract(self, images: Tensor) -> Tensor:
        """Features of shape (n, d), from images of shape (n, C, H, W)."""

    def prepare(self) -> None:
        """Any slow work that must come before the first `extract`."""

    def shrink(self, shape: list[int]) -> bool:
        """Get cheaper for images of this shape, if there is a way left."""
        return False

    def operations(self, shape: list[int]) -> float:
        """For one image."""
        if (key := self.settings) not in self.counted:
            with FlopCounterMode(display=False) as counter:
                self(torch.zeros(1, *shape, dtype=torch.uint8))
            self.counted = {key: float(counter.get_total_flops())}
        return self.counted[key]

    def classify(self, features: Tensor) -> Tensor | None:
        """Each image's class index, if this extractor knows the data's classes."""
        return None

    @torch.no_grad()
    def forward(self, images: Tensor) -> Tensor:
        self.eval()
        parts = images.split(len(images) if images.is_cuda else self.batch_size)
        exact = torch.backends.cudnn.flags(enabled=True, allow_tf32=False)
        with exact, torch.autocast(images.device.type, enabled=False):
            return torch.cat([self.extract(part) for part in parts])

    def fingerprint(self) -> str:
        digest = sha256(self.settings.encode())
        for weight in self.state_dict().values():
            digest.update(weight.cpu().contiguous().numpy().data)
        return f"{type(self).__name__}{self.settings} {digest.hexdigest()[:12]}"


def rgb(images: Tensor) -> Tensor:
    return images[:, :3].expand(-1, 3, -1, -1).contiguous(memory_format=torch.channels_last)


class Inception(Features):
    """The standard FID network, with the TensorFlow-compatible resize behind published figures."""

    metric, suffix = "fid", ""

    def __init__(self, weights: str | None = None) -> None:
        super().__init__()
        extra("torch_fidelity", "fid")
        from torchmetrics.image.fid import NoTrainInceptionV3

        weights = weights and str(Path(weights).expanduser())
        try:
            if weights:  # torch-fidelity unpickles the file, so make sure that it is only tensors.
                torch.load(weights, weights_only=True)
            self.network = NoTrainInceptionV3("inception", ["2048"], weights, antialias=False)
        except Exception as error:
            how = f"read from {weights}" if weights else "downloaded"
            raise Refused(
                f"The Inception weights could not be {how}. Set features.weights to"
                " torch-fidelity's weights-inception-2015-12-05-6726825d.pth, or choose"
                " features=dinov2, or features=classifier for labelled data."
            ) from error
        self.to(memory_format=torch.channels_last)

    def extract(self, images: Tensor) -> Tensor:
        features: Tensor = self.network(rgb(images))
        return features


class DINOv2(Features):
    """The class token of DINOv2, on images resized bicubically to `size` pixels.

    Its scores are named by the model's size. Papers' FD-DINOv2 is of the large one, at 224 pixels.
    """

    def __init__(
        self, name: str = "facebook/dinov2-small", size: int = 224, trusted: bool = True
    ) -> None:
        super().__init__()
        known = trusted or re.fullmatch(r"facebook/dinov2-\w+", name)
        require(known, f"This run loads {name}. If you trust it, add trust=true.")
        require_count("features.size", size, 14, 2048)
        require(size % 14 == 0, f"features.size must be a multiple of 14, not {size}.")
        transformers = extra("transformers", "pretrained")
        transformers.logging.disable_progress_bar()
        try:
            self.network = transformers.Dinov2Model.from_pretrained(name, use_safetensors=True)
        except (OSError, ValueError) as error:
            raise Refused(
                f"Could not load {name}. Connect to the network, set features.name to a local"
                " folder, or choose features=classifier for labelled data."
            ) from error
        width = self.network.config.hidden_size
        self.suffix = f"_dinov2_{DINOV2_SIZES.get(width, 'own')}"
        self.metric, self.size, self.settings = f"fd{self.suffix}", size, f" at {size} px"

    def shrink(self, shape: list[int]) -> bool:
        before, self.size = self.size, min(self.size, 56 if max(shape[1:]) <= 48 else 112)
        self.settings = f" at {self.size} px"
        return self.size < before

    def extract(self, images: Tensor) -> Tensor:
        x = F.interpolate(rgb(images) / 255, self.size, mode="bicubic", antialias=True).clamp(0, 1)
        mean, std = x.new_tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
        features: Tensor = self.network((x - mean) / std).pooler_output
        return features
