"""Comparing runs."""

from collections.abc import Sequence
from pathlib import Path

from rectiflow.errors import require
from rectiflow.files import printable
from rectiflow.reports.comparison import find_runs
from rectiflow.reports.comparison_files import write_comparison
from rectiflow.runs.trust import require_free


def compare(folders: list[Path], out: Path, metrics: Sequence[str] = ()) -> None:
    runs, left_out = find_runs(folders)
    inputs = [path for run in runs for path in run.inputs]
    require_free(out, inputs)
    for path in inputs:
        require(
            Path(path).with_suffix("") != out.resolve() / "comparison",
            f"The comparison would write over {path}. Choose another out=.",
        )
    print(write_comparison(runs, left_out, out, metrics))
    print(f"Comparison: {printable(out / 'comparison.html')} (also .csv, .md and .tex)")
