"""Small operations are faster each on one core than shared among the cores."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import torch

# The counts that `one_thread` has set aside. Those cores are still there for separate tasks.
SET_ASIDE: list[int] = []


@contextmanager
def one_thread() -> Iterator[None]:
    threads = torch.get_num_threads()
    SET_ASIDE.append(threads)
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
        SET_ASIDE.remove(threads)


def side_by_side[T, R](work: Callable[[T], R], items: Sequence[T]) -> list[R]:
    threads = max([torch.get_num_threads(), *SET_ASIDE])
    if min(len(items), threads) == 1:
        return [*map(work, items)]
    pool = ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,))
    with one_thread(), pool:
        return [*pool.map(work, items)]
