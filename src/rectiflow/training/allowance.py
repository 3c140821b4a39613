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
from rectiflow.training.callbacks import FID, Pictures, Probe
from rectiflow.training.callbacks.probe import Costs
from rectiflow.training.inputs import RunData

SHARE, SECONDS = 1 / 3, 25  # Of the training's work; and what any run may take.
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


def halve(probe: Probe, keys: list[str]) -> None:
    """A picture or a loss on a few points still tells something. A distance does not."""
    for key in keys:
        n = getattr(probe, key)
        spare = key == "quick" or (key == "samples" and isinstance(probe, FID))
        setattr(
            probe, key, n // 2 if n // 2 >= probe.least else 0 if spare else min(n, probe.least)
        )


def fit_to_run(probes: dict[str, Probe], inputs: RunData, flow: Flow) -> None:
    """A count that is a plain number costs what it costs: the user has chosen it."""
    run, settings, data = inputs.run, inputs.run.settings, inputs.data.dataset
    counts = {
        probe: keys
        for name, probe in probes.items()
        if (keys := [k for k, v in (settings.callbacks[name] or {}).items() if flexible(v)])
    }
    if not counts or not flow.traits.flat:
        return
    costs, allowed = costs_of(flow, settings.autoguidance != 1), allowance(run, flow)
    fids = [probe for probe in counts if isinstance(probe, FID) and hasattr(probe, "extractor")]
    image = torch.zeros(1, *flow.data.value_shape, dtype=torch.uint8)
    features = {fid: operations(fid.extractor, image) for fid in fids}

    def cost(probe: Probe) -> float:
        points = len(run.stages) * (probe.samples + settings.evaluation.during * probe.quick)
        if not (isinstance(probe, FID) and probe in features and points):
            return points * probe.cost(costs)
        real = min(probe.rows, len(data.train)) + min(probe.samples, len(data.held_out))
        return (
            points * probe.cost(costs) + (points * (len(probe.steps) + 1) + real) * features[probe]
        )

    def fits() -> bool:
        return sum(map(cost, counts)) <= allowed

    if fits():
        return
    for fid in fids:
        if flexible(settings.features.get("size")) and "samples" in counts[fid]:
            fid.extractor.shrink(max(image.shape[2:]))
            features[fid] = operations(fid.extractor, image)
        if flexible(settings.evaluation.reference) and "samples" in counts[fid]:
            counts[fid].append("rows")
    for _ in range(16):
        for probe in [] if fits() else [p for p in counts if cost(p) > allowed / 12]:
            halve(probe, counts[probe])
    for probe in counts:
        if isinstance(probe, Pictures) and cost(probe) > allowed:
            probe.steps = ()
    note(
        "This run scores briefly, to leave its time to training. `rectiflow evaluate` scores in"
        " full, and a count such as callbacks.fid.samples=2048 is kept as it is."
    )
