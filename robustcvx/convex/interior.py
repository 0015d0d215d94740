"""A primal-dual interior-point method for losses with a kink, on one fit or a stack of them.

With loss(r) = max(low·r, high·r), write r = u − v with u, v ≥ 0, and let d in [low, high] be each row's
slope. At the optimum, Xᵀ(w·d) + pull balances the constraints and penalties, and u·(high − d) and
v·(d − low) are zero. Newton's method on these, with the products held at μ·high and −μ·low,
needs one p × p system

    XᵀQX δ = Xᵀ(w·d + Q·(r − t)) + pull,    Q = w / (u/(high − d) + v/(d − low))

per step (Mehrotra's predictor has t = 0). Constraints and penalties join that small problem. The start
is on the central path row by row, so a wild residual adds no more to the gap than any other.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from robustcvx.arrays import Array, clip, largest, total, weighted
from robustcvx.convex.per_fit import per_fit
from robustcvx.convex.side import Side, stepper
from robustcvx.models.matrix import Matrix
from robustcvx.running import tick
from robustcvx.scale import working_scale

_TO_BOUNDARY = 0.9995


class Kinked(NamedTuple):
    """The problem, in steps from ``z``. The slopes are numbers, or one per row."""

    matrix: Matrix
    residuals: Array
    weights: Array | None
    low: Any
    high: Any
    pull: Array | None
    z: Array
    below: Any = None  #: the share of the rows that will lie below the curve, if a pull changes it


class Interior(NamedTuple):
    z: Array
    slopes: Array
    unit: Array  #: the typical residual that the tolerance was measured against
    converged: Array


def interior_point(
    problem: Kinked, side: Side | None, spread: Array, floor: Array, noise: Array, tolerance: float
) -> Interior:
    """Iterate until the gap per row is ``tolerance`` times a typical residual, or down to rounding ``noise``.

    ``spread`` is how far the fit is expected to move, and ``floor`` is the least that counts as typical.
    """
    path = _Path(problem, side, spread)
    ops, weights, per_unit = path.ops, problem.weights, path.per_unit
    found = Interior(problem.z.copy(), path.slopes, spread.copy(), np.zeros(spread.shape, bool))
    active: Any = np.arange(len(spread)) if path.r.ndim > 1 else ...  # fits leave a stack when they are over
    allowed = ops.of(per_unit * np.maximum(tolerance * spread, noise))
    most, patience = 1e4 * path.gap, 30 if problem.pull is None else 8
    for iteration in range(81):
        is_close = (path.gap <= allowed) & (path.infeasible <= tolerance)
        if ops.any(is_close):
            found.unit[active] = working_scale(path.r, path.weights, floor[active])
            allowed = ops.of(path.per_unit * np.maximum(tolerance * found.unit[active], noise[active]))
            is_close = is_close & (path.gap <= 2 * allowed)
        goes_on = ~is_close & (path.gap < most) & ((iteration <= patience) | (path.infeasible <= 0.5))
        if iteration == 80 or ops.any(~goes_on):
            found.z[active], found.slopes[active], found.converged[active] = path.z, path.slopes, is_close
            if iteration == 80 or not ops.any(goes_on):
                break
            kept = goes_on[:, 0]
            active, allowed, most = active[kept], allowed[kept], most[kept]
            path.keep(kept)
        tick("pilot_iterations")
        path.step(found.unit, is_near=ops.any(path.gap < 1e-7 * most) and tolerance < 1e-5)

    if side is None:  # a certificate that does not rest on the accuracy of the steps
        gradient = problem.matrix.tdot(weighted(found.slopes, weights))
        gradient = gradient if problem.pull is None else gradient + problem.pull
        found.converged[...] &= largest(gradient) <= max(tolerance, 1e-7) * 10 * per_unit
    return found


class _Path:
    """The iterate: x = (u, v) and s = (high − d, d − low), each with the fits and rows on its last axes."""

    def __init__(self, problem: Kinked, side: Side | None, spread: Array) -> None:
        self.matrix, r, self.weights, self.low, high, self.pull, self.z, below = problem
        self.side, self.ops = side, per_fit(self.z)
        half = (high - self.low) / 2
        below = high / half / 2 if below is None else below
        self.tilt: Any = np.array([2 * below, 2 - 2 * below]).reshape(2, *[1] * (r.ndim - 1), -1)
        # An extreme quantile lies far from a start near the median, and a band may be too narrow.
        reach = (0.6 if self.pull is None else 2.5) * spread / self.tilt.min()
        self.r = clip(r, -1e100 * spread, 1e100 * spread)
        # The smaller of u and v goes from `reach` on the curve to what the central path has far from it.
        self.x = np.maximum(np.array([self.r, -self.r]), 0)
        self.x += reach * (
            (reach + self.tilt[1] * self.x[0] + self.tilt[0] * self.x[1]) / (reach + 2 * np.abs(self.r))
        )
        self.s = self.tilt / self.x
        self.s *= 2 * half / (self.s[0] + self.s[1])
        self.tilt = 1.0 if (self.tilt == 1).all() else self.tilt
        mass = np.full(spread.shape, r.shape[-1]) if self.weights is None else total(self.weights, None)
        self.mass, self.per_unit = self.ops.of(mass), mass * (half if np.isscalar(half) else half.mean())
        self.infeasible = self.ops.of(np.ones_like(spread))
        # Under constraints, a little damping keeps the free step, which they then cut short, within reach.
        self.is_held = side is not None and not side.is_smooth
        if self.is_held:
            self.damping = 1e-7 * (self.per_unit / spread).item() * np.eye(len(self.z))
        self._measure()

    def _measure(self) -> None:
        self.products = self.x * self.s
        self.gap = self.ops.sum(weighted(self.products, self.weights))

    @property
    def slopes(self) -> Array:
        return self.s[1] + self.low

    def keep(self, fits: Array) -> None:
        self.x, self.s, self.products = self.x[:, fits], self.s[:, fits], self.products[:, fits]
        self.r, self.z, self.gap, self.infeasible = (
            self.r[fits],
            self.z[fits],
            self.gap[fits],
            self.infeasible[fits],
        )
        if len(self.mass) == len(fits):
            self.mass, self.per_unit = self.mass[fits], self.per_unit[fits]
        if self.weights is not None and self.weights.ndim == 2:
            self.weights = self.weights[fits]

    def step(self, unit: Array, is_near: bool) -> None:
        """One predictor and one corrector. Steps of x and s are relative to their values."""
        ops, matrix, weights, x, s, gap = self.ops, self.matrix, self.weights, self.x, self.s, self.gap
        inverse = 1 / s
        ratios = x * inverse
        q = 1 / (ratios[0] + ratios[1])
        hessian, slopes = matrix.gram(weighted(q, weights)), self.slopes
        solve = stepper(self.side, hessian + self.damping if self.is_held else hessian, self.z, unit)
        inverse[0] *= -q
        inverse[1] *= q

        def direction(target: Array, rough: bool) -> tuple[Array, Array, Array]:
            """The steps of z, of the fitted values and of s."""
            gradient = matrix.tdot(weighted(slopes + q * target, weights))
            delta = solve(gradient if self.pull is None else gradient + self.pull, rough)
            moved = matrix.dot(delta)
            return delta, moved, inverse * (target - moved)

        ds = direction(self.r, True)[2]  # the predictor's step of x is −1 − ds
        primal, dual = 1 / ops.higher(1 + ops.max(ds), 1), 1 / ops.higher(-ops.min(ds), 1)
        first = weighted(self.products * ds, weights)
        linear, square = ops.sum(first), ops.dot(first, ds)
        reached = gap * (1 - primal) + (dual - primal - primal * dual) * linear - primal * dual * square
        mu = ops.higher(reached / gap, 0) ** 3 * gap / (2 * self.mass)

        aim = (1 + ds) * ds
        trust = 3 * ops.lower(primal, dual)
        if ops.any(trust < 1):  # a short predictor tells little of the second order
            aim *= ops.lower(trust, 1)
        aim += (mu * self.tilt) / self.products
        shift = aim * x
        delta, moved, ds = direction(self.r - shift[0] + shift[1], not is_near)
        aim -= ds  # the step of x, plus 1
        primal = _TO_BOUNDARY / ops.higher(1 - ops.min(aim), _TO_BOUNDARY)
        dual = _TO_BOUNDARY / ops.higher(-ops.min(ds), _TO_BOUNDARY)
        if self.is_held:
            primal = dual = np.minimum(primal, dual)
        if x.ndim == 2 and not np.isfinite(primal + dual):  # the last point is still of use
            self.gap = np.float64(np.inf)
            return
        aim *= primal
        aim += 1 - primal
        x *= aim
        ds *= dual
        ds += 1
        s *= ds
        self.z, self.r = self.z + primal * delta, self.r - primal * moved
        self.infeasible = self.infeasible * (1 - dual)
        self._measure()
