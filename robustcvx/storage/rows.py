"""A fit's rows as JSON, and back: the columns, their names and dates, the mask, and the pandas index."""

from __future__ import annotations

import datetime
import importlib.util
import math
import zoneinfo
from typing import Any

import numpy as np

from robustcvx.arrays import Array
from robustcvx.data.columns import Column
from robustcvx.data.intake import Data
from robustcvx.data.rows import Block
from robustcvx.result import FDR, Fit
from robustcvx.stats.outliers import flagger
from robustcvx.storage.values import read_array, typed, write_array


def rows_in_memory(fit: Fit) -> tuple[Block, Array]:
    """The input's rows and their outlier flags; of a memory map or a Dask array, only the sample."""
    data = fit.spec.data
    if data.rows.is_lazy:
        return data.rows.held, flagger(fit._residuals, FDR)(data.rows.held)
    return data.everything, np.asarray(fit.outliers)


def labelled(values: Array, index: Any, name: str) -> Any:
    if index is None:
        return values
    import pandas as pd

    return pd.Series(values, index=index, name=name, copy=False)


def write_data(data: Data, rows: Block) -> dict[str, Any]:
    is_whole = not data.rows.is_lazy
    saved: dict[str, Any] = {"index": _write_index(data.index) if is_whole else None}
    for field, column, values in zip(Block._fields, data.columns, rows, strict=True):
        saved[field] = column and {
            "values": write_array(values),
            "names": column.names,
            "dates": column.dates,
            "masked": write_array(column.masked) if is_whole else None,
            "has_index": column.index is not None,
        }
    return saved


def read_data(saved: Any) -> dict[str, Any]:
    """The data fields of a spec."""
    count = len(read_array(saved["y"]["values"], float, (None,)))
    has_pandas = saved["index"] is not None and importlib.util.find_spec("pandas") is not None
    index = _read_index(saved["index"], count) if has_pandas else None
    if index is not None and len(index) != count:
        raise ValueError("the index has the wrong length")
    return {name: None if saved[name] is None else _column(saved[name], index) for name in Block._fields}


def _column(saved: Any, index: Any) -> Column:
    values = read_array(saved["values"], float)

    def per_column(items: Any, kind: type) -> Any:
        if items is not None and len(items) != math.prod(values.shape[1:]):
            raise ValueError("the names or dates do not match the columns")
        return items and tuple(typed(item, kind) for item in items)

    masked = None if saved["masked"] is None else read_array(saved["masked"], bool, (len(values),))
    names, dates = per_column(saved["names"], str), per_column(saved["dates"], bool)
    return Column(values, names, dates, index if saved["has_index"] else None, masked)


def _label(label: Any) -> Any:
    """A label as JSON: text, a number or None as it is, and anything else as its text."""
    label = label.item() if isinstance(label, np.generic) else label
    if isinstance(label, float) and not math.isfinite(label):
        return None
    return label if isinstance(label, str | int | float | None) else str(label)


def _write_index(index: Any) -> dict[str, Any] | None:
    if index is None:
        return None
    import pandas as pd

    saved: dict[str, Any]
    if isinstance(index, pd.RangeIndex):
        saved = {"type": "range", "start": index.start, "step": index.step}
    elif isinstance(index, pd.MultiIndex):
        levels = [_write_index(index.get_level_values(at)) for at in range(index.nlevels)]
        saved = {"type": "levels", "levels": levels}
    elif isinstance(index, pd.CategoricalIndex):
        return _write_index(pd.Index(index.to_numpy(), name=index.name))
    elif isinstance(index, pd.PeriodIndex):
        saved = {"type": "periods", "values": write_array(index.asi8), "frequency": index.freqstr}
    elif isinstance(index, pd.DatetimeIndex) and index.tz is not None:
        offset = index.tz.utcoffset(None) or datetime.timedelta()
        zone = getattr(index.tz, "key", None) or getattr(index.tz, "zone", None) or offset.total_seconds()
        saved = {"type": "times", "values": write_array(index.tz_convert(None).to_numpy()), "zone": zone}
    elif index.inferred_type == "date":
        saved = {"type": "days", "values": write_array(pd.DatetimeIndex(index).to_numpy("datetime64[D]"))}
    elif (values := index.to_numpy()).dtype.kind in "bifuMm":
        saved = {"type": "plain", "values": write_array(values)}
    else:
        saved = {"type": "labels", "labels": [_label(label) for label in values.tolist()]}
    return saved | {"name": _label(index.name)}


def _read_index(saved: Any, count: int) -> Any:
    import pandas as pd

    values = read_array(saved["values"], shape=(None,)) if "values" in saved else np.empty(0)
    match saved["type"]:
        case "range":
            start, step = typed(saved["start"], int), typed(saved["step"], int)
            index = pd.RangeIndex(start, start + count * step, step)
        case "levels":
            if len(saved["levels"]) > 64 or any(level["type"] == "levels" for level in saved["levels"]):
                raise ValueError("the index has too many levels")
            return pd.MultiIndex.from_arrays([_read_index(level, count) for level in saved["levels"]])
        case "periods":
            index = pd.PeriodIndex.from_ordinals(values, freq=typed(saved["frequency"], str))
        case "times":
            index = pd.DatetimeIndex(values).tz_localize("UTC").tz_convert(_zone(saved["zone"]))
        case "days":
            index = pd.Index(values.astype(object))
        case "plain":
            index = pd.Index(values)
        case _:
            index = pd.Index([typed(label, str | int | float | None) for label in saved["labels"]])
    return index.rename(saved["name"])


def _zone(saved: str | float) -> datetime.tzinfo:
    if isinstance(saved, str):
        return zoneinfo.ZoneInfo(saved)
    return datetime.timezone(datetime.timedelta(seconds=saved))
