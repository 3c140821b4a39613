"""Between a DataFrame and a table's values of shape (n, columns), by the table's schema.

The schema has a dict for each column, with its `name` and `kind`. A category lists its `values`, a
date may have a `zone` and a `format`, and a column with gaps has the mark of a `missing` value.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rectiflow.errors import Refused, require

Schema = list[dict[str, Any]]


def to_frame(values: NDArray[Any], schema: Schema) -> pd.DataFrame:
    columns = {}
    for x, column in zip(values.T, schema, strict=True):
        kind, gaps = column["kind"], "missing" in column
        if kind == "category":
            own = pd.Categorical.from_codes(np.nan_to_num(x, nan=-1).astype(int), column["values"])
        elif kind == "date":
            own = pd.to_datetime((x * 1e6).round(), unit="us", utc="zone" in column)
            own = own.tz_convert(column["zone"]) if "zone" in column else own
        elif kind == "integer":
            own = pd.array(x.round(), "Int64") if gaps else x.round().astype(np.int64)
        elif kind == "boolean":
            own = pd.arrays.BooleanArray(x > 0.5, np.isnan(x)) if gaps else x > 0.5
        else:
            own = x
        columns[column["name"]] = own
    return pd.DataFrame(columns)


def seconds(dates: pd.Series) -> NDArray[np.float64]:
    since = dates - pd.Timestamp(0, tz=dates.dt.tz and "UTC")
    return np.asarray(since / pd.Timedelta(seconds=1), float)


def from_frame(frame: pd.DataFrame, schema: Schema) -> NDArray[np.float64]:
    """The frame has the schema's columns, in its order."""
    values = np.empty(frame.shape)
    for j, ((_, cells), column) in enumerate(zip(frame.items(), schema, strict=True)):
        try:
            if column["kind"] == "category":
                codes = pd.Index(column["values"]).get_indexer(cells.astype(object))
                for cell in cells[cells.notna() & (codes < 0)][:1]:
                    raise ValueError(f"{cell!r} is none of its categories")
                values[:, j] = np.where(codes < 0, np.nan, codes)
            elif column["kind"] == "date" and not pd.api.types.is_numeric_dtype(cells):
                values[:, j] = seconds(pd.to_datetime(cells, format=column.get("format")))
            else:
                values[:, j] = cells.to_numpy(float, na_value=np.nan)
        except (TypeError, ValueError) as error:
            raise Refused(
                f"The column {column['name']!r} is not as in training: {error}."
            ) from error
    return values


def find_name(name: str, present: Iterable[str]) -> str | None:
    """The name itself, or else the only one that differs from it in letter case and spacing."""

    def plain(text: str) -> str:
        return "".join(text.casefold().replace("_", " ").split())

    if name in (present := [*present]):
        return name
    alike = [other for other in present if plain(other) == plain(name)]
    return alike[0] if len(alike) == 1 else None


def from_columns(given: Any, schema: Schema) -> NDArray[np.float64]:
    """The values of the schema, from a DataFrame or a dict of values and lists. Others are NaN.

    A DataFrame may have further columns. In a dict they would be slips.
    """
    names = [column["name"] for column in schema]
    if not isinstance(given, pd.DataFrame):
        cells = {str(k): v.tolist() if hasattr(v, "tolist") else v for k, v in given.items()}
        for name in cells:
            known = find_name(name, names)
            require(known, f"given= has {name!r}, and this model takes {', '.join(names[:50])}.")
        sizes = {len(v) for v in cells.values() if isinstance(v, list | tuple)} or {1}
        require(len(sizes) == 1, "The columns of given= must be single values, or of one length.")
        given = pd.DataFrame(cells, range(sizes.pop()))
    given = given.rename(columns=str)
    found = [find_name(name, given.columns) for name in names]
    require(any(found) or given.columns.empty, f"given= has none of {', '.join(names[:50])}.")
    frame = pd.DataFrame(
        {j: given[own] if own else np.nan for j, own in enumerate(found)}, given.index
    )
    return from_frame(frame, schema)
