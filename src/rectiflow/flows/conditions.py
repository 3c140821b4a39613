"""Conditions: named tensors of shape (n, ...), which reach the network as keywords."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Generator, Tensor

from rectiflow.errors import Refused, require, require_number
from rectiflow.flows.precision import wide
from rectiflow.flows.randomness import uniform

Condition = dict[str, Tensor]


def rows_of(condition: Condition, rows: Any) -> Condition:
    return {name: value[rows] for name, value in condition.items()}


def moved_to(condition: Condition, device: torch.device) -> Condition:
    return {name: value.to(device) for name, value in condition.items()}


class Conditioning:
    """What a flow is conditioned on. This one takes no label, and passes other tensors through."""

    discrete = True  # Whether many points share each condition, and a flow can draw one itself.
    attended = 0  # How many leading features of `given` are numbers that a network may attend over.

    def network_settings(self) -> dict[str, Any]:
        """What the network's constructor must be told."""
        return {}

    def of_data(self, x: Tensor, beside: Condition, generator: Generator | None) -> Condition:
        """The condition of data points x, in the user's units, with their `label` or `given`."""
        return {}

    def velocity(self, model: Callable[..., Tensor], x: Tensor, condition: Condition) -> Tensor:
        """v at x of shape (n, ...), where `model` takes x and the network's keywords."""
        return model(x, **condition)

    def target(self, target: Tensor, condition: Condition) -> Tensor:
        """What that is trained towards, from the path's own target."""
        return target

    def groups(self, condition: Condition) -> Tensor | None:
        """A coupling matches only within a group, so that each condition's noise stays unbiased."""
        if not condition:
            return None
        flat = [wide(value.reshape(len(value), -1)) for value in condition.values()]
        groups: Tensor = torch.cat(flat, 1).unique(dim=0, return_inverse=True)[1]
        return groups

    def for_training(self, condition: Condition, generator: Generator | None) -> Condition:
        """What the network is shown of a training point's condition."""
        return condition

    def blank(self) -> Condition | None:
        """The single row that stands for no condition, if training ever showed it."""
        return {}

    def sample(self, n: int, generator: Generator) -> Condition:
        """Conditions for n samples, where the user gave none."""
        return {}

    def read(self, label: Any) -> Condition:
        """The condition that the user's `label=` asks for."""
        raise Refused("This model takes no label: train one with conditional=true.")

    def names(self, condition: Condition) -> list[str] | None:
        """Each row's label, as the user knows it."""
        return None


class Labels(Conditioning):
    """A class, as the keyword `label`: indices of shape (n,), with −1 for none.

    Args:
        classes: each class's share of the data by name, or their number.
        dropout: the share of labels that training leaves out. Guidance needs some.
    """

    def __init__(self, classes: Mapping[str, float] | int, dropout: float = 0.1) -> None:
        require_number("label_dropout", dropout, 0, 0.99)
        even = isinstance(classes, int)
        self.classes = dict.fromkeys(map(str, range(classes)), 1.0) if even else dict(classes)  # type: ignore[arg-type]
        self.dropout = dropout

    def network_settings(self) -> dict[str, Any]:
        return {"classes": len(self.classes)}

    def of_data(self, x: Tensor, beside: Condition, generator: Generator | None) -> Condition:
        return {"label": beside["label"]} if "label" in beside else {}

    def groups(self, condition: Condition) -> Tensor | None:
        return condition["label"] if len(condition) == 1 else super().groups(condition)

    def for_training(self, condition: Condition, generator: Generator | None) -> Condition:
        label = condition["label"]
        dropped = uniform(len(label), generator).to(label.device) < self.dropout
        return condition | {"label": torch.where(dropped, -1, label)}

    def blank(self) -> Condition | None:
        return {"label": torch.tensor([-1])} if self.dropout else None

    def sample(self, n: int, generator: Generator) -> Condition:
        shares = torch.tensor([*self.classes.values()])
        return {"label": torch.multinomial(shares, n, replacement=True, generator=generator)}

    def read(self, label: Any) -> Condition:
        """One name, a name for each sample, or a tensor of indices."""
        index = {name: i for i, name in enumerate(self.classes)}
        if isinstance(label, Tensor):
            require(0 <= label.min() <= label.max() < len(index), "A class index is out of range.")
            return {"label": label.long().flatten()}
        label = label.tolist() if hasattr(label, "tolist") else label
        several = isinstance(label, Sequence) and not isinstance(label, str)
        names = [*map(str, label if several else [label])]
        for name in set(names) - set(index):
            raise Refused(f"There is no class {name!r}. The classes are {', '.join(index)}.")
        return {"label": torch.tensor([index[name] for name in names])}

    def names(self, condition: Condition) -> list[str] | None:
        names = [*self.classes]
        return [names[i] for i in condition["label"].tolist()] if "label" in condition else None
