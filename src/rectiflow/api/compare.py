"""Comparing runs."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any

from rectiflow.errors import require
from rectiflow.files import printable
from rectiflow.progress import note
from rectiflow.reports.comparison import Row, find_runs, long_form, pool
from rectiflow.reports.comparison_files import write_comparison
from rectiflow.reports.names import Names
from rectiflow.reports.text import console_text
from rectiflow.runs.trust import require_free

Folder = str | PathLike[str]


def compare(
    paths: Folder | Iterable[Folder],
    out: Folder | None = None,
    metrics: Sequence[str] = (),
    names: Mapping[str, str] | None = None,
) -> Any:
    """A DataFrame with one row for each setting, round and metric, pooled over the seeds.

    Its columns are the settings that vary, then round, metric, mean, ci95, seeds, mark, nfe and
    protocol.

    Args:
        paths: run folders and sweep folders.
        out: a folder to write the page, tables and figures to, with `metrics` as the columns.
        names: what those show for a metric, a setting or a setting's value.
    """
    import pandas as pd

    folders = [paths] if isinstance(paths, str | PathLike) else paths
    target = None if out is None else Path(out).expanduser()
    rows, notes = pooled([Path(folder).expanduser() for folder in folders], target)
    if target:
        write_comparison(rows, notes, target, metrics, Names(names or {}))
    for text in notes:
        note(console_text(text))
    header, records = long_form(rows)
    frame = pd.DataFrame(records, columns=header).astype({"ci95": float, "nfe": float})
    for key in rows[0].setting:
        with suppress(ValueError):
            frame[key] = pd.to_numeric(frame[key])
    return frame


def pooled(folders: list[Path], out: Path | None) -> tuple[list[Row], list[str]]:
    runs, left_out = find_runs(folders)
    if out:
        require_free(out, inputs := [path for run in runs for path in run.inputs])
        for path in inputs:
            require(
                Path(path).with_suffix("") != out.resolve() / "comparison",
                f"The comparison would write over {path}. Choose another out=.",
            )
    rows, notes = pool(runs)
    require(rows, "\n".join(["No run has finished a round.", *map(console_text, notes + left_out)]))
    return rows, notes + left_out


def write_and_print(
    folders: list[Path], out: Path, metrics: Sequence[str] = (), names: dict[str, str] | None = None
) -> None:
    print(write_comparison(*pooled(folders, out), out, metrics, Names(names or {})))
    print(
        f"Comparison: {printable(out / 'comparison.html')} (also .csv, .md, .tex and PDF figures)"
    )
