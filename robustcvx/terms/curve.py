"""A curve as constraints and penalties see it: affine in the coefficients that are being solved for.

An affine function is a row (a, b) that stands for a·c + b.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from robustcvx.arrays import Array
from robustcvx.data.columns import position, read
from robustcvx.data.intake import Data
from robustcvx.errors import SpecError, unknown, whole_number
from robustcvx.models.design import Design

MAX_DERIVATIVE = 20


class NotFinite(SpecError):
    """A search may move on from this: other parameters may do."""


class Affine:
    """One curve among the ``size`` coefficients of a problem, of which it owns ``slot``.

    A nonlinear model is replaced by its tangent ``at`` some coefficients; the unknowns are then steps.
    """

    def __init__(
        self, design: Design, data: Data, at: Array | None = None, slot: slice | None = None, size: int = 0
    ) -> None:
        self.design, self.data, self.at = design, data, at
        self.slot, self.size = slot or slice(0, design.size), size or design.size

    def _rows(self, matrix: Array, offset: Any) -> Array:
        rows = np.zeros((len(matrix), self.size + 1))
        rows[:, self.slot], rows[:, -1] = matrix, offset
        return rows

    def coef(self) -> Array:
        """The reported coefficients."""
        at = np.zeros(self.design.size) if self.at is None else self.at
        return self._rows(self.design.report_matrix, self.design.report(at))

    def values(self, x: Array, derivative: int = 0, term: Any = None) -> Array:
        """The curve at rows of x."""
        offset = 0.0 if self.at is None else self.design.predict(x, self.at, derivative, term)
        rows = self._rows(self.design.matrix(x, self.at, derivative, term), offset)
        if not np.isfinite(rows).all():
            bad = x[np.argmin(np.isfinite(rows).all(axis=1))]
            raise NotFinite(f"The model is not finite at x = {bad}, where a constraint or penalty needs it.")
        return rows

    def along(self, points: Array, derivative: int = 0, term: Any = None) -> Array:
        """The curve at values of its one column."""
        return self.values(self.design.along(points, term), derivative, term)

    def quadrature(self, low: float, high: float, term: Any) -> tuple[Array, Array]:
        """Points and weights that integrate the square of the curve; exactly, for polynomial pieces."""
        pieces = self.design.pieces(low, high, term)
        breaks, degree = (np.linspace(low, high, 65), 7) if pieces is None else pieces[:2]
        nodes, weights = np.polynomial.legendre.leggauss(degree + 1)
        half = np.diff(breaks)[:, None] / 2
        return (breaks[:-1, None] + half * (nodes + 1)).ravel(), (half * weights).ravel()


def term_points(design: Design, data: Data, x: Any, term: Any) -> tuple[Array, tuple[int, ...]]:
    """As `Data.points`, but a term of one column may also be given just that column's values."""
    columns = {column for own in design.select(term) for column in own.columns}
    if design.shape > (1,) and len(columns) == 1 and np.ndim(x) < 2:
        values = read("x", x).values
        return design.along(values, term), values.shape
    return data.points(x)


class Curve:
    """What a constraint or penalty written as a function receives. All its parts are cvxpy expressions.

    Examples
    --------
    >>> import robustcvx as rc
    >>> spec = rc.ProblemSpec([0, 1, 2, 3], [0, 1, 2, 3], model="polynomial:1", loss="l2",
    ...                       constraints=[lambda f: [f["c0"] == 0, f.integral(0, 2) <= 1]])
    >>> rc.solve(spec).coef.round(6)
    array([0. , 0.5])
    """

    def __init__(self, affine: Affine, variable: Any) -> None:
        self._affine, self._variable = affine, variable

    def _expression(self, rows: Array) -> Any:
        if rows.shape == (rows.shape[-1] - 1, rows.shape[-1]) and (rows == np.eye(*rows.shape)).all():
            return self._variable
        product = rows[..., :-1] @ self._variable
        return product + rows[..., -1] if rows[..., -1].any() else product

    @property
    def coef(self) -> Any:
        """The coefficients, as `Fit.coef` reports them."""
        return self._expression(self._affine.coef())

    def __getitem__(self, name: str) -> Any:
        """One coefficient, by its name in `Fit.params`."""
        names = self._affine.design.names
        if name not in names:
            raise unknown("parameter", name, names)
        return self._expression(self._affine.coef()[names.index(name)])

    def __call__(self, x: Any, derivative: int = 0, term: Any = None) -> Any:
        """The curve, one of its terms, or a derivative, at one x or several."""
        points, shape = term_points(self._affine.design, self._affine.data, x, term)
        rows = self._affine.values(points, whole_number("derivative", derivative, 0, MAX_DERIVATIVE), term)
        return self._expression(rows if shape else rows[0])

    def integral(self, a: Any, b: Any, term: Any = None) -> Any:
        """The integral of the curve from a to b."""
        a, b = position("a", a), position("b", b)
        points, weights = self._affine.quadrature(min(a, b), max(a, b), term)
        return self._expression(np.sign(b - a) * weights @ self._affine.along(points, 0, term))
