"""Lowering the counts that say "up to", so that scoring does not swamp a short run.

The cost is counted in operations and not timed, so it is the same on any processor. The outcome is
stored, because all the rounds of a run, and all the jobs of a sweep, must be scored alike.
"""

import math
from contextlib import nullcontext

import torch
from filelock import FileLock
from torch.utils.flop_counter import FlopCounterMode

from rectiflow.config.parts import flexible
from rectiflow.files import read_json, reading, write_json
from rectiflow.flows import Flow
from rectiflow.progress import note
from rectiflow.runs.folder import Run
from rectiflow.training.callbacks.probe import Costs, Probe
from rectiflow.training.world import World

SHARE, SECONDS = 1 / 3, 25  # Of the training's work; and what any run may take.
RATES = {"cpu": 5e10, "mps": 1e12, "cuda": 2e13}  # Operations a second, on the slow side.
ADAPTIVE_EVALUATIONS, MOST_HALVINGS = 100, 16


def costs_and_allowance(run: Run, flow: Flow) -> tuple[Costs, float]:
    settings, rate = run.settings, RATES[flow.device.type]
    x, condition, generator = flow.start(("costs",), 0, 1)
    field = flow.field(condition, 1.0)
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        field(x, x.new_full((1,), 0.5))
    field.model, field.nfe = lambda x, t, **_: torch.zeros_like(x), 0
    if not flow.sampler.adaptive:
        flow.sampler(field, x, generator)
    plain = counter.get_total_flops()
    network = plain * (1 if settings.autoguidance == flow.guidance == 1 else 2)
    costs = Costs(
        network, (field.nfe or ADAPTIVE_EVALUATIONS) * network, flow.data.codec.operations
    )
    step, most = 3 * settings.batch_size * plain, (settings.trainer.max_time or math.inf) * rate
    training = sum(most if s.steps is None else min(s.steps * step, most) for s in run.stages)
    return costs, max(SHARE * training, SECONDS * rate)


def flexible_keys(run: Run, name: str) -> list[str]:
    """A plain number costs what it costs: the user has chosen it."""
    settings = run.settings
    keys = [key for key, value in (settings.callbacks[name] or {}).items() if flexible(value)]
    shared = {"size": settings.features.get("size"), "reference": settings.evaluation.reference}
    return keys + [key for key, value in shared.items() if flexible(value) and "samples" in keys]


def fit_to_run(probes: dict[str, Probe], run: Run, flow: Flow, world: World) -> None:
    keys = {name: own for name in probes if (own := flexible_keys(run, name))}
    if not keys or not flow.traits.flat:
        return
    done = dict.fromkeys(keys, 0)

    def lower(name: str) -> None:
        probes[name].lower(keys[name])
        done[name] += 1

    def decide() -> dict[str, int]:
        (costs, allowed), during = costs_and_allowance(run, flow), run.settings.evaluation.during
        for _ in range(MOST_HALVINGS):
            work = {name: probes[name].work(costs, len(run.stages), during) for name in keys}
            for name in keys if sum(work.values()) > allowed else ():
                if work[name] > allowed / 12:
                    lower(name)
        return done

    swept, wanted = (run.path.parent / "sweep.json").exists(), {}
    file = (run.path.parent if swept else run.path) / "scoring.json"
    with world.together():
        if world.leads:
            with FileLock(file.with_name(".scoring.lock")) if swept else nullcontext():
                if not (file.exists() and (swept or run.results["rounds"])):
                    write_json(file, decide())
            with reading(file):
                wanted = {
                    k: min(int(n), MOST_HALVINGS) for k, n in read_json(file).items() if k in keys
                }
    for name, times in world.broadcast(wanted).items():
        for _ in range(times - done[name]):
            lower(name)
    if any(done.values()):
        note(
            "This run scores briefly, to leave its time to training. `rectiflow evaluate` scores in"
            " full, and a count such as callbacks.fid.samples=2048 is kept as it is."
        )
