"""rectiflow compare"""

from collections.abc import Sequence
from pathlib import Path

from rectiflow.cli.overrides import split
from rectiflow.errors import require
from rectiflow.files import printable
from rectiflow.runs.comparison import find_runs
from rectiflow.runs.comparison_files import write_comparison


def main(arguments: list[str]) -> None:
    folders, options = split(arguments)
    out, metrics = options.pop("out", None), options.pop("metrics", "")
    require(folders, "Give the run folders or sweep folders to compare.")
    require(not options, f"compare takes out= and metrics=, not {', '.join(options)}.")
    names = [name.strip() for name in metrics.strip("[]").split(",") if name]
    compare(folders, Path(out or (folders[0] if len(folders) == 1 else ".")).expanduser(), names)


def compare(folders: list[Path], out: Path, metrics: Sequence[str] = ()) -> None:
    runs = {run.path.resolve(): run for folder in folders for run in find_runs(folder)}
    print(write_comparison([*runs.values()], out, metrics))
    print(f"Comparison: {printable(out / 'comparison.html')} (also .csv, .md and .tex)")
