"""Splines on the B-spline basis, whose matrix has degree + 1 neighbouring entries in each row."""

from __future__ import annotations

import functools
import numbers
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import scipy.sparse

from robustcvx.arrays import Array
from robustcvx.data.columns import interval, positions
from robustcvx.errors import SpecError, whole_number
from robustcvx.models.base import Model, Pieces, Setting
from robustcvx.models.matrix import Dense, Matrix

MAX_KNOTS = 1000


@dataclass(frozen=True, repr=False)
class BSpline(Model):
    """A spline. Outside its domain the end pieces continue.

    Parameters
    ----------
    knots : int or sequence
        The interior knots, or how many to place at quantiles of the distinct x.
    degree : int
    domain : (a, b), optional
        The boundary knots. By default they cover the data and the constraints.
    """

    knots: int | tuple[float, ...]
    degree: int = 3
    domain: tuple[float, float] | None = field(default=None, kw_only=True, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(degree=whole_number("degree", self.degree, 0, 15), domain=interval("domain", self.domain))
        if isinstance(self.knots, numbers.Number | str):
            self._set(knots=whole_number("knots, as a count,", self.knots, 0, MAX_KNOTS))
            return
        knots = tuple(sorted(positions("knots", self.knots)))
        whole_number("The number of knots", len(knots), 0, MAX_KNOTS)
        if len(knots) and np.unique(knots, return_counts=True)[1].max() > max(self.degree, 1):
            raise SpecError(
                f"knots repeats a value more than {max(self.degree, 1)} times. Remove the repeats."
            )
        self._set(knots=knots)

    def size(self, columns: int) -> int:
        return (self.knots if isinstance(self.knots, int) else len(self.knots)) + self.degree + 1

    def settle(self, setting: Setting) -> Self:
        knots, (low, high) = self.knots, self.domain or setting.domain
        if isinstance(knots, int):
            knots = tuple(np.unique(setting.quantiles(np.arange(1, knots + 1) / (knots + 1))).tolist())
        if outside := [knot for knot in knots if not low < knot < high]:
            raise SpecError(
                f"knots must be interior, strictly between {low:g} and {high:g}, but {outside[0]!r} is not."
            )
        return self.replace(knots=knots, domain=(low, high))

    @functools.cached_property
    def _all_knots(self) -> Array:
        assert self.domain is not None
        return np.r_[[self.domain[0]] * (self.degree + 1), self.knots, [self.domain[1]] * (self.degree + 1)]

    def _banded(self, x: Array, derivative: int = 0) -> _Banded:
        """The Cox-de Boor recurrence, for all rows at once. Its last steps differentiate."""
        knots, degree = self._all_knots, self.degree
        size = len(knots) - degree - 1
        first = np.searchsorted(knots[degree + 1 : size], x, side="right")
        near = [knots[at:].take(first) for at in range(1, 2 * degree + 1)]
        values = np.zeros((degree + 1, len(x)))
        values[0] = derivative <= degree
        for order in range(1, degree + 1):
            carried: Any = 0.0
            for at in range(order):
                left, right = near[degree - order + at], near[degree + at]
                share = values[at] / (right - left)
                if order > degree - derivative:
                    values[at], carried = carried - order * share, order * share
                else:
                    values[at], carried = carried + (right - x) * share, (x - left) * share
            values[order] = carried
        return _Banded(first, values, size)

    def operator(self, x: Array) -> Matrix:
        banded = self._banded(x)
        return Dense(banded.dense().T) if len(x) * banded.shape[1] < 30_000 else banded

    def matrix(self, x: Array, derivative: int = 0) -> Array:
        return self._banded(x, derivative).dense()

    def constant(self, sample: Array) -> Array:
        return np.ones(sample.shape[1])

    def pieces(self, low: float, high: float) -> Pieces:
        return Pieces(np.array(self.knots, float), self.degree)

    def to_numpy(self, coef: Array) -> Any:
        from scipy.interpolate import BSpline

        return BSpline(self._all_knots.copy(), coef, self.degree)

    def explain_rank(self, distinct: int, free: Array) -> str:
        first = last = int(np.argmax(free))
        while last + 1 < len(free) and free[last + 1]:
            last += 1
        low, high = self._all_knots[first], self._all_knots[last + self.degree + 1]
        return f"the knot span from {low:g} to {high:g} holds too few distinct x: use fewer knots there"


class _Banded(Matrix):
    """Row i holds ``values[:, i]``, from column ``first[i]`` on."""

    def __init__(self, first: Array, values: Array, size: int) -> None:
        self.first, self.values, self.shape = first, values, (len(first), size)

    def _compressed(self, entries: Array, columns: Array, width: int) -> Any:
        starts = np.arange(0, entries.size + 1, len(entries), dtype=np.int32)
        parts = (entries.T.ravel(), columns.astype(np.int32).ravel(), starts)
        return scipy.sparse.csr_array(parts, shape=(self.shape[0], width))

    @functools.cached_property
    def _sparse(self) -> tuple[Any, Any]:
        rows = self._compressed(self.values, self.first[:, None] + np.arange(len(self.values)), self.shape[1])
        return rows, rows.T

    @functools.cached_property
    def _products(self) -> Any:
        """Maps row weights to the bands of XᵀWX."""
        one, other = np.triu_indices(len(self.values))
        columns = self.first[:, None] + ((other - one) * self.shape[1] + one)
        entries = self.values[one] * self.values[other]
        return self._compressed(entries, columns, len(self.values) * self.shape[1]).T

    def dot(self, coef: Array) -> Array:
        return np.ascontiguousarray((self._sparse[0] @ coef.T).T)

    def tdot(self, values: Array) -> Array:
        return (self._sparse[1] @ values.T).T

    def gram(self, weights: Array) -> Array:
        size = self.shape[1]
        bands = (self._products @ weights.T).T.reshape(*weights.shape[:-1], -1, size)
        gram = np.zeros((*weights.shape[:-1], size, size))
        for offset in range(min(len(self.values), size)):
            at = np.arange(size - offset)
            gram[..., at, at + offset] = gram[..., at + offset, at] = bands[..., offset, : size - offset]
        return gram

    def take(self, which: Any) -> Array:
        first = self.first[which]
        columns = np.zeros((self.shape[1], len(first)))
        columns[first + np.arange(len(self.values))[:, None], np.arange(len(first))] = self.values[:, which]
        return columns.T

    def times(self, factors: Array) -> Matrix:
        scaled = [values * factors[at:].take(self.first) for at, values in enumerate(self.values)]
        return _Banded(self.first, np.array(scaled), self.shape[1])
