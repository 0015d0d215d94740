"""Derivatives of the user's functions by finite differences, with steps found by trial.

A step tied to a parameter's size fails when the parameter is near zero, or far from it beside a
narrow feature. So a step grows until its effect stands clear of rounding, and shrinks until the
function is nearly straight across it.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from robustcvx.arrays import EPS, Array
from robustcvx.errors import SpecError


def precision(values: Array) -> float:
    """The relative rounding of a function's values: that of float32 if they all fit in one."""
    some = values[:: max(len(values) // 64, 1)]
    is_single = (some.astype(np.float32) == some).all() and (some.astype(np.float16) != some).sum() > 2
    return float(np.finfo(np.float32).eps) if is_single else EPS


def partial(
    function: Callable[[float], Array], at: float, value: Array, step: float, limits: tuple[float, float]
) -> tuple[Array, float]:
    """The derivative of a vector function of one number, within ``limits``, and the step that gave it."""
    rounding = precision(value)
    noise, straight = rounding * float(np.abs(value).max()), 30 * rounding ** (1 / 3)
    best, best_error, best_step = np.zeros_like(value), np.inf, step
    too_small, too_large = 0.0, np.inf
    for _ in range(30):
        step = max(min(step, (limits[1] - limits[0]) / 4), 4 * EPS * abs(at))
        slope, bend = _difference(function, at, value, step, limits)
        change = float(np.abs(slope).max()) * step
        if not np.isfinite(change + bend):
            factor = 1e-2
        elif change == 0 and bend <= 8 * noise:
            factor = 1e4
        else:
            blur, curve = noise / max(change, 1e-300), max(bend - 8 * noise, 0) / max(change, 1e-300)
            if blur + curve * curve < best_error:
                best, best_error, best_step = slope, blur + curve * curve, step
            if best_error <= straight**2 / 10:
                break
            factor = (
                max(0.1 * straight / curve, 1e-4)
                if curve * curve > blur
                else min(100 * blur / straight**2, 1e4)
            )
        too_small, too_large = (step, too_large) if factor > 1 else (too_small, step)
        if too_large < 8 * too_small or step >= (limits[1] - limits[0]) / 4 and factor > 1:
            break
        step = step * factor if too_small < step * factor < too_large else math.sqrt(too_small * too_large)
    return best, best_step


def _difference(
    function: Callable[[float], Array], at: float, value: Array, step: float, limits: tuple[float, float]
) -> tuple[Array, float]:
    """A second-order slope, one-sided beside a limit, and the size of the second difference."""
    step = (at + step) - at
    if limits[0] <= at - step and at + step <= limits[1]:
        ahead, behind = function(at + step) - value, function(at - step) - value
        if np.isfinite(ahead + behind).all():
            return (ahead - behind) / (2 * step), float(np.abs(ahead + behind).max())
        step = step if np.isfinite(ahead).all() else -step
    elif at + 2 * step > limits[1]:
        step = -step
    near, far = function(at + step) - value, function(min(max(at + 2 * step, limits[0]), limits[1])) - value
    return (4 * near - far) / (2 * step), float(np.abs(far - 2 * near).max())


def x_derivative(
    function: Callable[[Array], Array], x: Array, order: int, guide: Callable[[Array], Array] | None = None
) -> Array:
    """The derivative in x of a function of one column: at each x, where halved steps agree best.

    A costly function takes its steps from a cheap ``guide`` that has the same features.
    """
    if x.ndim == 2 and x.shape[1] > 1:
        raise SpecError("A derivative needs a model of one column of x. Give the model column=.")
    if order > 4:
        raise SpecError("derivative can be at most 4 for a model that is given as a function.")
    size = np.maximum(np.abs(x), np.ptp(x) if len(x) else 0.0)
    first = 2.0 ** np.floor(np.log2(np.where(size > 0, size, 1.0) / 8))
    best = previous = best_error = np.array(np.nan)
    best_level = np.array(0)
    for level in range(20):
        estimate, noise, change = _stencil(guide or function, x, order, first / 4**level)
        # Relative to the change across the stencil, or steps that leap over every feature would win.
        error = (np.abs(estimate - previous) + noise) / (change + noise + 1e-300)
        is_better = np.isfinite(error) & ~(error >= best_error)
        best, best_error = np.where(is_better, estimate, best), np.where(is_better, error, best_error)
        best_level, previous = np.where(is_better, level, best_level), estimate
        if (best_error < 1e-9).all():
            break
    if guide is None:
        return best
    levels = np.maximum(best_level - 1, 3 if order < 3 else 1).reshape(x.shape)
    return _stencil(function, x, order, first / 4.0**levels)[0]


def _stencil(function: Callable[[Array], Array], x: Array, order: int, step: Array) -> tuple[Array, ...]:
    """A central difference, its rounding error, and the range of the values in the same unit."""
    offsets, factors = _central(order)
    values = np.array([function(x + offset * step) for offset in offsets])
    power = step.reshape(-1, *[1] * (values.ndim - 2)) ** order
    estimate, noise = (values.T @ factors).T, 4 * EPS * (np.abs(values).T @ np.abs(factors)).T
    return estimate / power, noise / power, np.ptp(values, axis=0) / power


@functools.cache
def _central(order: int) -> tuple[Array, Array]:
    offsets = np.arange(-(order // 2) - 2, order // 2 + 3.0)
    return offsets, np.linalg.inv(np.vander(offsets, increasing=True))[order] * math.factorial(order)
