"""SLURM: which processes are the tasks of one step, and running a job again after its time."""

import os
import re
import signal
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

from rectiflow.progress import note
from rectiflow.training.stopping import STOP, Stopped

MAX_RESTARTS = 100
LEAD = 120  # Seconds before the time limit at which a run saves, unless that is a fifth of it.
NEAR = 900  # A SIGTERM this close to the limit is SLURM's warning, and no request to end.


def restarts() -> int:
    return int(os.environ.get("SLURM_RESTART_COUNT", 0))


def interactive() -> bool:
    """Whether the step is a shell from `srun --pty`, whose other tasks will never call."""
    with suppress(KeyError, psutil.Error):
        task = psutil.Process(int(os.environ["SLURM_TASK_PID"]))
        return task.pid != os.getpid() and task.terminal() is not None
    return os.environ.get("SLURM_JOB_NAME") in ("bash", "interactive")


def task_variables() -> dict[str, str]:
    """torchrun's variables for this process, if srun started it as one of several."""
    env = os.environ
    # A batch script's own process sees SLURM_NTASKS too, but only srun sets the step's count.
    if (size := int(env.get("SLURM_STEP_NUM_TASKS", 1))) == 1 or interactive():
        return {}
    from lightning.fabric.plugins.environments.slurm import SLURMEnvironment

    nodes, names = int(env["SLURM_STEP_NUM_NODES"]), env.get("SLURM_STEP_NODELIST")
    first = SLURMEnvironment.resolve_root_node_address(names or env["SLURM_NODELIST"])
    # Steps of one job may run side by side, so each needs a port of its own.
    port = 15_000 + (int(env["SLURM_JOB_ID"]) * 97 + int(env.get("SLURM_STEP_ID", 0))) % 15_000
    return {
        "MASTER_ADDR": env.get("MASTER_ADDR", "127.0.0.1" if nodes == 1 else first),
        "MASTER_PORT": env.get("MASTER_PORT", str(port)),
        "RANK": env["SLURM_PROCID"],
        "LOCAL_RANK": env["SLURM_LOCALID"],
        "WORLD_SIZE": str(size),
        "LOCAL_WORLD_SIZE": str(size // nodes),
    }


def scontrol(*command: str) -> str | None:
    """What it prints of this job, or None if it fails. An array's own id would name all of it."""
    env = os.environ
    with suppress(KeyError, OSError, subprocess.SubprocessError):
        job = env["SLURM_JOB_ID"]
        if "SLURM_ARRAY_TASK_ID" in env:
            job = f"{env['SLURM_ARRAY_JOB_ID']}_{env['SLURM_ARRAY_TASK_ID']}"
        return subprocess.check_output(["scontrol", *command, job], text=True, timeout=20)
    return None


def job_state() -> dict[str, str]:
    return dict(re.findall(r"(\w+)=(\S*)", scontrol("show", "job") or ""))


def seconds(text: str | None) -> float:
    """Of [DAYS-]HH:MM:SS. All else, such as UNLIMITED, is longer than any run."""
    if found := re.fullmatch(r"(?:(\d+)-)?(\d+):(\d+):(\d+)", text or ""):
        days, hours, minutes, rest = (int(n or 0) for n in found.groups())
        return ((days * 24 + hours) * 60 + minutes) * 60 + rest
    return 1e9


def time_left(job: dict[str, str]) -> float:
    return seconds(job.get("TimeLimit")) - seconds(job.get("RunTime"))


def requeue(number: int) -> bool:
    """After a stop on this signal, whether the job will run again. One that is cancelled won't."""
    job = job_state()
    if int(job.get("Restarts", 0)) > restarts():  # SLURM has done it, on pre-emption.
        return True
    ending = job.get("PreemptTime", "None") != "None" or time_left(job) < NEAR
    warned = job.get("JobState", "RUNNING") == "RUNNING" and ending
    wanted = signal.Signals(number).name == "SIGUSR1" or (
        number == signal.SIGTERM and (warned or job.get("Reason") == "TimeLimit")
    )
    if not wanted or job.get("BatchFlag") == "0" or restarts() >= MAX_RESTARTS:
        return False
    return scontrol("requeue") is not None


def warn_before_limit(over: threading.Event) -> None:
    """The limit is read again on waking, since an administrator may have raised it."""
    while (job := job_state()).get("BatchFlag") == job.get("Requeue") == "1":
        pause = time_left(job) - min(LEAD, seconds(job["TimeLimit"]) / 5)
        if over.wait(min(max(pause, 0), 86_400)):
            return
        if pause <= 0:
            return os.kill(os.getpid(), signal.SIGUSR1)


@contextmanager
def requeueing() -> Iterator[None]:
    """Within a batch job: stop shortly before the time limit, and go back into the queue."""
    if "SLURM_JOB_ID" not in os.environ or os.environ.get("RANK", "0") != "0":
        yield
        return
    over = threading.Event()
    try:
        with STOP.listening(wait=False):
            if threading.current_thread() is threading.main_thread():  # Else none would hear.
                threading.Thread(target=warn_before_limit, args=[over], daemon=True).start()
            yield
    except Stopped as stop:
        with STOP.listening(wait=True):  # Being requeued brings a SIGTERM.
            if requeue(stop.signal):
                note("SLURM has requeued the job, which will continue by itself.")
        raise
    finally:
        over.set()


def hand_back(stop: Stopped) -> None:
    """End a submitit job that has saved. It returns only if the job will not run again."""
    if signal.Signals(stop.signal).name == "SIGUSR2":
        with suppress(Exception):  # submitit's handler requeues and exits, or says why it cannot.
            signal.raise_signal(stop.signal)
    elif requeue(stop.signal):
        raise stop  # A result would tell the submitter that the job is over.
