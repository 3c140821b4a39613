"""A table's scores and pictures."""

from functools import partial

import numpy as np
import torch

from rectiflow.metrics import tables
from rectiflow.reports.table_pictures import column_grid, world_map
from rectiflow.training.callbacks.probe import Evaluation, Probe, Score
from rectiflow.training.callbacks.quality import solved

NEAREST = 2000  # Rows whose nearest training row is found.


class TableScores(Probe):
    """As many generated rows as training has, up to `samples`, against the training rows.

    Each floor is the held-out rows in their place.
    """

    def __init__(self, samples: int = 32_768, quick: int = 0, records: bool = False) -> None:
        super().__init__(samples, quick)
        self.records = records
        self.floors: dict[int, dict[str, float]] = {}

    def measure(self, evaluation: Evaluation, n: int) -> dict[str, Score]:
        flow, data = evaluation.flow, evaluation.data
        # Under masks the gaps are filled in, and real rows are then no measure.
        if (
            not data.schema
            or flow.data.times
            or (data.given and data.given.partial and data.train.values.isnan().any())
        ):
            return {}
        # The detector fits a table of many columns slowly, so that gets fewer rows.
        n = min(evaluation.distinct(n), len(data.train), max(2**19 // len(data.schema), 2048))
        chunks, counts = zip(
            *evaluation.over_chunks("sampling", n, partial(solved, flow, flow.sampler)), strict=True
        )
        x = flow.data.samples(torch.cat(chunks)).double().numpy()
        real, held_out = (
            p.read(p.spread_over(n)).double().numpy() for p in (data.train, data.held_out)
        )
        kinds = np.array([column["kind"] for column in data.schema])
        discrete, whole = (
            np.isin(kinds, ["category", "boolean"]),
            np.isin(kinds, ["integer", "boolean"]),
        )
        train = data.train.values[data.train.spread_over(100_000)].double().numpy()

        def scores(rows: tables.Rows) -> dict[str, float]:
            nearest, copies = tables.nearest_rows(rows[:NEAREST], train, discrete)
            return {
                "shape_error": tables.shape_error(rows, real, discrete),
                "trend_error": tables.trend_error(rows, real, discrete),
                "detector_auc": tables.detector_auc(rows, real, discrete),
                "invalid": tables.invalid_share(rows, data.train.values.numpy(), whole),
                "nearest_row": nearest,
                "copies": copies,
            }

        if n not in self.floors:
            self.floors[n] = scores(held_out)
        if evaluation.world.leads and evaluation.folder:
            evaluation.save_picture("columns", column_grid(x, real, data.schema))
            if "latitude" in kinds:
                place = [[*kinds].index(kind) for kind in ("longitude", "latitude")]
                evaluation.save_picture("map", world_map(x[:, place], real[:, place], self.records))
        own = evaluation.protocol(n, flow.sampler, nfe=sum(counts) / len(counts))
        floor = evaluation.protocol(len(held_out), reference=n)
        found = {name: Score(value, own) for name, value in scores(x).items()}
        return found | {f"{name}_floor": Score(v, floor) for name, v in self.floors[n].items()}
