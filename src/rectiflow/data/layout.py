"""The layout of a text table as people save it: separator, decimal mark, title and header.

Only the first lines are looked at. Where they allow two readings, the user is asked to choose.
"""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from itertools import dropwhile, zip_longest
from pathlib import Path

from rectiflow.errors import require

NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)*|[.,]\d+)([eE][+-]?\d+)?").fullmatch
MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "<na>", "-", "?"}
WHITESPACE = r"\s+"
Rows = list[list[str]]


@dataclass
class Layout:
    separator: str
    decimal: str
    skipped: int  # Records above the first row of data.
    header: list[str] | None
    width: int
    codes: list[int]  # The columns of digits that are no numbers, as 007.


def records(lines: list[str], separator: str) -> Rows:
    """With a comment or an empty row as no cells."""
    split = csv.reader(lines, delimiter=separator[0], skipinitialspace=True)
    rows = map(str.split, lines) if separator == WHITESPACE else split
    cleaned = ([cell.strip() for cell in row] for row in rows)
    return [
        row if any(row) and not re.match(r"#(\s|#).", " ".join(row[:1])) else [] for row in cleaned
    ]


def usual_width(rows: Rows) -> int:
    widths = Counter(len(row) for row in rows if row)
    return max(widths, key=lambda width: (widths[width], width), default=0)


def find_separator(lines: list[str]) -> str:
    # In this order, because a comma beside another separator is a decimal mark.
    marks = ["\t", ";", "|", ",", *[WHITESPACE] * all(map(NUMBER, lines[-1].split()[-1:]))]
    return next((mark for mark in marks if usual_width(records(lines, mark)) > 1), ";")


def find_decimal(path: Path, columns: Rows, separator: str) -> str:
    numbers = [[*filter(NUMBER, cells)] for cells in columns]
    commas, points = ([c for cells in numbers for c in cells if mark in c] for mark in ",.")
    mark, marked = (",", commas) if commas and not (separator == "," and points) else (".", points)
    grouped = all(re.fullmatch(rf"[+-]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+", cell) for cell in marked)
    uneven = any(len({mark in cell for cell in cells}) == 2 for cells in numbers)
    require(
        not (marked and grouped and (uneven or (separator == ";") == (mark == "."))),
        f"In {path}, {''.join(marked[:1])!r} may have a decimal mark or a thousands separator. Set"
        f" data.decimal={'comma' if mark == ',' else 'point'}, or save it without separators.",
    )
    return mark


def is_header(path: Path, row: list[str], below: Rows) -> bool:
    """Names are words above numbers, or words that their columns never repeat, or 0, 1, 2."""
    columns = [
        [c for c in cells if c.lower() not in MISSING]
        for cells in zip_longest(*below, fillvalue="")
    ]
    pairs = [
        (cell, cells)
        for cell, cells in zip(row, columns, strict=False)
        if cell.lower() not in MISSING
    ]
    numeric = [(cell, cells) for cell, cells in pairs if cells and all(map(NUMBER, cells))]
    counting = [cell for cell in row if cell] == [*map(str, range(sum(map(bool, row))))]
    fractional = [cell for cell, cells in numeric if all(re.search("[.,]", c) for c in cells)]
    if counting and (not row[0] or any("." in "".join(cells) for _, cells in numeric)):
        return True
    if not any(NUMBER(cell) for cell, _ in pairs):
        return bool(numeric) or (not any(cell in cells for cell, cells in pairs) and bool(pairs))
    years = (
        len(fractional) > 1 and len(below) > 10 and all(c.isdigit() and int(c) for c in fractional)
    )
    require(
        all(NUMBER(cell) for cell, _ in numeric) and not years,
        f"The first row of {path} ({', '.join(row[:4])}) may be column names or data. Set"
        " data.header=true or false.",
    )
    return False


def find_layout(
    path: Path, lines: list[str], separator: str | None, decimal: str | None, header: bool | None
) -> Layout:
    require(any(map(str.strip, lines)), f"{path} has no rows.")
    guessed, rows = (
        separator is None,
        records(lines, separator := separator or find_separator(lines)),
    )
    width, filled = usual_width(rows), [i for i, row in enumerate(rows) if row]
    # A title fills one cell, or few. A header may lack the name of an index, or a last comma.
    first, *rest = after_title(rows, filled, width) or filled
    for i in filled[: filled.index(first)]:
        require(
            not all(map(NUMBER, rows[i])),
            f"Line {i + 1} of {path} has {len(rows[i])} values, where the others have {width}.",
        )
    below, names = [rows[i] for i in rest], None
    if (
        ((not rest and not any(map(NUMBER, rows[first]))) or is_header(path, rows[first], below))
        if header is None
        else header
    ):
        require(rest, f"{path} has no rows.")
        require(
            header
            or len(rest) < 2
            or len(below[0]) != width
            or not names_numbers(below[0], below[1:]),
            f"{path} has more than one line of column names: remove line {rest[0] + 1}.",
        )
        names, first = rows[first], first + 1
        require(
            not (guessed and separator == "," and (len(names), width) == (1, 2))
            or "." in "".join(below[0]),
            f"{path} may hold two columns, or one with decimal commas. Set data.separator=comma"
            " for two, or data.separator=semicolon for one.",
        )
        if len(names) == width - 1:
            names = ["", *names] if any(row[-1] for row in below) else [*names, ""]
        width = max(width, len(names))
    columns = [[*cells] for cells in zip_longest(*filter(None, rows[first:]), fillvalue="")]
    codes = [j for j, cells in enumerate(columns) if any(re.fullmatch(r"0\d+", c) for c in cells)]
    return Layout(
        separator, decimal or find_decimal(path, columns, separator), first, names, width, codes
    )


def after_title(rows: Rows, filled: list[int], width: int) -> list[int]:
    def is_title(i: int) -> bool:
        cells = [cell for cell in rows[i] if cell]
        short = len(rows[i]) < width - 1 or (len(rows[i]) < width and any(map(NUMBER, cells)))
        lone = len(cells) == 1 < width - 1 and not NUMBER(cells[0])
        return short or lone or rows[i][0].startswith("sep=")

    return [*dropwhile(is_title, filled)]


def names_numbers(row: list[str], below: Rows) -> bool:
    """Whether it has words, such as units, above every column of numbers."""
    columns = zip(row, zip(*below, strict=False), strict=False)
    above = [cell for cell, cells in columns if all(map(NUMBER, cells))]
    words = [cell for cell in above if cell.lower() not in MISSING and not NUMBER(cell)]
    return len(words) > 1 and not any(map(NUMBER, above))
