"""What kind of thing a column holds, and its values as numbers."""

import re
import warnings
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api import types
from pandas.tseries.api import guess_datetime_format

from rectiflow.data.layout import MISSING
from rectiflow.errors import Refused, require
from rectiflow.flows.tables import seconds

KINDS = ("number", "integer", "category", "date", "ignore")
MAX_CATEGORIES = 10_000
IDENTIFIER = re.compile(
    r"(.* )?(id|uuid|guid|barcode)|id .*|(.* )?(e ?mail|phone|ssn)( number| address)?"
    r"|(sample|serial|row|record|case|patient|subject|customer|account|order) (number|no|nr)"
    r"|((first|last|full|patient|customer|user) ?)name|surname"
).fullmatch
PROSE = re.compile(r"(.* )?(comment|note|remark|description)s?").fullmatch
MARKED = r"[-+−(]?\W{0,2}\d[\d.,'’\s]*\W{0,3}"  # A number with separators, a currency or a sign.
WITH_UNIT = r"[+-]?\d+([.,]\d+ ?| )[^\d\s]{1,6}"
Values = NDArray[np.float64]


def words(name: str) -> str:
    """patientID and Patient_Id both give "patient id"."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).lower()


class Column:
    """`read` gives its values, and fills in its entry of the table's `schema`.

    Its cells are indexed by (file, row). Text is looked at once for each distinct cell.
    """

    def __init__(self, cells: pd.Series, decimal: str | None, say: Callable[[str], None]) -> None:
        """`decimal` is None for a file whose columns have types of their own."""
        self.cells, self.name, self.decimal, self.say = cells, str(cells.name), decimal, say
        self.schema: dict[str, Any] = {"name": self.name}
        self.mark = ""

    def read(self, kind: str | None, chosen: bool) -> Values | None:
        """None for a column that is left out. One that is `chosen` by name never is."""
        typed = types.is_numeric_dtype(self.cells) or types.is_datetime64_any_dtype(self.cells)
        typed = typed and kind != "category" and self.cells.count()
        values = self.typed(kind) if typed else self.text(kind, chosen)
        if values is None or (not (kind or chosen) and self.identifies(values)):
            return None
        self.refuse_first(np.isinf(values), "is not a finite number. Correct it.")
        if kind == "integer":
            self.refuse_first(values % 1 > 0, "is not a whole number. Use the kind number.")
        if np.isnan(values).any():
            self.schema["missing"] = self.mark
        return values

    def classes(self, merge: bool) -> tuple[NDArray[np.int64], list[str]]:
        """As a label: each row's index, and the names."""
        text = self.cells.astype(str).str.strip().str.normalize("NFC")
        self.refuse_first(np.asarray(self.cells.isna() | (text == "")), "is no class. Fill it in.")
        codes, names = pd.factorize(text)
        numbers = pd.to_numeric(names.str.replace(",", "."), errors="coerce").to_numpy(float)
        require(
            not merge
            or np.isnan(numbers).any()
            or is_whole(numbers)
            or len(names) <= min(10, len(text) / 20),
            f"data.label takes classes, and {self.name!r} holds measurements. Leave it out, to"
            " model it with the other columns.",
        )
        found = self.categories(pd.Series(names, dtype=object), np.bincount(codes), merge)
        return found.to_numpy(np.int64)[codes], self.schema["values"]

    def identifies(self, values: Values) -> bool:
        known = values[np.isfinite(values)]
        if self.schema["kind"] in ("date", "boolean") or (known % 1).any():
            return False
        return bool(IDENTIFIER(words(self.name)))

    def refuse_first(self, bad: NDArray[np.bool_], problem: str) -> None:
        if bad.any():
            self.refuse(int(bad.argmax()), problem)

    def refuse(self, i: int, problem: str) -> NoReturn:
        (file, row), cell = self.cells.index[i], str(self.cells.iloc[i]).strip()
        raise Refused(
            f"Row {row}, column {self.name!r} of {file} holds {cell[:40]!r}, which {problem}"
        )

    def typed(self, kind: str | None) -> Values:
        if types.is_datetime64_any_dtype(self.cells):
            zone = self.cells.dt.tz
            self.schema |= {"kind": "date"} | ({"zone": str(zone)} if zone else {})
            return seconds(self.cells)
        if kind == "date":
            return self.dates(pd.Series(self.cells.astype("Int64").astype("string")), True)  # type: ignore[return-value]
        values: Values = self.cells.to_numpy(float, na_value=np.nan)
        # Gaps, and the empty lines of a text file, turn whole numbers into floats.
        floated = (self.cells.hasnans or self.decimal) and is_whole(values)
        whole = types.is_integer_dtype(self.cells) or floated
        found = "boolean" if types.is_bool_dtype(self.cells) else "integer" if whole else "number"
        self.schema["kind"] = kind or found
        return values

    def text(self, kind: str | None, chosen: bool) -> Values | None:
        codes, distinct = pd.factorize(self.cells)
        text = pd.Series(distinct, dtype=object).astype(str).str.strip().str.normalize("NFC")
        counts, gap = (
            np.bincount(codes[codes >= 0], minlength=len(text)),
            text.str.lower().isin(MISSING),
        )
        if counts[gap].sum() > (codes < 0).sum():
            self.mark = text[gap].iloc[counts[gap].argmax()]
        swapped = text.str.translate(str.maketrans(",.", ".,")) if self.decimal == "," else text
        numbers = pd.to_numeric(
            swapped.str.normalize("NFKC").str.replace("−", "-").where(~gap), errors="coerce"
        )
        dashed = text.str.fullmatch(r"\d+[-/]\d+")
        numeric = (numbers.notna() | text.str.fullmatch(MARKED) & ~dashed)[~gap].mean() > 0.5
        declared = isinstance(self.cells.dtype, pd.CategoricalDtype) or kind == "category"
        plain = not (declared or kind)
        coded = plain and text.str.fullmatch(r"0\d+").any() and text[~gap].str.isdigit().all()
        if plain and (~gap).any() and text[~gap].str.lower().isin(["true", "false"]).all():
            self.schema["kind"], found = "boolean", (text.str.lower() == "true").where(~gap)
        elif (plain or kind == "date") and (
            found := self.dates(text.where(~gap), bool(kind))
        ) is not None:
            pass
        elif kind not in (None, "category") or (plain and numeric and not coded):
            gap |= text.str.lower() == "none"
            for i in np.flatnonzero(numbers.isna() & ~gap)[:1]:
                self.refuse(int((codes == i).argmax()), self.no_number(text[i]))
            found = numbers
            self.schema["kind"] = kind or (
                "integer" if is_whole(numbers.to_numpy(float)) else "number"
            )
        else:
            gap &= self.decimal is not None  # With types, text is meant as it stands.
            if not (declared or chosen) and is_free(text[~gap], counts[~gap], self.name):
                if text[~gap].str.fullmatch(WITH_UNIT).all():
                    self.refuse(
                        int((codes == (~gap).argmax()).argmax()), "has a unit. Remove those."
                    )
                return None
            own = pd.Series(distinct, dtype=object) if self.decimal is None else text
            found = self.categories(
                own.where(own.map(is_plain), text)[~gap], counts[~gap], not declared
            )
            found = found.reindex(text.index)
        return np.append(np.asarray(found, float), np.nan)[codes]  # type: ignore[no-any-return]

    def no_number(self, cell: str) -> str:
        if re.fullmatch(MARKED, cell):
            return (
                f"has another mark than the file's {self.decimal or '.'!r} (data.decimal), a"
                " thousands separator or a unit. Save plain numbers."
            )
        return "is no number, as the others are. Correct it, or make it a category with data.kinds."

    def categories(self, names: pd.Series, counts: NDArray[Any], merge: bool) -> pd.Series:
        """Spellings that differ in case or a last full stop are one. Aa and AA, say, are not."""
        if merge and len(names):
            keys = names.astype(str).str.normalize("NFKC").str.casefold()
            keys = keys.str.replace(r"\s+", " ", regex=True).str.replace(
                r"(?<=\w)\.$", "", regex=True
            )
            keys = keys.where(
                (keys.str.len() > 2) | (keys == "no"), names.astype(str).str.rstrip(".")
            )
            usual = names.iloc[np.argsort(-counts, kind="stable")].groupby(keys).first()
            merged = keys.map(usual)
            for i in names.index[merged != names][:3]:
                self.say(f"In {self.name!r}, {names[i]!r} is read as {merged[i]!r}.")
            names = merged
        # Padding sorts whole numbers by value, and leaves other names in alphabetical order.
        values = sorted({*names}, key=lambda v: str(v).zfill(20) if str(v).isdigit() else str(v))
        require(
            len(values) <= MAX_CATEGORIES,
            f"The column {self.name!r} has over {MAX_CATEGORIES:,} different values: too many.",
        )
        self.schema |= {"kind": "category", "values": values}
        return names.map({value: i for i, value in enumerate(values)})

    def dates(self, text: pd.Series, needed: bool) -> Values | None:
        first, readings = str(next(iter(text.dropna()), "")), {}
        if needed or re.search(r"\d+\W\w+\W+\d+|[A-Za-z]{3}\W+\d+\W+\d{4}|\d{4}-\d\d$", first):
            with warnings.catch_warnings(action="ignore"):
                formats = [guess_datetime_format(first, day) for day in (False, True)]
            formats += [f.replace("%B", "%b") for f in formats if f]  # May is both.
            if iso := re.match(r"\d{4}-", first):
                formats = ["ISO8601"]
            elif short := re.fullmatch(r"\d\d?([./-])\d\d?\1\d\d(\d\d)?", first):
                year = "%Y" if short[2] else "%y"
                formats = [short[1].join([*order, year]) for order in (("%m", "%d"), ("%d", "%m"))]
            zoned = bool(re.search(r":\d\d(\.\d+)?(Z|[+-]\d\d:?\d\d)$", first))
            readings = {
                f: pd.to_datetime(text, format=f, errors="coerce", utc=zoned) for f in formats if f
            }
        best = max((dates.count() for dates in readings.values()), default=0)
        if best <= text.count() / 2:
            require(
                not needed, f"The column {self.name!r} holds no dates. Write them as 2026-01-31."
            )
            return None
        (format, dates), *others = ((f, d) for f, d in readings.items() if d.count() == best)
        for cell in text[text.notna() & dates.isna()][:1]:
            raise Refused(f"In {self.name!r}, {cell!r} is not a date like {first!r}. Correct it.")
        require(
            all(dates.equals(other) for _, other in others),
            f"In {self.name!r}, {first!r} may have the day or the month first. Write 2026-01-31.",
        )
        self.schema |= {"kind": "date"} | ({} if iso else {"format": format})
        self.schema |= {"zone": "UTC"} if zoned else {}
        return seconds(dates)


def is_plain(value: Any) -> bool:
    return isinstance(value, str | int | float)


def is_whole(values: Values) -> bool:
    known = values[np.isfinite(values)]
    return bool((known == known.round()).all() and (abs(known) < 2**53).all())


def is_free(text: pd.Series, counts: NDArray[Any], name: str) -> bool:
    """Whether it is names, codes or prose: few cells repeat, or long ones stand alone."""
    if len(text) < 2:
        return bool(counts.sum() == 1)
    prose = PROSE(words(name)) or (text.str.count(r"\s+").mean() >= 3.5 and (counts == 1).sum() > 2)
    alone = (counts == 1).sum() > 0.25 * counts.sum() or len(text) > 0.4 * counts.sum()
    return bool(
        prose or (alone and len(text) > 10) or counts.max() == 1 or len(text) > MAX_CATEGORIES
    )
