"""metrics.csv, which is always written, and the interface of further loggers."""

import csv
import io
from pathlib import Path
from typing import Any

from rectiflow.files import write
from rectiflow.runs.folder import Run

HEADER = ["step", "round", "metric", "value"]


class Logger:
    """Logs nothing beyond metrics.csv. Subclasses send the same values elsewhere."""

    def start(self, run: Run) -> None: ...

    def log(self, step: int, round: int, values: dict[str, float], pictures: list[Path]) -> None:
        """Names begin with train/, quick/ (evaluation during a round) or round/ (after it)."""

    def finish(self, run: Run, exit_code: int) -> None: ...


def as_csv(rows: list[list[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()


class Journal:
    """One row per value. Without a logger, as on all processes but the first, it writes nothing."""

    def __init__(self, run: Run, logger: Logger | None) -> None:
        self.file, self.logger = run.file("metrics.csv"), logger

    def rewind(self, round: int, step: int) -> None:
        """Drop what a killed run logged after its checkpoint, since that will be logged again."""
        if self.logger:
            # A last line without its newline was cut short.
            lines = self.file.read_text("utf-8").split("\n")[1:-1] if self.file.exists() else []
            kept = [
                row
                for row in csv.reader(lines)
                if int(row[1]) < round or (int(row[0]) <= step and not row[2].startswith("round/"))
            ]
            write(self.file, as_csv([HEADER, *kept]))

    def log(
        self, step: int, round: int, values: dict[str, float], pictures: list[Path] | None = None
    ) -> None:
        if self.logger:
            with self.file.open("a", encoding="utf-8") as file:
                file.write(as_csv([[step, round, name, f"{v:.8g}"] for name, v in values.items()]))
            self.logger.log(step, round, values, pictures or [])
