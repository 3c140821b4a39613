"""How the processes of one job find each other."""

import os
import socket
from datetime import timedelta

import psutil
import torch
import torch.distributed as dist
from torch.distributed.rendezvous import rendezvous

from rectiflow.errors import Failed

ARRIVAL = timedelta(minutes=5)
PATIENCE = timedelta(hours=6)  # The others wait while the first downloads or decodes.


def connect(rank: int, size: int) -> None:
    place = os.environ.get("RECTIFLOW_RENDEZVOUS", "env://")
    try:
        store = next(rendezvous(place, rank, size, timeout=ARRIVAL))[0]
        attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT")
        store = dist.PrefixStore(f"rectiflow {attempt}", store)  # type: ignore[attr-defined]
        # gloo would listen on the address of the machine's name, which is often the loopback's.
        # Only another machine knows the first one by an address that all can reach.
        if rank == size - 1:
            store.set("first", address_of(os.environ["MASTER_ADDR"]))
        if name := interface_towards(store.get("first").decode()):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", name)
    except dist.DistError as error:
        raise Failed(
            f"The {size} processes did not all meet ({str(error).splitlines()[0]}). Start them with"
            " one srun or torchrun or, for one process, unset WORLD_SIZE and SLURM_STEP_NUM_TASKS."
        ) from error
    store.set_timeout(PATIENCE)
    # Gradients go over NCCL. Flags go over gloo, where they do not stall the GPU.
    backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
    dist.init_process_group(backend, None, PATIENCE, size, rank, store)


def address_of(host: str) -> str:
    """IPv4 if it has one."""
    return str(min(socket.getaddrinfo(host, None), key=lambda found: found[0])[4][0])


def interface_towards(address: str) -> str | None:
    """Connecting a UDP socket only looks up the route, and sends nothing."""
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    with socket.socket(family, socket.SOCK_DGRAM) as probe:
        probe.connect((address, 9))
        own = probe.getsockname()[0]
    interfaces = psutil.net_if_addrs().items()
    return next((name for name, all in interfaces if own in [a.address for a in all]), None)
