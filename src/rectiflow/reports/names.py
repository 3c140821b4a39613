"""The names that figures and LaTeX tables show, and which way each metric is better."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

HIGHER_IS_BETTER = re.compile(r"(precision|recall|label_accuracy).*")
NEVER_RANKED = re.compile(
    r"seconds|.*_floor|copies|nearest.*|transport_cost|path_energy"
    r"|coverage_.*|spread|w1_previous|w1_ot_interpolant"
)
SHOWN = {
    **{name: name.upper() for name in ("fid", "kid", "nll", "npe", "ot", "vp", "cfm", "sde")},
    **{name: name.upper() for name in ("mlp", "mnist", "rk4", "crps", "rmse")},
    "w2": "W₂",
    "w1": "W₁",
    "w1_left_out": "W₁, left out",
    "w1_previous": "W₁, previous snapshot",
    "w1_ot_interpolant": "W₁, OT interpolant",
    "conditional_nll": "Conditional NLL",
    "coverage_50": "50% coverage",
    "coverage_90": "90% coverage",
    "fd_dinov2_small": "FD (DINOv2 ViT-S)",
    "fd_dinov2_base": "FD (DINOv2 ViT-B)",
    "fd_dinov2_large": "FD (DINOv2 ViT-L)",
    "fd_classifier": "FD (classifier)",
    "detector_auc": "Detector AUC",
    "unet": "U-Net",
    "dit": "DiT",
    "adamw": "AdamW",
    "cifar10": "CIFAR-10",
    "meanflow": "MeanFlow",
    "i_cfm": "I-CFM",
    "ot_cfm": "OT-CFM",
    "minibatch_ot": "Minibatch OT",
    "semidiscrete_ot": "Semidiscrete OT",
    "schrodinger_bridge": "Schrödinger bridge",
    "logit_normal": "Logit-normal",
    "u_shaped": "U-shaped",
}


@dataclass
class Names:
    """`own` maps a metric, a setting or a setting's value to the text to show for it."""

    own: Mapping[str, str] = field(default_factory=dict)

    def __call__(self, name: str) -> str:
        if known := self.own.get(name, SHOWN.get(name)):
            return known
        plain = re.fullmatch(r"[a-z][a-z0-9_]*", name)  # A path or a dotted key stays as it is.
        return name.replace("_", " ").capitalize() if plain else name

    def metric(self, name: str) -> str:
        """With its arrow, as in "W₂, 1 step ↓"."""
        shown, (family, _, k) = self(name), name.rpartition("_")
        if name not in self.own and re.fullmatch(r"\d+|many|floor", k):
            count = {"1": "1 step", "floor": "real data"}.get(k, f"{k} steps")
            shown = f"{self(family)}, {count}"
        if NEVER_RANKED.fullmatch(name):
            return shown
        return f"{shown} {'↑' if HIGHER_IS_BETTER.fullmatch(name) else '↓'}"

    def setting(self, setting: Mapping[str, str]) -> str:
        """A choice speaks for itself, and a number needs its key."""
        return ", ".join(
            self(v)
            if v in self.own or re.fullmatch(r"(?!True|False)[^\W\d]\w*", v)
            else f"{self(k)} = {v}"
            for k, v in setting.items()
        )
