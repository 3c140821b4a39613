"""One process of a job. `launch` starts it with the folder that holds its order."""

import os
import sys
import time
import traceback
from pathlib import Path

from rectiflow.errors import Failed, Refused
from rectiflow.files import read_json, write_json
from rectiflow.launch.processes import call, die_with
from rectiflow.training.stopping import Stopped


def main(folder: Path) -> int:
    order, rank = read_json(folder / "order.json"), os.environ["RANK"]
    die_with(order["parent"])
    sys.path[:] = order["path"]
    try:
        call(order["task"], order["arguments"])
    except BaseException as error:
        expected = isinstance(error, Refused | Failed | Stopped | OSError)
        report = {
            "rank": rank,
            "time": time.time(),
            "kind": type(error).__name__,
            "message": str(error) if expected else f"{error}\n\n{traceback.format_exc()}",
        }
        write_json(folder / f"{rank}.error", report)
        return 1
    return 0


if __name__ == "__main__":
    status = main(Path(sys.argv[1]))
    sys.stdout.flush()
    # Every file is closed by now. Tearing down a process group whose peer has gone can hang.
    os._exit(status)
