"""Linear conditions on the coefficients: at given points, or over a whole interval.

Over an interval, the function that must stay nonnegative is held as a Chebyshev series on each
piece. Its lowest points are roots of the series' derivative, and they become the cutting planes.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import chebyshev

from robustcvx.arrays import Array, clip


@dataclass
class Condition:
    """``rows`` · (c, 1) ≥ 0, or = 0. With a ``series``, the rows are only the first of infinitely many."""

    rows: Array
    is_equality: bool = False
    series: Array | None = None  #: pieces × (degree + 1) × (size + 1)
    per_y: float = 1.0  #: the rows' unit over y's: 1 / widthᵏ for a k-th derivative

    def rows_at(self, pieces: Array, places: Array) -> Array:
        """The rows at places in [-1, 1] of the given pieces."""
        assert self.series is not None
        return (_basis(places, self.series.shape[1] - 1)[:, None] @ self.series[pieces])[:, 0]

    def shortfalls(self, point: Array, tolerance: float) -> tuple[Array, Array]:
        """Pieces and places around each dip of ``point`` = (c, 1) that is deeper than ``tolerance``."""
        assert self.series is not None
        series = self.series @ point
        doubtful = np.flatnonzero(series[:, 0] - np.abs(series[:, 1:]).sum(axis=1) < -tolerance)
        if not len(doubtful):
            return doubtful, np.empty(0)
        series, degree = series[doubtful], series.shape[1] - 1
        places = turning_points(series)
        basis = _basis(places, degree)
        depth = np.einsum("pkd,pd->pk", basis, series)
        piece, which = np.nonzero(depth < -tolerance)
        places, depth = places[piece, which], depth[piece, which]
        # Neighbours within the dip make it shrink far faster than its lowest point alone would.
        bends = series[piece] @ _derivative(degree + 1) @ _derivative(degree)
        bend = np.einsum("kd,kd->k", _basis(places, max(degree - 2, 0)), bends)
        is_low = bend > 0
        reach = np.sqrt(-2 * depth[is_low] / bend[is_low])
        around = clip(places[is_low, None] + reach[:, None] * np.array([-0.5, -0.15, 0, 0.15, 0.5]), -1, 1)
        return np.repeat(doubtful[piece[is_low]], around.shape[1]), around.ravel()


def over_interval(rows_at: Callable[[Array], Array], breaks: Array, degree: int, per_y: float) -> Condition:
    """The condition that ``rows_at(x)`` ≥ 0 for every x, where it is a polynomial between ``breaks``."""
    series = piecewise_series(rows_at, breaks, degree)
    first = chebyshev.chebpts2(degree + 2 if degree > 1 else 2)[: None if degree else 1]
    rows = _basis(first, degree) @ series
    is_new = np.ones(rows.shape[:2], bool)  # where pieces join smoothly, one row serves both
    is_new[1:, 0] = np.abs(rows[1:, 0] - rows[:-1, -1]).max(axis=1) > 1e-9 * np.abs(rows[1:, 0, :-1]).max(
        axis=1
    )
    return Condition(rows[is_new], series=series if degree > 1 else None, per_y=per_y)


def piecewise_series(values_at: Callable[[Array], Array], breaks: Array, degree: int) -> Array:
    """Chebyshev coefficients (pieces × degree + 1 × columns) of a piecewise polynomial."""
    nodes = chebyshev.chebpts1(degree + 1)
    half = np.diff(breaks)[:, None] / 2
    points = breaks[:-1, None] + half * (nodes + 1)
    landed = (points - breaks[:-1, None]) / half - 1  # far from 0, rounding moves the points
    values = values_at(points.ravel()).reshape(len(half), degree + 1, -1)
    series = np.linalg.solve(chebyshev.chebvander(landed, degree), values)
    series[np.abs(series) < 1e-14 * np.abs(series).max(axis=1, keepdims=True)] = 0
    return series


def turning_points(series: Array) -> Array:
    """For each Chebyshev series, places in [-1, 1] that include all where its slope is zero inside.

    They are the eigenvalues of the slope's colleague matrix; -1 stands in for those that are not real.
    """
    slope = series @ _derivative(series.shape[1])
    degree = slope.shape[1] - 1
    if degree < 1:
        return np.full((len(series), 1), -1.0)
    least = 1e-13 * np.abs(slope).max(axis=1) + 1e-300
    leading = np.where(np.abs(slope[:, -1]) > least, slope[:, -1], least)
    if degree == 1:
        return clip(-slope[:, :1] / leading[:, None], -1, 1)
    colleague = np.tile(0.5 * (np.eye(degree, k=1) + np.eye(degree, k=-1)), (len(series), 1, 1))
    colleague[:, 1, 0] = 1
    colleague[:, :, -1] -= slope[:, :-1] / (2 * leading[:, None])
    roots = np.linalg.eigvals(colleague)
    return np.where((roots.imag >= 0) & (roots.imag < 1e-3), clip(roots.real, -1, 1), -1.0)


def _basis(places: Array, degree: int) -> Array:
    return np.cos(np.arccos(places)[..., None] * np.arange(degree + 1))


@functools.lru_cache(maxsize=64)
def _derivative(size: int) -> Array:
    return chebyshev.chebder(np.eye(max(size, 1))).T
