"""A convex loss's automatic scale: s = median|r| / 0.6745 at the fit whose f_scale is a multiple of s."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from robustcvx.arrays import Array, clip, largest
from robustcvx.convex.engine import minimise
from robustcvx.convex.newton import local_model
from robustcvx.convex.pilot import first_fit, sampled
from robustcvx.convex.side import Side, stepper
from robustcvx.convex.start import ABOVE_ROUNDING, Start
from robustcvx.convex.system import Part, System, View
from robustcvx.data.order import value_at
from robustcvx.data.rows import Block
from robustcvx.running import tick
from robustcvx.scale import NORMAL_MEDIAN, median_scale, resolution, uncollapsed_scale
from robustcvx.terms.losses import L1
from robustcvx.terms.scaled import ScaledLoss

_SAMPLE = 50_000


class Scaled(NamedTuple):
    z: Array
    scale: float  #: zero for an exact fit


def residual_scale(system: System, z: Array) -> float:
    """median|r| / 0.6745 over all rows."""

    def read(view: View) -> tuple[Array, Array | None]:
        return np.abs(view.residuals(z)), view.weights

    if system.is_small:
        return median_scale(system.whole.residuals(z), system.whole.weights).item()
    size = int(np.clip(system.rows.count // 50, 4000, 200_000))
    values, weights = read(system.sample(size).whole)
    is_even = system.rows.held.weights is None and not system.frame.is_uneven
    return value_at(system.sum, read, (values, None if is_even else weights), 0.5) / NORMAL_MEDIAN


def fixed_point(
    system: System, loss: ScaledLoss, side: Side | None, start: Start
) -> tuple[Array, Array, Array]:
    """z, the scale and whether they converged, for one fit or a stack: Newton for z, secant for s."""
    z, scale = start.z, start.unit
    done = np.zeros(scale.shape, bool)
    previous: tuple[Array, Array] | None = None
    r = system.whole.residuals(z) if system.is_small else None
    blend: Any = 0.2  # then in step with the steps, which keeps them bounded and the convergence quadratic
    for _ in range(40):
        tick("pilot_iterations")
        now = loss.at(loss.tuning * scale)
        if r is None:
            pull, hessian = system.sum(lambda view: local_model(view, now, view.residuals(z), blend))  # noqa: B023
        else:
            pull, hessian = local_model(system.whole, now, r, blend)
        delta = np.where(done, 0, stepper(side, hessian, z, scale)(pull))
        size = largest(delta)
        blend = np.where(size > 1e-3 * scale, np.minimum(3 * size / scale, 1), 0)
        is_lost = ~(size < 100 * start.unit) | (scale < 1e-3 * start.unit)
        z = z + np.where(is_lost, 0, delta)
        if r is None:
            miss = residual_scale(system, z) - scale
        else:
            r = system.whole.residuals(z)
            miss = median_scale(r, system.whole.weights) - scale
        is_near = (np.abs(miss) <= 1e-10 * scale + start.noise) & (size <= 1e-7 * scale + start.noise)
        done = done | (is_near & ~is_lost)
        if (done | is_lost).all():
            break
        gain = 1.0
        if previous is not None:  # the secant holds once z follows s closely
            secant = np.nan_to_num((previous[0] - scale) / (miss - previous[1]), nan=1.0)
            gain = np.where((size < 1e-2 * scale) & (secant > 0), clip(secant, 0.5, 10), 1.0)  # type: ignore[assignment]
        previous = scale, miss
        scale = np.where(done | is_lost, scale, np.maximum(scale + gain * miss, scale / 3))
    return z, scale, done


def is_sound(block: Block, scale: Array, noise: Array | float, count: float, size: int) -> Array:
    """Whether a scale measures noise, rather than rounded readings or rows that the fit passes through."""
    return (scale > reading_step(block) / 4) & (scale > 3 * ABOVE_ROUNDING * noise) & (2 * size < count)


def reading_step(block: Block) -> Array:
    return resolution(block.y[..., :: block.y.shape[-1] // 5000 + 1]) / (
        1.0 if block.sigma is None else np.median(block.sigma[:5000])
    )


def fallback_scale(system: System, z: Array) -> float:
    """`uncollapsed_scale` at z."""
    view = system.sample(_SAMPLE).whole
    return block_scale(view.block, view.residuals(z), system.size)


def block_scale(block: Block, r: Array, size: int) -> float:
    y = block.y if block.sigma is None else block.y / block.sigma
    return uncollapsed_scale(y, r, block.weights, size, reading_step(block).item())


def convex_scale(system: System, loss: ScaledLoss, side: Side | None) -> Scaled:
    (few,) = sampled([Part(system, loss)])
    start = first_fit([Part(few.system, loss.at(1e150))], side, None)
    if few.system is not system:
        z, scale, done = fixed_point(few.system, loss, side, start)
        start = Start(z, scale, start.noise) if done else start
    z, scale, done = fixed_point(system, loss, side, start)
    block, count, size = few.system.whole.block, system.rows.size, system.size if side is None else 0
    if done and is_sound(block, scale, start.noise, count, size):
        return Scaled(z, scale.item())

    z = minimise([Part(system, L1())], side, None).z
    reference = fallback_scale(system, z)
    if reference == 0 or 2 * size >= count:
        return Scaled(z, reference)

    def refit(scale: float) -> float:
        nonlocal z
        z = minimise([Part(system, loss.at(loss.tuning * scale))], side, None, z).z
        return residual_scale(system, z)

    found = bracketed_fixed_point(refit, reference)
    is_coarse = found is None or not is_sound(block, np.array([found]), 0.0, count, size)
    return Scaled(z, reference if is_coarse or found is None else found)


def bracketed_fixed_point(refit: Callable[[float], float], reference: float) -> float | None:
    """An s with refit(s) = s near ``reference``, or None if the scale collapses instead."""
    from scipy.optimize import brentq

    def miss(scale: float) -> float:
        return refit(scale) - scale

    near, is_rising = reference, miss(reference) > 0
    for step in range(200 if is_rising else 8):
        far = near * (1.5 * 1.1**step if is_rising else 1 / 1.5)
        if (miss(far) > 0) != is_rising:
            try:
                return float(brentq(miss, near, far, xtol=1e-11 * near, rtol=1e-11, disp=False))
            except ValueError:  # one end is the answer to within rounding, and has changed sign
                return min(near, far, key=lambda scale: abs(miss(scale)))
        near = far
    return None
