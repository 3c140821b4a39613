"""What a CUDA graph is to a GPU, for a CPU: kernels noted once, and run again on the same memory.

On a small network, Python, autograd, views and allocation cost as much as the arithmetic. A tape
leaves them out, and computes the very same numbers.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

T = TypeVar("T")


class Tape(TorchDispatchMode):
    """Right only for code that runs the same kernels, whatever its tensors hold."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.calls: list[Callable[[], object]] = []

    def warm_up(self, work: Callable[[], T]) -> T:
        return work()

    def record(self, work: Callable[[], T]) -> T:
        with self:
            return work()

    def replay(self) -> None:
        with torch.inference_mode():
            for call in self.calls:
                call()

    def __torch_dispatch__(
        self, kernel: OpOverload, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        assert kernel is not torch.ops.aten._local_scalar_dense.default, "A tape cannot branch."
        call = partial(kernel._op, *args, **kwargs or {})
        result = call()
        if kernel._schema.is_mutable:
            self.calls.append(call)
        elif not addresses(result) <= addresses(args):  # A view stays true by itself.
            self.calls.append(into(result, kernel, call))
        return result


def addresses(values: Any) -> set[int]:
    """Forward-mode derivatives also make zeros and shapes that have no memory."""
    held = [x for x in tree_leaves(values) if isinstance(x, Tensor) and x.is_cpu]
    return {x.untyped_storage().data_ptr() for x in held if not x._is_zerotensor()}


def into(result: Any, kernel: OpOverload, call: "partial[Any]") -> Callable[[], object]:
    """The call, made to write over its first result."""
    if not isinstance(result, Tensor):
        return lambda: torch._foreach_copy_(result, call())
    if result.ndim:  # A loss's out= form would resize its scalar, and warn.
        for name in kernel.overloadpacket.overloads():
            twin = getattr(kernel.overloadpacket, name)
            if signature(twin) == [*signature(kernel), "Tensor out"]:
                out = {twin._schema.arguments[-1].name: result}
                return partial(twin._op, *call.args, **call.keywords, **out)
    return lambda: result.copy_(call())


def signature(kernel: OpOverload) -> list[str]:
    """With whatever a kernel writes to named `out`."""
    return [f"{a.type} {'out' if a.is_out else a.name}" for a in kernel._schema.arguments]
