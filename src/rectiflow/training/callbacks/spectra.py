"""Whether generated series, fields or volumes have the data's spectrum."""

from functools import partial

import torch

from rectiflow.metrics.spectra import power_spectrum, spectrum_error
from rectiflow.reports.array_pictures import spectrum_picture
from rectiflow.training.callbacks.probe import Costs, Evaluation, Probe, Score
from rectiflow.training.callbacks.quality import solved


class Spectrum(Probe):
    """Against held-out data, about each channel's real mean. The floor is training data's."""

    least = 32

    def cost(self, costs: Costs) -> float:
        return costs.sampler

    def measure(self, evaluation: Evaluation, n: int) -> dict[str, Score]:
        flow, data = evaluation.flow, evaluation.data
        if data.images or len(flow.data.value_shape) < 2 or not flow.traits.flat:
            return {}
        chunks = evaluation.over_chunks("sampling", n, partial(solved, flow, flow.sampler))
        made = flow.data.samples(torch.cat([z for z, _ in chunks]))
        real, train = (p.read(p.spread_over(n)).double() for p in (data.held_out, data.train))
        mean = real.mean([0, *range(2, real.ndim)], keepdim=True)
        (ours, bands), (theirs, _), (floor, _) = (
            power_spectrum(x - mean) for x in (made, real, train)
        )
        if evaluation.world.leads and evaluation.folder:
            picture = spectrum_picture(ours.numpy(), theirs.numpy(), bands.numpy())
            evaluation.save_picture("spectrum", picture)
        protocol = evaluation.protocol(n, flow.sampler)
        return {
            "spectrum_error": Score(spectrum_error(ours, theirs), protocol),
            "spectrum_error_floor": Score(spectrum_error(floor, theirs), evaluation.protocol(n)),
        }
