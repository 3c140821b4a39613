"""Small operations are faster side by side, each on one core, than shared among the cores."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

import torch

T = TypeVar("T")
R = TypeVar("R")


@contextmanager
def one_thread() -> Iterator[int]:
    """Yields the number of threads that torch had, and gets back afterwards."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield threads
    finally:
        torch.set_num_threads(threads)


def side_by_side(work: Callable[[T], R], items: Sequence[T]) -> list[R]:
    if len(items) == 1 or torch.get_num_threads() == 1:
        return [*map(work, items)]
    with (
        one_thread() as threads,
        ThreadPoolExecutor(threads, "", torch.set_num_threads, (1,)) as pool,
    ):
        return [*pool.map(work, items)]
