"""Stopping on a signal, at a point where nothing is lost."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

# SLURM warns with SIGUSR1 and submitit with SIGUSR2. Windows has neither.
SIGNALS = [s for s in signal.Signals if s.name in ("SIGINT", "SIGTERM", "SIGUSR1", "SIGUSR2")]


def heard() -> list[signal.Signals]:
    """Only the main thread can handle signals."""
    return SIGNALS if threading.current_thread() is threading.main_thread() else []


class Stopped(SystemExit):
    """An exit and not an error, so that a sweep does not go on to its next job."""

    @property
    def signal(self) -> int:
        return int(self.code or 0) - 128


class StopRequest:
    """While `waiting`, a signal only sets a flag. A second Ctrl-C ends the process at once."""

    def __init__(self) -> None:
        self.signal, self.waiting = 0, True

    def note(self, number: int, frame: FrameType | None) -> None:
        if number == self.signal == signal.SIGINT:
            os._exit(128 + number)
        self.signal = number
        if not self.waiting:
            self.check()

    def listen(self) -> None:
        for number in heard():
            signal.signal(number, self.note)

    @contextmanager
    def listening(self, wait: bool) -> Iterator[None]:
        before = [signal.getsignal(number) for number in heard()]
        waited, self.waiting = self.waiting, wait
        self.listen()
        try:
            yield
        finally:
            self.waiting = waited
            for number, handler in zip(heard(), before, strict=True):
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def check(self) -> None:
        self.obey(self.signal)

    def obey(self, agreed: int) -> None:
        """Stop if `agreed`, the signal that any process of the job has had, is not 0."""
        if agreed:
            self.signal = agreed
            raise Stopped(128 + agreed)


STOP = StopRequest()
