"""The processes of one job, and the little that they need to say to each other."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist

from rectiflow.errors import Refused, require
from rectiflow.progress import progress
from rectiflow.training.rendezvous import connect
from rectiflow.training.stopping import STOP


@dataclass
class World:
    rank: int
    size: int
    device: torch.device

    @classmethod
    def join(cls, accelerator: str) -> World:
        """Join the group that torchrun's environment variables describe, if there is one."""
        rank, size = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
        if size > 1 and not dist.is_initialized():
            connect(rank, size)
        if accelerator == "mps":
            require(torch.backends.mps.is_available(), "This machine has no MPS device.")
            require(size == 1, "MPS serves one process: use trainer.devices=1.")
            return cls(rank, size, torch.device("mps", 0))
        if accelerator == "cpu" or (accelerator == "auto" and not torch.cuda.is_available()):
            return cls(rank, size, torch.device("cpu"))
        world = cls(rank, size, torch.device("cpu"))
        world.device = torch.device("cuda", world.own_gpu())
        torch.cuda.set_device(world.device)
        return world

    def own_gpu(self) -> int:
        """A process may see all its machine's GPUs or, as with --gpus-per-task, only its own."""
        count = torch.cuda.device_count()
        index = int(os.environ.get("LOCAL_RANK", 0)) % max(count, 1)
        names = self.gather(str(torch.cuda.get_device_properties(index).uuid) if count else None)
        require(
            len({*names} - {None}) == self.size,
            f"This needs a GPU for each of {self.size} process(es), and {count} are visible. Lower"
            " trainer.devices, or set trainer.accelerator=cpu.",
        )
        return index

    @classmethod
    def of(cls, device: torch.device) -> World:
        """The group that a user's own Trainer has formed."""
        grouped = dist.is_available() and dist.is_initialized()
        return cls(dist.get_rank(), dist.get_world_size(), device) if grouped else cls(0, 1, device)

    @property
    def leads(self) -> bool:
        """Only the first process writes files."""
        return self.rank == 0

    @property
    def leads_machine(self) -> bool:
        """Machines may each have their own cache, which one process fills."""
        return self.leads or int(os.environ.get("LOCAL_RANK", self.rank)) == 0

    def gather[T](self, value: T) -> list[T]:
        values: list[Any] = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values

    def broadcast[T](self, value: T) -> T:
        values = [value]
        if self.size > 1:
            dist.broadcast_object_list(values, device=torch.device("cpu"))
        return values[0]

    def barrier(self) -> None:
        self.greatest(0)

    def greatest(self, *numbers: int) -> list[int]:
        if self.size == 1:
            return [*numbers]
        agreed = torch.tensor(numbers)
        dist.all_reduce(agreed, dist.ReduceOp.MAX)
        return agreed.tolist()

    @contextmanager
    def together(self) -> Iterator[None]:
        """If one process refuses its input, all do, and none is left waiting for it."""
        refusal = None
        try:
            yield
        except Refused as error:
            refusal = error
        for first in filter(None, self.gather(refusal)):
            raise first

    @contextmanager
    def leader_first(self) -> Iterator[None]:
        """For work that fills a cache, which the others then read."""
        if not self.leads:
            self.wait_for_others()
        with self.together():
            yield
        if self.leads:
            self.wait_for_others()

    def wait_for_others(self) -> None:
        with self.together():
            pass

    def map[T](
        self, title: str, work: Callable[[int], T], items: Sequence[int], stoppable: bool = True
    ) -> Iterator[T]:
        """Share the items out. Every process gets every result, in order."""
        with progress(title, len(items), unit="chunk") as bar:
            for first in range(0, len(items), self.size):
                wave = items[first : first + self.size]
                result = [work(wave[self.rank])] if self.rank < len(wave) else []
                results, signals = zip(*self.gather((result, STOP.signal)), strict=True)
                yield from (value for result in results for value in result)
                bar.update(len(wave))
                if stoppable:
                    STOP.obey(max(signals))
