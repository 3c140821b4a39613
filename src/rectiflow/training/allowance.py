"""Lowering the counts that say "up to", so that scoring does not swamp a short run.

The cost is counted in operations and not timed. So jobs that do the same work get the same
protocol, on any processor and any number of them.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

from rectiflow.config.parts import flexible
from rectiflow.flows import Flow
from rectiflow.progress import note
from rectiflow.runs.folder import Run
from rectiflow.training.callbacks import FID, Probe
from rectiflow.training.callbacks.probe import Costs
from rectiflow.training.inputs import RunData

SHARE, SECONDS = 0.28, 25  # Of the training's work; and what any run may take.
RATES = {"cpu": 5e10, "mps": 1e12, "cuda": 2e13}  # Operations a second, on the slow side.
ADAPTIVE_EVALUATIONS = 100


def operations(work: Callable[..., Any], *arguments: Any) -> float:
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        work(*arguments)
    return float(counter.get_total_flops())


def costs_of(flow: Flow, autoguided: bool) -> Costs:
    x, condition, generator = flow.start(("costs",), 0, 1)
    field = flow.field(condition, 1.0)
    network = operations(field, x, x.new_full((1,), 0.5))
    field.model, field.nfe = lambda x, t, **_: torch.zeros_like(x), 0
    if not flow.sampler.adaptive:
        flow.sampler(field, x, generator)
    network *= 2 if autoguided or flow.guidance != 1 else 1
    evaluations = field.nfe or ADAPTIVE_EVALUATIONS
    return Costs(network, evaluations * network, flow.data.codec.operations)


def allowance(run: Run, flow: Flow) -> float:
    settings, rate = run.settings, RATES[flow.device.type]
    step = 3 * settings.batch_size * costs_of(flow, False).network
    most = (settings.trainer.max_time or float("inf")) * rate
    stages = [most if s.steps is None else min(s.steps * step, most) for s in run.stages]
    return max(SHARE * sum(stages), SECONDS * rate)


def fit_to_run(probes: dict[str, Probe], inputs: RunData, flow: Flow) -> None:
    run, settings, data = inputs.run, inputs.run.settings, inputs.data.dataset
    counts = [
        (probe, key, getattr(probe, key))
        for name, probe in probes.items()
        for key, value in (settings.callbacks[name] or {}).items()
        if flexible(value) and key in ("samples", "quick")
    ]
    fids = [
        probe for probe in probes.values() if isinstance(probe, FID) and hasattr(probe, "extractor")
    ]
    if not counts or not flow.traits.flat:
        return
    counts += [(fid, "rows", fid.rows) for fid in fids if flexible(settings.evaluation.reference)]
    costs, allowed = costs_of(flow, settings.autoguidance != 1), allowance(run, flow)
    image = torch.zeros(1, *flow.data.value_shape, dtype=torch.uint8)

    def total(features: dict[Probe, float]) -> float:
        """Of the measures that can be lowered. The user has chosen to pay for any other."""
        found = 0.0
        for probe in {probe for probe, _, _ in counts}:
            each, once = probe.cost(costs), 0.0
            if isinstance(probe, FID) and probe.samples:
                each += (len(probe.steps) + 1) * features.get(probe, 0)
                real = min(probe.rows, len(data.train)) + min(probe.samples, len(data.held_out))
                once = real * features.get(probe, 0)
            points = probe.samples + settings.evaluation.during * probe.quick
            found += once + len(run.stages) * points * each
        return found

    def features() -> dict[Probe, float]:
        return {fid: operations(fid.extractor, image) for fid in fids}

    if total(features()) <= allowed:
        return
    for fid in fids if flexible(settings.features.get("size")) else ():
        fid.extractor.shrink(max(image.shape[2:]))
    each = features()
    for halvings in range(12):
        for probe, key, full in counts:
            n = full >> halvings
            spare = key == "quick" or isinstance(probe, FID)
            setattr(probe, key, n if n >= probe.least else 0 if spare else min(full, probe.least))
        for fid in fids:
            fid.rows = max(fid.rows, fid.least)
        if total(each) <= allowed:
            break
    note(
        "This run scores briefly, to leave its time to training. `rectiflow evaluate` scores in"
        " full, and a count such as callbacks.fid.samples=2048 is kept as it is."
    )
