"""What the shipped networks have in common."""

from inspect import signature
from typing import Any, Self

from torch import nn


class Network(nn.Module):
    """Maps x of shape (n, ...) and t of shape (n,) to a tensor shaped like x.

    With `classes`, it takes `label` of shape (n,), where −1 is none. With `spans`, it takes
    MeanFlow's `span` of shape (n,). With `given_shape`, it takes `given` of shape (n, ...). It
    keeps its arguments, for a saved flow to rebuild it.
    """

    built_with: dict[str, Any]

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        network = super().__new__(cls)
        named = signature(cls.__init__).bind_partial(network, *arguments).arguments
        vars(network)["built_with"] = dict([*named.items()][1:]) | keywords
        return network
