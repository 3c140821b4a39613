"""Turning an expected error into a message and an exit status."""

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
