"""How a process ends: with a message for an expected error, and an exit status."""

import atexit
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from rectiflow.errors import Failed, Refused


@contextmanager
def plain_exit() -> Iterator[None]:
    """Also wraps Hydra's job and callback, where Hydra would add noise or swallow the error."""
    try:
        yield
    except KeyboardInterrupt:
        sys.exit(130)
    except (Refused, Failed, OSError) as error:
        if os.environ.get("RECTIFLOW_DEBUG"):
            raise
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, Refused) else 1)


@contextmanager
def group_exit() -> Iterator[None]:
    """One of several processes skips Python's shutdown, during which gloo's threads can abort."""

    def leave(status: int) -> None:
        distributed = sys.modules.get("torch.distributed")
        if distributed and distributed.is_initialized():
            atexit._run_exitfuncs()
            sys.stdout.flush()
            os._exit(status)

    try:
        yield
    except SystemExit as request:
        leave(request.code if isinstance(request.code, int) else 1)
        raise
    leave(0)
