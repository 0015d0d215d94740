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
    matrix, r, weights, low, high, pull, z, below = problem
    half = (high - low) / 2
    r = clip(r, -1e100 * spread, 1e100 * spread)
    below = high / half / 2 if below is None else below
    tilt = np.array([2 * below, 2 - 2 * below]).reshape(2, *[1] * (r.ndim - 1), -1)
    # An extreme quantile lies far from a start near the median, and a band may be too narrow.
    reach = (0.6 if pull is None else 2.5) * spread / tilt.min()
    x = _centred(r, reach, tilt)  # (u, v)
    s = tilt * (half * reach) / x  # (high − d, d − low)
    mass = total(np.ones(r.shape[-1]), weights)
    per_unit = mass * np.mean(half)
    unit, infeasible = spread, np.ones_like(spread)
    done = lost = np.zeros(spread.shape, bool)
    # Under constraints, a little damping keeps the free step, which they then cut short, within reach.
    is_held = side is not None and not side.is_smooth
    damping = 1e-7 * (per_unit / spread).item() * np.eye(len(z)) if is_held else None
    sign = np.array([-1.0, 1.0]).reshape(2, *[1] * r.ndim)
    for iteration in range(80):
        products = weighted(x * s, weights)
        gap = _sum(products)
        if iteration == 0:
            first_gap = gap
        is_close = (gap <= per_unit * np.maximum(tolerance * unit, noise)) & (infeasible <= tolerance)
        if (is_close & ~done).any():
            unit = working_scale(r, weights, floor)
            done = done | (is_close & (gap <= 2 * per_unit * np.maximum(tolerance * unit, noise)))
        lost = (
            lost | ~(gap < 1e4 * first_gap) | ((iteration > (30 if pull is None else 8)) & (infeasible > 0.5))
        )
        is_over = done | lost
        if is_over.all():
            break
        tick("pilot_iterations")

        inverse = 1 / s
        ratios = x * inverse
        q = 1 / (ratios[0] + ratios[1])
        hessian = matrix.gram(weighted(q, weights))
        solve = stepper(side, hessian if damping is None else hessian + damping, z, unit)
        slopes = s[1] + low
        inverse *= sign

        def direction(target: Array, rough: bool) -> tuple[Array, Array, Array]:
            """The steps of z and of the fitted values, and the relative step of s."""
            gradient = matrix.tdot(weighted(slopes + q * target, weights))  # noqa: B023
            delta = solve(gradient if pull is None else gradient + pull, rough)  # noqa: B023
            moved = matrix.dot(delta)
            return delta, moved, inverse * (q * (target - moved))  # noqa: B023

        ds = direction(r, True)[2]  # the predictor's relative step of x is −1 − ds
        primal, dual = 1 / np.maximum(1 + _max(ds), 1), 1 / np.maximum(-_min(ds), 1)
        first = products * ds
        second = first * ds
        linear, square = _sum(first), _sum(second)
        reached = gap * (1 - primal) + (dual - primal - primal * dual) * linear - primal * dual * square
        mu = np.maximum(reached / gap, 0) ** 3 * gap / (2 * mass)

        trust = np.minimum(
            3 * np.minimum(primal, dual), 1
        )  # a short predictor tells little of the second order
        relative = trust * (1 + ds) * ds + (mu * tilt) / (x * s if weights is not None else products)
        aim = relative * x
        delta, moved, ds = direction(r - aim[0] + aim[1], False)
        dx = relative - ds
        dx -= 1
        primal = _TO_BOUNDARY / np.maximum(-_min(dx), _TO_BOUNDARY)
        dual = _TO_BOUNDARY / np.maximum(-_min(ds), _TO_BOUNDARY)
        if is_held:
            primal = dual = np.minimum(primal, dual)
        is_over = is_over | ~np.isfinite(primal + dual)
        if is_over.any():  # finished fits of a stack stand still
            lost = lost | (is_over & ~done)
            primal, dual = np.where(is_over, 0, primal), np.where(is_over, 0, dual)
            for values in (dx, ds):
                values[:, is_over[..., 0]] = 0
            delta, moved = np.where(is_over, 0, delta), np.where(is_over, 0, moved)
        dx *= primal
        dx += 1
        x *= dx
        ds *= dual
        ds += 1
        s *= ds
        z, r, infeasible = z + primal * delta, r - primal * moved, infeasible * (1 - dual)

    slopes = s[1] + low
    if side is None:  # a certificate that does not rest on the accuracy of the steps
        gradient = matrix.tdot(weighted(slopes, weights))
        done = done & (
            largest(gradient if pull is None else gradient + pull) <= max(tolerance, 1e-7) * 10 * per_unit
        )
    return Interior(z, slopes, unit, done)


def _centred(r: Array, spread: Array, tilt: Array) -> Array:
    """The u and v with u − v = r for which some d has u·(high − d) ∝ tilt[0] and v·(d − low) ∝ tilt[1]."""
    ratio, other = np.abs(r) / spread, np.where(r > 0, tilt[1], tilt[0])
    root = np.sqrt(np.square(1 - ratio) + 2 * other * ratio)
    small = spread * np.where(ratio < 1, (1 - ratio + root) / 2, other * ratio / (root + ratio - 1))
    above = np.maximum(r, 0)
    return np.stack([small + above, small + (above - r)])


def _sum(pair: Array) -> Array:
    return np.add.reduce(pair, axis=(0, -1))[..., None]


def _max(pair: Array) -> Array:
    return np.maximum.reduce(pair, axis=(0, -1))[..., None]


def _min(pair: Array) -> Array:
    return np.minimum.reduce(pair, axis=(0, -1))[..., None]
