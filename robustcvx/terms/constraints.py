"""Constraints on the curve. All are linear in the coefficients, so every solver takes them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from robustcvx.arrays import Array
from robustcvx.data.columns import interval, positions, read
from robustcvx.errors import SpecError, brief, real_number, whole_number
from robustcvx.models.design import combine_pieces
from robustcvx.stated import Stated, show
from robustcvx.terms.conditions import Condition, over_interval, piecewise_series
from robustcvx.terms.curve import MAX_DERIVATIVE, Affine, term_points


@dataclass(frozen=True, repr=False)
class Constraint(Stated):
    """Linear conditions on a curve. To add one that holds over an interval, subclass `Shape`."""

    def conditions(self, *curves: Affine) -> list[Condition]:
        raise NotImplementedError

    def mentions(self) -> list[float]:
        """The x that it names, which the default domain covers."""
        return []

    def dual(self, multipliers: list[Array]) -> Any:
        """Its entry in `Fit.duals`, from the multipliers of the rows of each of its conditions."""
        totals = [float(each.sum()) for each in multipliers]
        return totals[0] if len(totals) == 1 else np.array(totals)


def _points(field: str, given: Any) -> tuple[Any, ...]:
    """One x or several; for x of several columns, rows of them."""
    is_table = not isinstance(given, str) and np.iterable(given) and read(field, given).values.ndim == 2
    found = tuple(map(tuple, read(field, given).values.tolist())) if is_table else positions(field, given)
    if not found or not np.isfinite(found).all():
        raise SpecError(f"{field} needs at least one point, and finite values, not {brief(given)}.")
    return found


def _rows_at(curve: Affine, points: tuple[Any, ...], derivative: int, term: Any) -> Array:
    return curve.values(term_points(curve.design, curve.data, np.array(points), term)[0], derivative, term)


def _per_y(curve: Affine, derivative: int, term: Any) -> float:
    low, high = curve.design.select(term)[0].domain
    return float(np.float64(high - low) ** -derivative)


def _less(rows: Array, bound: Any) -> Array:
    rows = rows.copy()
    rows[:, -1] -= bound
    return rows


class _Placed(Constraint):
    """A constraint over the interval ``on``, or at the points ``at``."""

    on: tuple[Any, Any] | None
    at: Any

    def __post_init__(self) -> None:
        if self.on is not None and self.at is not None:
            raise SpecError(f"{type(self).__name__} takes on= or at=, not both.")
        self._set(on=interval("on", self.on), at=None if self.at is None else _points("at", self.at))

    def mentions(self) -> list[float]:
        return [x for x in self.on or self.at or () if isinstance(x, float)]


@dataclass(frozen=True, repr=False)
class Shape(_Placed):
    """Limits on a derivative of the curve, over a whole interval. A new shape defines `limits`.

    Parameters
    ----------
    on : (a, b), optional
        The interval; by default the model's domain.
    at : sequence, optional
        Points instead of an interval. `Basis` and `Nonlinear` need them.
    term : str, optional
        On a sum of models: the name of the term to constrain, or ``"all"``.
    """

    on: tuple[Any, Any] | None = field(default=None, kw_only=True)
    at: Any = field(default=None, kw_only=True)
    term: str | int | None = field(default=None, kw_only=True)

    def limits(self) -> list[tuple[int, float | None, float | None]]:
        """(derivative, lower, upper) triples, with None for no limit."""
        raise NotImplementedError

    def conditions(self, *curves: Affine) -> list[Condition]:
        (curve,) = curves
        if self.term is None and len(curve.design.terms) > 1:
            raise SpecError(
                f'{self!r} is on a sum of terms, so it must say term="all", or name one: '
                'give that model name="trend", and the constraint term="trend".'
            )
        return [
            self._condition(curve, derivative, sign, bound)
            for derivative, lower, upper in self.limits()
            for sign, bound in ((1, lower), (-1, upper))
            if bound is not None
        ]

    def _condition(self, curve: Affine, derivative: int, sign: int, bound: float) -> Condition:
        per_y = _per_y(curve, derivative, self.term)
        if self.at is not None:
            return Condition(
                sign * _less(_rows_at(curve, self.at, derivative, self.term), bound), per_y=per_y
            )
        low, high = self.on or curve.design.axis(self.term).domain
        pieces = curve.design.pieces(low, high, self.term)
        if pieces is None:
            raise SpecError(
                f"{self!r} cannot be checked over a whole interval on this model. "
                f"Give it points, as in at=np.linspace({low:g}, {high:g}, 100)."
            )

        def rows_at(points: Array) -> Array:
            return sign * _less(curve.along(points, derivative, self.term), bound)

        degree = max(pieces.degree - derivative * pieces.is_exact, 0)
        condition = over_interval(rows_at, pieces.breaks, degree, per_y)
        if derivative and len(pieces.breaks) > 2:
            condition.rows = np.vstack([condition.rows, sign * self._jumps(curve, pieces, derivative)])
        return condition

    def _jumps(self, curve: Affine, pieces: Any, derivative: int) -> Array:
        """Where the derivative before jumps at a knot, this one is a spike, whose sign must be right."""
        for order in range(derivative):
            series = piecewise_series(lambda x: curve.along(x, order, self.term), *pieces[:2])  # noqa: B023
            jumps = ((-1.0) ** np.arange(pieces.degree + 1) @ series)[1:] - series.sum(axis=1)[:-1]
            jumps = jumps[np.abs(jumps).max(axis=1) > 1e-4 * np.abs(series).max()]
            if len(jumps) and order < derivative - 1:
                raise SpecError(f"{self!r} needs a smoother curve. Raise the spline's degree.")
        return jumps * _per_y(curve, 1, self.term)


@dataclass(frozen=True, repr=False)
class Increasing(Shape):
    """The slope is nowhere negative. See `Shape` for the parameters.

    Examples
    --------
    >>> import robustcvx as rc
    >>> spec = rc.ProblemSpec(range(3), [3, 2, 1], model="legendre:1", loss="l2", constraints=rc.Increasing())
    >>> rc.solve(spec).fitted.round(6)
    array([2., 2., 2.])
    """

    def limits(self) -> list[tuple[int, float | None, float | None]]:
        return [(1, 0.0, None)]


@dataclass(frozen=True, repr=False)
class Decreasing(Shape):
    """The slope is nowhere positive. See `Shape` for the parameters."""

    def limits(self) -> list[tuple[int, float | None, float | None]]:
        return [(1, None, 0.0)]


@dataclass(frozen=True, repr=False)
class Convex(Shape):
    """The curve bends only upwards. See `Shape` for the parameters."""

    def limits(self) -> list[tuple[int, float | None, float | None]]:
        return [(2, 0.0, None)]


@dataclass(frozen=True, repr=False)
class Concave(Shape):
    """The curve bends only downwards. See `Shape` for the parameters."""

    def limits(self) -> list[tuple[int, float | None, float | None]]:
        return [(2, None, 0.0)]


@dataclass(frozen=True, repr=False)
class Bounded(Shape):
    """The curve, or a derivative, stays between ``lower`` and ``upper``. See `Shape` for the rest."""

    lower: float | None = None
    upper: float | None = None
    derivative: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, absent in (("lower", -np.inf), ("upper", np.inf)):
            given = getattr(self, name)
            is_absent = given is None or (isinstance(given, float) and given == absent)
            self._set(**{name: None if is_absent else real_number(name, given)})
        self._set(derivative=whole_number("derivative", self.derivative, 0, MAX_DERIVATIVE))
        if self.lower is None and self.upper is None:
            raise SpecError("Bounded needs lower, upper or both.")
        if self.lower is not None and self.upper is not None and self.lower > self.upper:
            raise SpecError(f"Bounded has lower = {self.lower:g} above upper = {self.upper:g}.")

    def limits(self) -> list[tuple[int, float | None, float | None]]:
        return [(self.derivative, self.lower, self.upper)]


@dataclass(frozen=True, repr=False)
class Through(Constraint):
    """The curve, or a derivative, equals ``y`` at ``x``.

    Parameters
    ----------
    x, y : scalar or sequence
    derivative : int
    term : str, optional
        On a sum of models, the term to pin; by default the whole curve.
    """

    x: Any
    y: Any
    derivative: int = 0
    term: str | int | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        x = _points("x of Through", self.x)
        y = tuple(real_number("y of Through", v) for v in np.atleast_1d(np.array(self.y, object)).ravel())
        self._set(x=x[0] if len(x) == 1 else x, y=y[0] if len(y) == 1 else y)
        self._set(derivative=whole_number("derivative", self.derivative, 0, MAX_DERIVATIVE))

    @property
    def _xs(self) -> tuple[Any, ...]:
        return self.x if isinstance(self.x, tuple) else (self.x,)

    def mentions(self) -> list[float]:
        return [x for x in self._xs if isinstance(x, float)]

    def conditions(self, *curves: Affine) -> list[Condition]:
        (curve,) = curves
        rows = _rows_at(curve, self._xs, self.derivative, self.term)
        if np.size(self.y) not in (1, len(rows)):
            raise SpecError(f"Through has {len(rows)} x but {np.size(self.y)} y: {show(self.y)}.")
        return [Condition(_less(rows, self.y), True, per_y=_per_y(curve, self.derivative, self.term))]

    def dual(self, multipliers: list[Array]) -> Any:
        duals = -multipliers[0]  # as cvxpy gives for f(x) == y
        return float(duals[0]) if len(duals) == 1 else duals


@dataclass(frozen=True, repr=False)
class Ordered(_Placed):
    """In a `Joint`, each curve stays below the next over the interval ``on``, or at the points ``at``."""

    on: tuple[Any, Any] | None = None
    at: Any = field(default=None, kw_only=True)

    def conditions(self, *curves: Affine) -> list[Condition]:
        if len(curves) < 2:
            raise SpecError("Ordered ties several fits together: put it in the constraints of a Joint.")
        return [self._between(pair) for pair in zip(curves, curves[1:], strict=False)]

    def _between(self, pair: Sequence[Affine]) -> Condition:
        below, above = pair
        if self.at is not None:
            return Condition(_rows_at(above, self.at, 0, None) - _rows_at(below, self.at, 0, None))
        if below.design.shape > (1,):
            raise SpecError("Ordered needs points when x has several columns: give at=x.")
        ends = [end for curve in pair for end in curve.design.axis(None).domain]
        low, high = self.on or (min(ends), max(ends))
        pieces = combine_pieces([curve.design.pieces(low, high, None) for curve in pair], low, high)
        if pieces is None:
            raise SpecError("Ordered cannot be checked over a whole interval on these models. Give it at=.")
        return over_interval(lambda x: above.along(x) - below.along(x), pieces.breaks, pieces.degree, 1.0)
