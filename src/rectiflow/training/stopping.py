"""Stopping on a signal, at a point where nothing is lost."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)


class Stopped(SystemExit):
    """An exit and not an error, so that a sweep does not go on to its next job."""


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
        for number in SIGNALS:
            signal.signal(number, self.note)

    @contextmanager
    def listening(self, wait: bool) -> Iterator[None]:
        before = [signal.getsignal(number) for number in SIGNALS]
        waited, self.waiting = self.waiting, wait
        self.listen()
        try:
            yield
        finally:
            self.waiting = waited
            for number, handler in zip(SIGNALS, before, strict=True):
                signal.signal(number, handler)

    def check(self) -> None:
        self.obey(self.signal)

    def obey(self, agreed: int) -> None:
        """Stop if `agreed`, the signal that any process of the job has had, is not 0."""
        if agreed:
            self.signal = agreed
            raise Stopped(128 + agreed)


STOP = StopRequest()
