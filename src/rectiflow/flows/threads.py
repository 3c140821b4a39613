"""Small operations are faster side by side, each on one core, than shared among the cores."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

T = TypeVar("T")
R = TypeVar("R")


def side_by_side(work: Callable[[T], R], items: Sequence[T]) -> list[R]:
    threads = torch.get_num_threads()
    if min(len(items), threads) == 1:
        return [*map(work, items)]
    try:
        with ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,)) as pool:
            return [*pool.map(work, items)]
    finally:
        torch.set_num_threads(threads)
