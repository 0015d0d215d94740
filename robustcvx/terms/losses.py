"""What a loss is (its value, derivatives, pieces and cvxpy form), and the losses that have no scale."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from robustcvx.arrays import Array
from robustcvx.errors import SpecError, real_number, users_code
from robustcvx.running import CVXPY_LOCK
from robustcvx.stated import Stated


@dataclass(frozen=True, repr=False)
class Loss(Stated):
    """The cost of a residual r. To add a loss, subclass `ScaledLoss`."""

    is_convex: ClassVar[bool] = True
    is_sum: ClassVar[bool] = True  #: False if the objective is the largest loss instead
    is_opaque: ClassVar[bool] = False  #: True if only its cvxpy form is known exactly

    @property
    def slopes(self) -> tuple[float, float] | None:
        """For two straight pieces that meet at 0, their slopes."""
        return None

    @property
    def breaks(self) -> tuple[float, ...] | None:
        """Where linear or quadratic pieces meet; None if the loss is not made of such pieces."""
        return None if self.slopes is None else (0.0,)

    @property
    def level(self) -> float:
        """The share of rows that the fit leaves below the curve."""
        return 0.5 if self.slopes is None else self.slopes[1] / (self.slopes[1] - self.slopes[0])

    @property
    def reach(self) -> Any:
        """How far a residual can move before the curvature changes much."""
        return np.inf

    @property
    def needs_scale(self) -> bool:
        return False

    def check(self) -> None:
        """Raise `SpecError` if the parts that a user's class defines do not agree."""

    def value(self, r: Array) -> Array:
        return r * self.slope(r)

    def slope(self, r: Array) -> Array:
        assert self.slopes is not None
        low, high = self.slopes
        return (r > 0) * (high - low) + low

    def curvature(self, r: Array) -> Array:
        return np.zeros_like(r)

    def weight(self, r: Array) -> Array:
        """slope(r) / r: the weight under which least squares has the same slope."""
        r = np.copysign(np.maximum(np.abs(r), 1e-150), r)
        return self.slope(r) / r

    def change(self, r: Array, step: Array) -> Array:
        """value(r + step) − value(r), without the cancellation that a huge r would bring."""
        is_far = np.abs(step) < 1e-5 * np.abs(r)
        return np.where(is_far, step * self.slope(r + step / 2), self.value(r + step) - self.value(r))

    def cost(self, unit: float) -> float:
        """The size of the loss at a typical residual, as a unit for the objective."""
        values = self.value(np.array([-unit, 0.0, unit]))
        size = float(np.abs(values - values[1]).sum() / 2)
        return size if 0 < size < np.inf else unit

    def expression(self, r: Any, weights: Array | None, unit: float = 1.0, cost: float = 1.0) -> Any:
        """Σ weights · loss(unit · r) / cost, for a cvxpy expression r."""
        raise NotImplementedError


def weighted_sum(terms: Any, weights: Array | None) -> Any:
    return terms.sum() if weights is None else weights @ terms


@dataclass(frozen=True, repr=False)
class L2(Loss):
    """Least squares, r²/2. One outlier can move it anywhere."""

    @property
    def breaks(self) -> tuple[float, ...]:
        return ()

    def value(self, r: Array) -> Array:
        return 0.5 * r * r

    def slope(self, r: Array) -> Array:
        return r

    def curvature(self, r: Array) -> Array:
        return np.ones_like(r)

    weight = curvature

    def expression(self, r: Any, weights: Array | None, unit: float = 1.0, cost: float = 1.0) -> Any:
        import cvxpy as cp

        rows = r if weights is None else cp.multiply(np.sqrt(weights), r)
        return 0.5 * unit * unit / cost * cp.sum_squares(rows)


@dataclass(frozen=True, repr=False)
class L1(Loss):
    """Least absolute deviations, |r|: the median curve."""

    @property
    def slopes(self) -> tuple[float, float]:
        return -1.0, 1.0

    def value(self, r: Array) -> Array:
        return np.abs(r)

    def expression(self, r: Any, weights: Array | None, unit: float = 1.0, cost: float = 1.0) -> Any:
        import cvxpy as cp

        return unit / cost * (cp.norm1(r) if weights is None else weights @ cp.abs(r))


@dataclass(frozen=True, repr=False)
class Quantile(Loss):
    """max(τr, (τ − 1)r): the curve with a share τ of the rows below it.

    Parameters
    ----------
    tau : float
        Between 0 and 1.
    """

    tau: float

    def __post_init__(self) -> None:
        self._set(tau=real_number("tau", self.tau, above=0, below=1))
        real_number("The smaller of tau and 1 - tau", min(self.tau, 1 - self.tau), above=1e-13)

    @property
    def slopes(self) -> tuple[float, float]:
        return self.tau - 1, self.tau

    def expression(self, r: Any, weights: Array | None, unit: float = 1.0, cost: float = 1.0) -> Any:
        tilt = (self.tau - 0.5) * unit / cost * weighted_sum(r, weights)
        return L1().expression(r, weights, unit, 2 * cost) + tilt


@dataclass(frozen=True, repr=False)
class Linf(Loss):
    """The largest |r|: the minimax curve. It follows the worst row, so it is for data without outliers."""

    is_sum: ClassVar[bool] = False

    def slope(self, r: Array) -> Array:
        return np.sign(r)

    def expression(self, r: Any, weights: Array | None, unit: float = 1.0, cost: float = 1.0) -> Any:
        import cvxpy as cp

        return unit / cost * cp.max(cp.abs(r))


@dataclass(frozen=True, repr=False)
class ConvexLoss(Loss):
    """Any convex loss. Every row goes to the solver, since its pieces are unknown.

    Parameters
    ----------
    fn : callable
        Maps a cvxpy vector of residuals to a cvxpy vector of their losses.

    Examples
    --------
    >>> import cvxpy as cp, robustcvx as rc
    >>> dead_zone = rc.ConvexLoss(lambda r: cp.pos(cp.abs(r) - 1))
    >>> round(rc.solve(rc.ProblemSpec([0, 1, 2], [0, 2, 9], model="legendre:0", loss=dead_zone)).objective, 6)
    7.0
    """

    fn: Callable[[Any], Any]

    is_opaque: ClassVar[bool] = True

    def __post_init__(self) -> None:
        import cvxpy as cp

        with CVXPY_LOCK, users_code(f"The function of {self!r}"):
            terms = self.fn(cp.Variable(3))
        if not isinstance(terms, cp.Expression) or terms.shape != (3,):
            raise SpecError(f"The loss {self!r} must return a cvxpy expression with one entry per residual.")
        if not terms.is_convex():
            raise SpecError(
                f"The loss {self!r} is not convex by cvxpy's rules. SmoothLoss takes such losses."
            )

    def value(self, r: Array) -> Array:
        import cvxpy as cp

        with CVXPY_LOCK, users_code(f"The function of {self!r}"):
            values = self.fn(cp.Constant(r.ravel())).value
        if values is None:
            raise SpecError(f"The loss {self!r} has variables of its own. Write it as a penalty instead.")
        return np.reshape(values, r.shape)

    def slope(self, r: Array) -> Array:
        step = 1e-6 * np.maximum(np.abs(r), 1e-100)
        return (self.value(r + step) - self.value(r - step)) / (2 * step)

    def expression(self, r: Any, weights: Array | None, unit: float = 1.0, cost: float = 1.0) -> Any:
        with users_code(f"The function of {self!r}"):
            return weighted_sum(self.fn(unit * r), weights) / cost
