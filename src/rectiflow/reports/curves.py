"""Training curves, from the runs' metrics.csv."""

import csv
import math
from contextlib import suppress
from statistics import fmean

from rectiflow.reports.charts import Chart, Line
from rectiflow.reports.statistics import Estimate
from rectiflow.reports.summary import Entry
from rectiflow.runs.folder import Run

Member = tuple[Run, Entry]  # One stage of one run.


def losses(run: Run, entry: Entry) -> dict[int, float]:
    """By the stage's own steps. An evaluation has none, and a damaged log only loses its curve."""
    first = sum(e["steps"] for e in run.results["rounds"] if e["round"] < entry["round"])
    file, wanted = run.file("metrics.csv"), [str(entry["round"]), "train/loss"]
    with suppress(OSError, ValueError, IndexError, csv.Error):
        lines = [] if file.is_symlink() else file.read_text("utf-8").split("\n")[1:-1]
        found = {int(r[0]) - first: float(r[3]) for r in csv.reader(lines) if r[1:3] == wanted}
        return {step: loss for step, loss in found.items() if math.isfinite(loss)}
    return {}


def training_charts(groups: dict[str, list[Member]], suffix: str = "") -> dict[str, Chart]:
    """A line for each group of seeds, over the steps that all of them logged.

    The log holds no clock, so that resuming cannot change it. Seconds are at the stage's mean pace.
    """
    by_step, by_time = [], []
    for label, members in groups.items():
        logs = [log for member in members if (log := losses(*member))]
        if logs and (steps := sorted(set(logs[0]).intersection(*logs))):
            points = [Estimate({i: log[step] for i, log in enumerate(logs)}) for step in steps]
            line = Line(label, steps, [p.mean for p in points], [p.interval or 0 for p in points])
            pace = fmean(e["train_seconds"] / max(e["steps"], 1) for _, e in members)
            by_step.append(line)
            by_time.append(line._replace(x=[step * pace for step in steps]))
    return {
        f"Loss against {x.lower()}{suffix}": Chart(lines, x, "Training loss", curves=True)
        for x, lines in [("Steps", by_step), ("Seconds", by_time)]
        if lines
    }
