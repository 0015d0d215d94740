"""Robust scales of residuals, and what to use when they collapse."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from robustcvx.arrays import EPS, Array, clip, largest, total
from robustcvx.data.order import quantile

NORMAL_MEDIAN = 0.6745  #: median |r| of standard normal noise, as R's MASS rounds it
BISQUARE_HALF = 1.54764  #: the bisquare constant that gives 50% breakdown


def median_scale(residuals: Array, weights: Array | None) -> Array:
    return quantile(np.abs(residuals), weights) / NORMAL_MEDIAN


def rounding(fitted: Array) -> Array:
    """The size up to which a residual from these fitted values is rounding error."""
    return np.maximum(64 * EPS * largest(fitted), 1e-150)


def spread(y: Array) -> Array:
    """How much y varies (last axis, kept): its median deviation, or, if most readings are equal, the others'.

    Those others may be gross outliers, so they count for no more than the common value's size, if it has one.
    """
    middle = quantile(y, None)
    deviations = np.sort(np.abs(y - middle), axis=-1)
    count, equal = y.shape[-1], np.count_nonzero(deviations == 0, axis=-1, keepdims=True)
    at = np.where(2 * equal > count, equal + (count - equal) // 4, count // 2)
    found = np.take_along_axis(deviations, np.minimum(at, count - 1), -1)
    is_capped = (2 * equal > count) & (middle != 0)
    return np.where(is_capped, np.minimum(np.where(found > 0, found, np.inf), np.abs(middle)), found)


def working_scale(residuals: Array, weights: Array | None, floor: Array | float) -> Array:
    """A typical residual that is never zero, as a unit for tolerances."""
    return np.maximum(median_scale(residuals, weights), floor)


def bisquare_sums(residuals: Array, weights: Array | None, scale: Array) -> tuple[Array, Array]:
    """Σρ(r/s), for the bisquare that rises to 1, and minus its derivative in log s."""
    squared = np.minimum(np.square(residuals / (BISQUARE_HALF * scale)), 1.0)
    rest = 1 - squared
    rest_squared = rest * rest
    return total(1 - rest_squared * rest, weights), 6 * total(squared * rest_squared, weights)


def solve_m_scale(
    sums: Callable[[Array], tuple[Array, Array]],
    target: float,
    scale: Array,
    floor: Array | float,
    steps: int,
) -> Array:
    """Solve Σρ(r/s) = target by Newton's method in log s, with the longest step halved at each reversal."""
    limit, last = np.ones_like(scale), np.zeros_like(scale)
    for _ in range(steps):
        level, slope = sums(scale)
        step = (level - target) / np.maximum(slope, 1e-9 * target)
        limit = np.where(step * last < 0, np.abs(last) / 2, limit * 1.5)
        last = clip(step, -limit, limit)
        previous, scale = scale, np.maximum(scale * np.exp(last), floor)
        if (np.abs(scale - previous) <= 1e-7 * scale).all():
            break
    return scale


def m_scale(
    residuals: Array, weights: Array | None, target: float, floor: Array | float, steps: int = 100
) -> Array:
    """The 50%-breakdown M-scale. ``target`` is half the total weight, less the share of the parameters."""
    start = working_scale(residuals, weights, floor)
    return solve_m_scale(lambda scale: bisquare_sums(residuals, weights, scale), target, start, floor, steps)


def resolution(y: Array) -> Array:
    """The smallest step between readings (last axis, kept), or 0 unless at least half are repeats."""
    ordered = np.sort(y, axis=-1)
    gaps = ordered[..., 1:] - ordered[..., :-1]
    is_step = gaps > 64 * EPS * np.abs(ordered[..., 1:])
    steps = is_step.sum(axis=-1, keepdims=True)
    if not (2 * steps <= y.shape[-1]).any():
        return np.zeros(steps.shape)
    smallest = np.where(is_step, gaps, np.inf).min(axis=-1, keepdims=True, initial=np.inf)
    return np.where((steps > 0) & (2 * steps <= y.shape[-1]), smallest, 0.0)


def on_curve_limit(y: Array, noise: float) -> float:
    """Up to this size a residual is rounding, also where the curve is zero."""
    sizes = np.abs(y[y != 0])
    return max(100 * noise, 1e-12 * float(sizes.min()) if len(sizes) else 0.0)


def uncollapsed_scale(y: Array, residuals: Array, weights: Array | None, size: int, step: float) -> float:
    """The noise about a fit of ``size`` parameters that may pass through many rows.

    It is zero only when more than (n + p)/2 rows lie on the curve and the others are gross outliers.
    Counts, readings rounded to ``step`` and a y that is mostly one value are plain noise.
    """
    weights = np.ones(len(y)) if weights is None else weights
    weights = weights * max(len(y) / weights.sum(), 1.0)
    count, distance = weights.sum(), np.abs(residuals)
    fitted = (y - residuals)[distance <= quantile(distance, None, 0.5)]  # a huge y would round it away
    on_curve = distance <= on_curve_limit(y, rounding(fitted).item())
    off_count = weights[~on_curve].sum()
    if off_count == 0:
        return 0.0
    off = distance[~on_curve], weights[~on_curve]
    typical = quantile(*off).item()
    is_lattice = quantile(*off, 0.25).item() <= 3 * step and off_count >= min(4, count / 5)
    is_flat = np.ptp(fitted) <= 1e-6 * typical
    is_mostly_one_value = (
        is_flat and off_count > max(count / 10, 4) and quantile(*off, 0.1).item() < typical / 3
    )
    if is_lattice or is_mostly_one_value:
        capped = np.minimum(distance, 3 * max(typical, step) if is_mostly_one_value else 4 * step)
        return float(np.sqrt(weights @ capped**2 / max(count - size, 1)))
    if count - off_count > (count + size) / 2:
        return 0.0
    return float(typical / NORMAL_MEDIAN)
