"""NPY files written a piece at a time, so that they never have to fit in memory."""

from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
from numpy.typing import DTypeLike, NDArray
from torch import Tensor

from rectiflow.files import replacing


def write_header(file: IO[bytes], dtype: DTypeLike, shape: tuple[int, ...]) -> None:
    """Start an NPY file. Its rows follow as plain bytes."""
    layout: Any = np.lib.format.dtype_to_descr(np.dtype(dtype))
    np.lib.format.write_array_header_1_0(
        file, {"descr": layout, "fortran_order": False, "shape": shape}
    )


def write_rows(target: Path, chunks: Iterable[NDArray[Any]], n: int) -> None:
    """Chunks of shape (rows, ...), with n rows in all."""
    with replacing(target) as file:
        for i, chunk in enumerate(chunks):
            if i == 0:
                write_header(file, chunk.dtype, (n, *chunk.shape[1:]))
            file.write(chunk.tobytes())


def mapped(file: Path) -> Tensor:
    # Copy-on-write, because torch wants a writable array. Nothing writes to it.
    return torch.from_numpy(np.load(file, mmap_mode="c"))
