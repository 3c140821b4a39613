"""The table of a run: one row per round."""

import math
import re
from collections.abc import Iterable
from typing import Any

Entry = dict[str, Any]  # One element of "rounds" in results.json.

QUALITY = re.compile(r"(w2|fid|fd_\w+?)_(\d+|many|floor)")
LEADING = ("loss", "field_error", "straightness", "transport_cost")
TRAILING = (
    "shape_error",
    "trend_error",
    "detector_auc",
    "detector_auc_floor",
    "invalid",
    "copies",
    "copies_floor",
    *("conditional_nll", "crps", "coverage_90", "calibration_error", "rmse", "spread"),
    *("w1", "w1_floor", "w1_left_out", "w1_previous", "w1_ot_interpolant"),
    *("spectrum_error", "spectrum_error_floor"),
    "label_accuracy_many",
    "nll",
    "bits_per_dimension",
)


def quality_names(names: Iterable[str]) -> list[str]:
    """The main quality scores, from the fewest evaluations to the floor."""

    def place(match: re.Match[str]) -> tuple[str, float]:
        return match[1], float({"many": 1e9, "floor": 2e9}.get(match[2], match[2]))

    return [match[0] for match in sorted(filter(None, map(QUALITY.fullmatch, {*names})), key=place)]


def headline(names: Iterable[str]) -> list[str]:
    present = {*names}
    return [name for name in [*LEADING, *quality_names(present), *TRAILING] if name in present]


def metric_names(entries: Iterable[Entry]) -> list[str]:
    return [*dict.fromkeys(name for entry in entries for name in entry["metrics"])]


def round_label(entry: Entry) -> str:
    return str(entry["name"]).removeprefix("round_")


def summary(entries: list[Entry]) -> tuple[list[str], list[list[Any]]]:
    names = headline(metric_names(entries))
    rows = [
        [round_label(e), e["steps"], e["seconds"], *map(e["metrics"].get, names)] for e in entries
    ]
    return ["round", "steps", "seconds", *names], rows


def number(value: Any, digits: int = 3) -> str:
    if not isinstance(value, float):
        return "–" if value is None else str(value)
    if 10 ** (digits - 1) <= abs(value) < 1e7:
        return f"{value:.0f}"
    return f"{value:#.{digits}g}" if math.isfinite(value) else str(value)


def describe(protocol: dict[str, Any]) -> str:
    return ", ".join(f"{key}: {value}" for key, value in protocol.items() if key != "ranked")
