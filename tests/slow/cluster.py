"""A SLURM cluster of one node on the loopback address, with its own ports, key and state."""

import getpass
import os
import socket
import subprocess
from contextlib import ExitStack, contextmanager
from unittest import mock

from helpers import free_port, wait_for

# The node claims more than the machine has, and its GPUs are names for harmless devices.
CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
SlurmUser={user}
SlurmdUser={user}
AuthInfo=cred_expire=10,socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0,bf_interval=1
SlurmdParameters=config_overrides
ReturnToService=2
GresTypes=gpu
NodeName={host} NodeAddr=127.0.0.1 CPUs=64 RealMemory=512000 Gres=gpu:8
PartitionName=main Nodes=ALL Default=YES State=UP
"""


def ask(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


@contextmanager
def cluster(folder):
    host, ports = socket.gethostname().split(".")[0], [free_port(), free_port()]
    config = CONFIG.format(host=host, ports=ports, user=getpass.getuser(), folder=folder)
    (folder / "slurm.conf").write_text(config)
    for i in range(8):
        (folder / f"gpu{i}").symlink_to("/dev/null")
    (folder / "gres.conf").write_text(f"Name=gpu File={folder}/gpu[0-7]\n")
    (folder / "key").write_bytes(os.urandom(64))
    for name in ("state", "spool"):
        (folder / name).mkdir()
    munge = ["munged", "--foreground", "--force", f"--socket={folder}/munge.socket"]
    munge += [f"--{name}-file={folder}/{name}" for name in ("key", "pid", "seed")]
    with ExitStack() as stack:
        stack.enter_context(mock.patch.dict(os.environ, SLURM_CONF=str(folder / "slurm.conf")))
        log = stack.enter_context((folder / "log").open("w"))
        for command in (munge, ["slurmctld", "-D"], ["slurmd", "-D"]):
            daemon = subprocess.Popen(command, stdout=log, stderr=log)
            stack.callback(daemon.wait)
            stack.callback(daemon.terminate)
            wait_for((folder / "munge.socket").exists, 10)
        stack.callback(ask, "scancel", "--signal=KILL", "--full", "--partition=main")
        wait_for(lambda: ask("sinfo", "-h", "-o", "%t") == "idle", 60)
        yield
