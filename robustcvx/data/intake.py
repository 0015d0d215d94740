"""The data of a spec: its columns, checked against each other, and the rows that they give."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from robustcvx.arrays import Array, frozen
from robustcvx.data.checks import usable_rows
from robustcvx.data.columns import Column, positions, read
from robustcvx.data.lazy import LazyRows, fill_rows
from robustcvx.data.rows import Block, Rows
from robustcvx.errors import SpecError, require


class Data:
    """x, y, sigma and weights as given, and as `rows` to fit."""

    __slots__ = ("index", "masked", "rows", "sigma", "weights", "x", "y")

    def __init__(self, x: Any, y: Any, sigma: Any, weights: Any, omit: bool) -> None:
        self.x = _with_known_length(read("x", x))
        if self.x.values.ndim not in (1, 2) or 0 in self.x.values.shape[1:]:
            raise SpecError(f"x must have shape (n,) or (n, k), not {self.x.values.shape}.")
        self.y = self._beside_x("y", y)
        self.sigma = None if sigma is None else self._beside_x("sigma", sigma)
        self.weights = None if weights is None else self._beside_x("weights", weights)
        self.index: Any = None
        self.masked: Array | None = None
        is_lazy = False
        for name, column in zip(Block._fields, self.columns, strict=True):
            if column is not None:
                is_lazy = is_lazy or column.is_lazy
                if column.index is not None or column.masked is not None:
                    self._note_labels(name, column)
        self.rows = self._lazy_rows(omit) if is_lazy else self._rows(omit)

    @property
    def columns(self) -> tuple[Column, Column, Column | None, Column | None]:
        return self.x, self.y, self.sigma, self.weights

    @property
    def everything(self) -> Block:
        """All rows of the input, omitted ones too."""
        sigma, weights = self.sigma, self.weights
        return Block(self.x.values, self.y.values, sigma and sigma.values, weights and weights.values)  # type: ignore[arg-type]

    def _beside_x(self, field: str, given: Any) -> Column:
        column, count = _with_known_length(read(field, given)), len(self.x.values)
        shape = column.values.shape
        if column.dates:
            raise SpecError(f"{field} holds dates. Only x can: give {field} as numbers.")
        if shape == (count,):
            return column
        if shape == (count, 1):
            return replace(column, values=column.values[:, 0])
        if shape == () and field != "y":
            return Column(np.broadcast_to(column.values, count))
        if len(shape) == 1 or shape[1:] == (1,):
            raise SpecError(f"{field} has {shape[0]} rows but x has {count}. Their lengths must be equal.")
        advice = " For several responses, pass solve a list of specs." if field == "y" else ""
        raise SpecError(f"{field} must have shape ({count},) or ({count}, 1), not {shape}.{advice}")

    def _note_labels(self, name: str, column: Column) -> None:
        if column.masked is not None:
            self.masked = column.masked if self.masked is None else self.masked | column.masked
        if self.index is None:
            self.index = column.index
        elif column.index is not None and not self.index.equals(column.index):
            raise SpecError(
                f"The index of {name} differs from that of the fields before it, so their rows may not "
                "belong together. Align them, or pass .to_numpy() to pair them by position."
            )

    def _rows(self, omit: bool) -> Rows:
        rows = self.everything
        used = usable_rows(rows, self.masked, omit)
        rows = rows if used is None else rows.take(used)
        if not len(rows.y):
            raise SpecError(
                "x and y have no rows to fit: they are empty, or all missing, or all of weight 0."
            )
        return Rows(rows)

    def _lazy_rows(self, omit: bool) -> Rows:
        x, y, sigma, weights = self.everything
        if self.masked is not None:
            weights = np.where(self.masked, 0.0, 1.0 if weights is None else weights)
        return LazyRows((x, y, sigma, weights), omit)

    def per_row(self, function: Callable[[Block], Array], fill: Any, name: str) -> Any:
        """One value for each row of the input, in its order and with its index."""
        if isinstance(self.rows, LazyRows):
            return self.rows.per_row(function, fill)
        values = frozen(fill_rows(function, self.everything, self.masked, fill))
        if self.index is None:
            return values
        return require("pandas", "cli").Series(values, index=self.index, name=name, copy=False)

    def points(self, given: Any) -> tuple[Array, tuple[int, ...]]:
        """New x, shaped like the rows of the data's, and the shape that results for them should have."""
        first = given[0] if isinstance(given, list | tuple) and given else given
        if self.x.dates == (True,) and isinstance(first, str):
            given = np.reshape(positions("x", given), () if first is given else -1)
        column, own = read("x", given), self.x
        values = np.asarray(column.values) if not column.is_lazy else read("x", np.array(given)).values
        if own.names and column.names and values.ndim == 2 and values.shape[1] > 1:
            values = values[:, _positions(own.names, column.names)]
            values = values if own.values.ndim == 2 else values[:, 0]
        elif (
            own.names and len(own.names) > 1 and column.index is not None and values.ndim == 1
        ):  # a frame's row
            values = values[_positions(own.names, tuple(map(str, column.index)))]
        elif column.dates and not own.dates:
            raise SpecError("x holds dates, but the fit's x held numbers.")
        width = own.values.shape[1:]
        if width in ((), (1,)):
            shape = values.shape[:1] if values.shape[1:] == (1,) and width else values.shape
            return values.reshape(-1, *width), shape
        if values.shape[-1:] != width:
            raise SpecError(f"x must have {width[0]} columns, as the fit's did, not shape {values.shape}.")
        return values.reshape(-1, *width), values.shape[:-1]


def _positions(wanted: tuple[str, ...], given: tuple[str, ...]) -> list[int]:
    if missing := [name for name in wanted if name not in given]:
        raise SpecError(f"x lacks the column {missing[0]!r}. The fit uses {', '.join(wanted)}.")
    return [given.index(name) for name in wanted]


def _with_known_length(column: Column) -> Column:
    if column.is_lazy and np.isnan(column.values.shape).any():
        return replace(column, values=column.values.copy().compute_chunk_sizes())
    return column
