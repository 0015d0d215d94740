"""Turn whatever the user passes as numbers or dates into float64, remembering what it was."""

from __future__ import annotations

import datetime
import numbers
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np

from robustcvx.arrays import Array, frozen
from robustcvx.errors import SpecError, brief, real_number

_EPOCH = np.datetime64("1970-01-01")
_DAY = np.timedelta64(1, "D")


@dataclass(slots=True)
class Column:
    """One field of a spec. Dates are days since 1970-01-01 UTC, and missing entries are NaN."""

    values: Any  #: float64 and read-only; or a memory map or Dask array, untouched
    names: tuple[str, ...] | None = None
    dates: tuple[bool, ...] | None = None  #: per column, whether it held dates; None if none did
    index: Any = None  #: the pandas index
    masked: Array | None = None  #: the rows that a masked array hid

    @property
    def is_lazy(self) -> bool:
        return type(self.values) is not np.ndarray

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self.values, self.names, self.dates, self.index, self.masked)

    def as_given(self) -> Any:
        """The values, with a single column of dates as dates again."""
        return to_dates(self.values) if self.dates == (True,) and not self.is_lazy else self.values


def _unpickled(*fields: Any) -> Column:
    """Pickles forget that an array was read-only."""
    column = Column(*fields)
    if not column.is_lazy:
        frozen(column.values)
    return column


class Day(float):
    """A date in a model or constraint: a count of days that prints as the date."""

    def __repr__(self) -> str:
        return repr(str(np.datetime_as_string(to_dates(np.array(float(self))), unit="auto")))


def to_dates(days: Array) -> Array:
    """Days since 1970 as ``datetime64[us]``."""
    known = np.isfinite(days)
    ticks = np.round(np.where(known, days, 0) * 86_400e6).astype("int64").astype("datetime64[us]")
    return np.where(known, ticks, np.datetime64("NaT", "us"))


def to_floats(array: Array) -> Array:
    """A new float64 array from one of numbers, dates or durations."""
    if array.dtype.kind not in "Mm":
        return np.array(array, dtype=float, order="C")
    if array.dtype.kind == "m":
        return np.asarray(array / _DAY)
    whole = array.astype("datetime64[D]")  # split, so that every resolution rounds alike
    return np.asarray((whole - _EPOCH) / _DAY + (array - whole) / _DAY)


def position(field: str, value: Any) -> float:
    """One x, given as a number, a date or ISO text."""
    if isinstance(value, Day):
        return value
    if isinstance(value, numbers.Real) and not isinstance(value, np.timedelta64):
        return real_number(field, value)
    if isinstance(value, str):
        try:
            value = datetime.datetime.fromisoformat(value)
        except ValueError:
            raise SpecError(f"{field} must be a number or a date, not {brief(value)}.") from None
    column = read(field, [value])
    number = real_number(field, column.values[0])
    return Day(number) if column.dates else number


def positions(field: str, values: Any) -> tuple[float, ...]:
    """One x or several."""
    if isinstance(values, str) or not np.iterable(values):
        return (position(field, values[()] if isinstance(values, np.ndarray) else values),)
    return tuple(position(field, value) for value in values)


def interval(field: str, value: Any) -> tuple[float, float] | None:
    if value is None:
        return None
    ends = positions(field, value)
    if len(ends) != 2 or not ends[0] < ends[1]:
        raise SpecError(f"{field} must be a pair (a, b) with a < b, not {brief(value)}.")
    return ends[0], ends[1]


def read(field: str, given: Any) -> Column:
    """Copy an array-like into a `Column`. Memory maps and Dask arrays are not copied."""
    if type(given) is np.ndarray and given.dtype.kind == "f":
        return Column(frozen(np.array(given, dtype=float, order="C")))
    if isinstance(given, Column):
        return given
    library = type(given).__module__.partition(".")[0]
    if (isinstance(given, np.memmap) and given.filename) or (library == "dask" and hasattr(given, "chunks")):
        _check_kind(field, given.dtype)
        width = given.shape[1] if given.ndim == 2 else 1
        return Column(given, dates=(True,) * width if given.dtype.kind == "M" else None)
    if library == "dask":
        raise SpecError(f"{field} is a Dask frame or series. Pass {field}.to_dask_array(lengths=True).")
    if library == "polars" and hasattr(given, "collect"):
        raise SpecError(f"{field} is a lazy polars frame. Pass {field}.collect().")
    is_table = library in ("pandas", "polars")
    index = getattr(given, "index", None) if library == "pandas" else None
    if is_table and hasattr(given, "columns"):
        return _read_frame(field, given, index)
    name = getattr(given, "name", None) if is_table else None
    masked: Any = None
    if isinstance(given, np.ma.MaskedArray):
        masked, given = np.ma.getmaskarray(given), given.data
    values, is_date = _convert(field, _as_array(field, given))
    if masked is not None:
        values[masked] = np.nan
        masked = masked.any(axis=1) if masked.ndim == 2 else masked.copy()
    dates = (True,) * (values.shape[1] if values.ndim == 2 else 1) if is_date else None
    return Column(frozen(values), None if name in (None, "") else (str(name),), dates, index, masked)


def _read_frame(field: str, frame: Any, index: Any) -> Column:
    names = tuple(str(name) for name in frame.columns)
    if not names or len(set(names)) < len(names):
        raise SpecError(f"{field} needs columns with distinct names, but has {brief(names)}.")
    parts = [_convert(f"{field}[{name!r}]", _as_array(field, frame[name])) for name in frame.columns]
    dates = tuple(is_date for _, is_date in parts)
    values = frozen(np.column_stack([values for values, _ in parts]))
    are_named = all(isinstance(name, str) for name in frame.columns)
    return Column(values, names if are_named else None, dates if any(dates) else None, index)


def _as_array(field: str, given: Any) -> Array:
    if str(getattr(given, "dtype", "")).startswith("period["):
        given = getattr(given, "dt", given).to_timestamp()  # a period stands for its start
    if getattr(getattr(given, "dtype", None), "tz", None) is not None:
        given = getattr(given, "dt", given).tz_convert(None)
    if hasattr(given, "toarray"):
        given = given.toarray()
    try:
        array = np.asarray(given)
        is_mixed = array.dtype.kind == "U" and isinstance(given, list | tuple)  # one text turns all into text
        return np.array(given, object) if is_mixed else array
    except (ValueError, TypeError) as error:
        raise SpecError(f"{field} is not an array with rows of equal length: {error}") from error


def _check_kind(field: str, dtype: np.dtype[Any]) -> None:
    if dtype.kind not in "fiubMm":
        what = "complex numbers" if dtype.kind == "c" else f"values of type {dtype}"
        raise SpecError(f"{field} holds {what}. It needs real numbers or dates.")


def _check_spread(field: str, dates: Array, days: Array) -> None:
    """A count of days holds today's dates to 0.3 µs, which would blur a record of a few milliseconds."""
    is_known = ~np.isnat(dates)
    dates, days = dates[is_known], days[is_known]
    if len(days) > 2 and dates.min() < dates.max() and np.ptp(days) < 1e4 * np.spacing(abs(days[0])):
        raise SpecError(
            f"The dates in {field} lie too close together to be told apart as days since 1970. "
            f"Give the elapsed time instead: {field} - {field}.min()."
        )


def _convert(field: str, array: Array) -> tuple[Array, bool]:
    if array.dtype.kind not in "OUST":
        _check_kind(field, array.dtype)
        values, is_date = to_floats(array), array.dtype.kind == "M"
        if is_date:
            _check_spread(field, array, values)
        return values, is_date
    values, kinds = np.empty(array.size), set()
    for at, item in enumerate(array.ravel().tolist()):
        cell = _cell(item)
        row = at // (array.size // len(array)) if array.ndim else 0
        if cell is None:
            raise SpecError(
                f"{field} has {brief(item)} in row {row}, which is neither a number nor a date. "
                "Convert text to numbers or dates first."
            )
        values[at] = cell[0]
        if not np.isnan(cell[0]):
            kinds.add(cell[1])
        if len(kinds) > 1:
            raise SpecError(f"{field} mixes dates with numbers (row {row}). Use one kind, or a data frame.")
    return values.reshape(array.shape), True in kinds


def _cell(item: Any) -> tuple[float, bool] | None:
    """A Python object's value and whether it is a date; None if it has no value."""
    if item is None or type(item).__name__ in ("NAType", "NaTType", "MaskedConstant"):
        return np.nan, False
    if isinstance(item, datetime.datetime) and item.tzinfo is not None:
        item = item.astimezone(datetime.UTC).replace(tzinfo=None)
    if isinstance(item, datetime.date | np.datetime64):
        return float(to_floats(np.array(np.datetime64(item)))), True
    if isinstance(item, datetime.timedelta | np.timedelta64):
        return float(np.timedelta64(item) / _DAY), False
    if isinstance(item, numbers.Real | Decimal | np.bool_):
        return (np.inf if isinstance(item, int) and item.bit_length() > 1023 else float(item)), False
    return None
