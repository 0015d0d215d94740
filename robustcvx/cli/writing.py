"""Rows and JSON on their way out."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from robustcvx.arrays import Array
from robustcvx.cli.table import Table
from robustcvx.errors import SpecError

_FORMULA = r"^(\s*[-+=@\uff0b\uff0d\uff1d\uff20]|[\t\r])"
_SIGNED_NUMBER = r"^ *[-+][0-9.,]*[0-9][0-9.,]*([eE][-+]?[0-9]+)? *$"


def rows_with(table: Table, added: Mapping[str, Array | pl.Series]) -> pl.DataFrame:
    """The table, with the columns that were read as numbers in plain form, and then the new columns."""
    columns: dict[str, pl.Series] = {}
    for at, name in enumerate(table.names):
        while name in columns or name in added:
            name += "_input"
        columns[name] = table.numbers.get(at, table.columns[at])
    return pl.DataFrame(columns | {name: pl.Series(values) for name, values in added.items()}).fill_nan(None)


def write_rows(rows: pl.DataFrame, path: Path) -> None:
    """In the format that the path's suffix names."""
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        rows.write_parquet(path)
    else:
        path.write_bytes(as_text(rows, "," if suffix == ".csv" else "\t").encode())


def as_text(rows: pl.DataFrame, separator: str) -> str:
    """Delimited text in which no cell is a formula to a spreadsheet."""
    try:
        header = pl.DataFrame([[name] for name in _inert(pl.Series(rows.columns))], orient="col")
        body = pl.DataFrame([_inert(column) for column in rows])
        return "".join(part.write_csv(separator=separator, include_header=False) for part in (header, body))
    except pl.exceptions.PolarsError as error:
        raise SpecError(
            f"These columns cannot be written as text ({error}). Use --out FILE.parquet."
        ) from error


def _inert(column: pl.Series) -> pl.Series:
    """With an apostrophe before any text that would start a formula."""
    if column.dtype == pl.Duration:
        return column.dt.to_string("polars")
    if column.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return column
    text = column.cast(pl.String)
    is_formula = text.str.contains(_FORMULA) & ~text.str.contains(_SIGNED_NUMBER)
    return ("'" + text).zip_with(is_formula.fill_null(False), text).alias(column.name)


def print_json(value: Any) -> None:
    """Strict JSON, with null for NaN and infinity."""
    print(json.dumps(_plain(value), indent=2, allow_nan=False))


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return (np.where(np.isfinite(value), value, None) if value.dtype.kind == "f" else value).tolist()  # type: ignore[call-overload]
    if isinstance(value, Mapping):
        return {name: _plain(each) for name, each in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value
