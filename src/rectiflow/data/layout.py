"""The layout of a text table as people save it: separator, decimal mark, title, header, index.

Only the first lines are looked at. Where they allow two readings, the user is asked to choose.
"""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice, zip_longest
from pathlib import Path

from rectiflow.errors import Refused, require

LINES = 300
NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)*|[.,]\d+)([eE][+-]?\d+)?")
GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+")
DOTTED = re.compile(r"[+-]?[1-9]\d{0,2}(\.\d{3})+")
MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "-", "?"}
WHITESPACE = r"\s+"


@dataclass
class Layout:
    separator: str
    decimal: str
    skipped: int  # Records above the first row of data.
    header: list[str] | None
    width: int
    estimated_rows: int


def is_number(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell))


def records(lines: list[str], separator: str) -> list[list[str]]:
    if separator == WHITESPACE:
        return [line.split() for line in lines]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    return [[cell.strip() for cell in row] for row in reader]


def usual_width(rows: list[list[str]]) -> int:
    numeric = [row for row in rows if any(map(is_number, row))]
    return Counter(map(len, numeric)).most_common(1)[0][0] if numeric else 0


def find_separator(lines: list[str]) -> str:
    # In this order, because a comma beside another separator is a decimal mark.
    candidates = ["\t", ";", "|", ",", WHITESPACE]
    return next((s for s in candidates if usual_width(records(lines, s)) > 1), ";")


def find_decimal(path: Path, body: list[list[str]], separator: str) -> str:
    numbers = [cell for row in body for cell in row if is_number(cell)]
    commas = [cell for cell in numbers if "," in cell]
    points = [cell for cell in numbers if "." in cell]
    if separator == "," and points:
        return "."
    if not commas:
        columns = [
            [cell for cell in cells if is_number(cell)]
            for cells in zip_longest(*body, fillvalue="")
        ]
        mixed = any(len({"." in cell for cell in column}) == 2 for column in columns)
        if points and all(map(DOTTED.fullmatch, points)) and (separator == ";" or mixed):
            raise Refused(
                f"In {path}, {points[0]!r} may have a decimal point or a thousands separator. Set"
                " data.decimal=point, or save the file without thousands separators."
            )
        return "."
    whole = any("," not in cell for cell in numbers)
    require(
        not all(map(GROUPED.fullmatch, commas)) or (separator == ";" and not whole),
        f"In {path}, {commas[0]!r} may have a decimal comma or a thousands separator. Set"
        " data.decimal=comma, or save the file without thousands separators.",
    )
    return ","


def find_layout(
    path: Path, separator: str | None, decimal: str | None, header: bool | None
) -> Layout:
    with path.open(encoding="utf-8-sig") as file:
        lines = [*islice(file, LINES)]
    guessed = separator is None
    rows = records(lines, separator := separator or find_separator(lines))
    width = usual_width(rows)
    require(width, f"{path} has no rows of numbers in its first {LINES} lines.")
    filled = [i for i, row in enumerate(rows) if any(row) and not row[0].startswith("# ")]
    first = next(i for i in filled if len(rows[i]) == width and any(map(is_number, rows[i])))
    above = [i for i in filled if i < first and not {c.lower() for c in rows[i]} <= MISSING]
    # A title has one cell. A header names every column, except perhaps an index or a last comma.
    words = [i for i in above if not any(map(is_number, rows[i]))]
    complete = [i for i in words if width - 1 <= len(rows[i]) and sum(map(bool, rows[i])) > 1]
    if width == 1:
        complete = above[-1:]
    require(
        not (guessed and separator == "," and width == 2 and above and not complete)
        or any("." in cell for cell in rows[first]),
        f"{path} may hold two columns, or one with decimal commas. Set data.separator=comma for"
        " two, or data.separator=semicolon for one.",
    )
    full = [i for i in complete if len(rows[i]) == width and sum(map(bool, rows[i])) >= width - 1]
    require(
        len(full) < 2,
        f"{path} has more than one line of column names ({', '.join(str(i + 1) for i in full)})."
        " Keep one.",
    )
    names = rows[complete[-1]] if complete else None
    if complete and header is not False:  # Whatever follows the header is data, however short.
        first = next(i for i in filled if i > complete[-1])
    if names is None:
        following = [rows[i] for i in filled if i > first]
        if numeric_header(path, rows[first], following) if header is None else header:
            names, first = rows[first], first + 1
    elif header is False:
        names, first = None, complete[-1]
    elif len(names) == width - 1:
        names = [*names, ""] if not any(row[-1] for row in rows[first:] if row) else ["", *names]
    for i in above:
        require(
            names or not any(map(is_number, rows[i])),
            f"Line {i + 1} of {path} has {len(rows[i])} values, where the others have {width}.",
        )
    if names is None:
        first = min(i for i in filled if i >= first or i not in above)
    decimal = decimal or find_decimal(path, rows[first:], separator)
    estimated_rows = path.stat().st_size * len(lines) // sum(map(len, lines))
    return Layout(separator, decimal, first, names and names[:width], width, estimated_rows)


def numeric_header(path: Path, row: list[str], following: list[list[str]]) -> bool:
    """Whether a first row that holds numbers names the columns, as pandas' 0, 1, 2 do."""
    cells = row if row[0] else row[1:]
    whole = all(re.fullmatch(r"[+-]?\d*", cell) for other in following for cell in other)
    if cells == [*map(str, range(len(cells)))] and not (whole and row[0]):
        return True
    unlike = any(
        cell and not is_number(cell) and all(is_number(o[i]) for o in following if len(o) > i)
        for i, cell in enumerate(row)
    )
    fractional = [
        i
        for i in range(len(row))
        if all(re.search("[.,]", "".join(o[i : i + 1])) for o in following)
    ]
    years = (
        len(fractional) > 1
        and len(following) > 10
        and all(row[i].isdigit() and int(row[i]) for i in fractional)
    )
    require(
        not (unlike or years),
        f"The first row of {path} ({', '.join(row[:4])}) may be column names or data. Set"
        " data.header=true or false.",
    )
    return False
