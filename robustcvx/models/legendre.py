"""Polynomials, fitted on the Legendre basis.

Products with the Legendre matrix go through the Chebyshev polynomials T of the same x. The identity
2 TᵢTⱼ = Tᵢ₊ⱼ + T|ᵢ₋ⱼ| builds all of them in a few array operations, and gives XᵀWX from 2p − 1
weighted sums instead of p²/2.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import numpy as np
from numpy.polynomial import chebyshev, legendre

from robustcvx.arrays import Array
from robustcvx.data.columns import interval
from robustcvx.errors import whole_number
from robustcvx.models.base import Model, Pieces, Setting
from robustcvx.models.matrix import Dense, Matrix

MAX_DEGREE = 500


@dataclass(frozen=True, repr=False)
class Legendre(Model):
    """A polynomial, with coefficients as in `numpy.polynomial.Legendre`.

    Parameters
    ----------
    degree : int or "auto"
        ``"auto"`` chooses it by robust cross-validation.
    domain : (a, b), optional
        The interval that is mapped to [-1, 1]. By default it covers the data and the constraints.

    Examples
    --------
    >>> import robustcvx as rc
    >>> fit = rc.solve(rc.ProblemSpec([0, 1, 2, 3, 4], [1, 3, 5, 70, 9], model=rc.Legendre(1), loss="l1"))
    >>> fit.coef.round(6)
    array([5., 4.])
    """

    degree: int | Literal["auto"]
    domain: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (isinstance(self.degree, str) and self.degree == "auto"):
            self._set(degree=whole_number('degree (or "auto")', self.degree, 0, MAX_DEGREE))
        self._set(domain=interval("domain", self.domain))

    def size(self, columns: int) -> int:
        return 1 if self.degree == "auto" else self.degree + 1

    def settle(self, setting: Setting) -> Self:
        return self if self.domain else self.replace(domain=setting.domain)

    @property
    def _map(self) -> tuple[float, float]:
        """The centre and half-width of the domain."""
        low, high = self.domain or (-1.0, 1.0)
        return 0.5 * low + 0.5 * high, 0.5 * high - 0.5 * low

    def operator(self, x: Array) -> Matrix:
        centre, half = self._map
        u, degree = (x - centre) / half, int(self.degree)
        if len(x) <= 2500 and degree <= 24:
            return _Small(_chebyshev_rows(u, 2 * degree), degree)
        return _Chebyshev(_chebyshev_rows(u, degree), _to_chebyshev(degree))

    def matrix(self, x: Array, derivative: int = 0) -> Array:
        centre, half = self._map
        degree = int(self.degree)
        if derivative == 0:
            return legendre.legvander((x - centre) / half, degree)
        slopes = legendre.legder(np.eye(degree + 1), derivative, scl=1 / half)
        return legendre.legvander((x - centre) / half, len(slopes) - 1) @ slopes

    def constant(self, sample: Array) -> Array:
        return np.eye(1, int(self.degree) + 1)[0]

    def pieces(self, low: float, high: float) -> Pieces:
        return Pieces(np.empty(0), int(self.degree))

    def to_numpy(self, coef: Array) -> Any:
        return np.polynomial.Legendre(coef, domain=self.domain)

    def explain_rank(self, distinct: int, free: Array) -> str:
        if distinct <= int(self.degree):
            return f"x has {distinct} distinct values, so the highest degree possible is {distinct - 1}"
        low, high = self.domain or (-1.0, 1.0)
        return (
            f"x is too bunched for this degree on the domain ({low:g}, {high:g}), which also covers every x "
            "that a constraint names: lower the degree, transform x, or use a BSpline"
        )


@dataclass(frozen=True, repr=False)
class Polynomial(Legendre):
    """A polynomial, fitted like `Legendre` and reported as ascending powers of x.

    Examples
    --------
    >>> import robustcvx as rc
    >>> fit = rc.solve(rc.ProblemSpec([0, 1, 2, 3, 4], [1, 3, 5, 70, 9], model=rc.Polynomial(1), loss="l1"))
    >>> fit.coef.round(6)
    array([1., 2.])
    """

    domain: tuple[float, float] | None = field(default=None, kw_only=True, repr=False)

    def report(self) -> Array:
        centre, half = self._map
        size = int(self.degree) + 1
        powers = np.eye(size)
        for k in range(size - 1):  # Bonnet's recurrence, on coefficients of powers of x
            times_u = (np.roll(powers[k], 1) - centre * powers[k]) / half
            powers[k + 1] = ((2 * k + 1) * times_u - k * powers[k - 1]) / (k + 1)
        return powers.T

    def to_numpy(self, coef: Array) -> Any:

        return super().to_numpy(coef).convert(kind=np.polynomial.Polynomial)


def _chebyshev_rows(u: Array, degree: int) -> Array:
    rows = np.empty((degree + 1, len(u)))
    rows[0] = 1
    rows[1:2] = u
    known = 1
    while known < degree:
        count = min(known, degree - known)
        new = rows[known + 1 : known + count + 1]
        np.multiply(rows[1 : count + 1], 2 * rows[known], out=new)
        new -= rows[known - count : known][::-1]
        known += count
    return rows


@functools.lru_cache(maxsize=64)
def _to_chebyshev(degree: int) -> Array:
    """Column k holds the Chebyshev coefficients of the k-th Legendre polynomial."""
    nodes = chebyshev.chebpts1(degree + 1)
    table = np.linalg.solve(chebyshev.chebvander(nodes, degree), legendre.legvander(nodes, degree))
    row, column = np.indices(table.shape)
    table[(row > column) | ((row + column) % 2 == 1)] = 0
    return table / table.sum(axis=0)


@functools.lru_cache(maxsize=64)
def _sum_and_difference(size: int) -> tuple[Array, Array]:
    row, column = np.indices((size, size))
    return row + column, np.abs(row - column)


def _from_moments(moments: Array, table: Array) -> Array:
    """XᵀWX, from the weighted sums of the first 2p − 1 Chebyshev polynomials."""
    plus, minus = _sum_and_difference(len(table))
    return table.T @ (0.5 * (moments.take(plus, axis=-1) + moments.take(minus, axis=-1))) @ table


@functools.lru_cache(maxsize=32)
def _moment_map(degree: int) -> Array:
    return _from_moments(np.eye(2 * degree + 1), _to_chebyshev(degree)).reshape(2 * degree + 1, -1)


class _Small(Dense):
    """On few rows, the number of calls is what costs, so all that can be is multiplied out."""

    def __init__(self, rows: Array, degree: int) -> None:
        super().__init__(_to_chebyshev(degree).T @ rows[: degree + 1])
        self.transposed, self.moment_map = rows.T, _moment_map(degree)

    def gram(self, weights: Array) -> Array:
        size = self.shape[1]
        return weights.dot(self.transposed).dot(self.moment_map).reshape(*weights.shape[:-1], size, size)


class _Chebyshev(Matrix):
    """X = rowsᵀ · table."""

    def __init__(self, rows: Array, table: Array) -> None:
        self.rows, self.table, self.shape = rows, table, (rows.shape[1], table.shape[1])

    def dot(self, coef: Array) -> Array:
        return (coef @ self.table.T) @ self.rows

    def tdot(self, values: Array) -> Array:
        return (values @ self.rows.T) @ self.table

    def gram(self, weights: Array) -> Array:
        low = weights @ self.rows.T
        high = 2 * ((weights * self.rows[-1]) @ self.rows.T) - low[..., ::-1]
        return _from_moments(np.concatenate((low, high[..., 1:]), axis=-1), self.table)

    def take(self, which: Any) -> Array:
        return (self.table.T @ self.rows[:, which]).T

    def times(self, factors: Array) -> Matrix:
        return _Chebyshev(self.rows, self.table * factors)
