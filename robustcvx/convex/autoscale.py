"""A convex loss's automatic scale: s = median|r| / 0.6745 at the fit whose f_scale is a multiple of s."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from robustcvx.arrays import Array, weighted
from robustcvx.convex.engine import minimise
from robustcvx.convex.newton import curvatures, local_model
from robustcvx.convex.per_fit import per_fit
from robustcvx.convex.pilot import Pilot, first_fit, sampled
from robustcvx.convex.side import Side, stepper
from robustcvx.convex.start import ABOVE_ROUNDING, Start
from robustcvx.convex.system import Part, System, View
from robustcvx.data.order import median_of
from robustcvx.data.rows import Block, Sums
from robustcvx.running import tick
from robustcvx.scale import NORMAL_MEDIAN, median_scale, resolution, uncollapsed_scale
from robustcvx.terms.losses import L1
from robustcvx.terms.scaled import ScaledLoss

_SAMPLE = 50_000


class Scaled(NamedTuple):
    z: Array
    scale: float  #: zero for an exact fit
    pilot: Pilot | None = None  #: if z is the optimum at this scale


def residual_scale(system: System, z: Array) -> float:
    """median|r| / 0.6745 over all rows."""
    if system.is_small:
        return median_scale(system.whole.residuals(z), system.whole.weights).item()
    few = system.sample(_SAMPLE // 10).whole
    guess = median_scale(few.residuals(z), few.weights).item()
    return _scale_and_sums(system, z, guess, 0.06 * guess, lambda view, r: ())[0]


def _scale_and_sums(
    system: System, z: Array, guess: float, margin: float, more: Callable[[View, Array], Sums]
) -> tuple[float, Sums]:
    """`residual_scale`, and ``more`` of the residuals: in one pass, if the scale is within the margin."""
    extra: list[Sums] = []

    def sweep(collect: Callable[[Array, Array | None], Sums]) -> Sums:
        is_first = not extra

        def each(view: View) -> Sums:
            r = view.residuals(z)
            return *collect(np.abs(r), view.weights), *(more(view, r) if is_first else ())

        sums = system.sum(each)
        extra.append(sums[3:])
        return sums[:3]

    return median_of(sweep, NORMAL_MEDIAN * guess, NORMAL_MEDIAN * margin) / NORMAL_MEDIAN, extra[0]


def fixed_point(
    system: System, loss: ScaledLoss, side: Side | None, start: Start, tolerance: float = 0.0
) -> tuple[Array, Array, Array]:
    """z, the scale and whether they converged, for one fit or a stack: Newton for z, secant for s."""
    ops, z = per_fit(start.z), start.z
    scale = first = ops.of(start.unit)
    noise, done = ops.of(start.noise), scale < 0
    measure = (_InMemory if system.is_small else _InPasses)(system, loss)
    # The blend follows the steps, which keeps them bounded and the convergence quadratic.
    size, previous, blend = 0.02 * scale, None, 0.2 if system.is_small else 0.01
    for iteration in range(40):
        tick("pilot_iterations")
        miss = ops.of(measure.scale(z, scale, size, blend)) - scale
        is_lost = ~(size < 100 * first) | (scale < 1e-3 * first)
        is_near = (abs(miss) <= 1e-9 * scale + noise) & (size <= measure.last_step * scale + noise)
        is_near = is_near | (abs(miss) + size < tolerance * scale)
        done = done | (is_near & ~is_lost)
        is_over = done | is_lost
        if not ops.any(~is_over):
            break
        gain = 1.0
        if previous is not None:  # the secant holds once z follows s closely
            secant = (previous[0] - scale) / (miss - previous[1])
            gain = ops.where(
                (size < 1e-2 * scale) & (secant > 0), ops.lower(ops.higher(secant, 0.5), 10), 1.0
            )
        previous = (scale, miss) if iteration else None
        scale = ops.where(is_over, scale, ops.higher(scale + gain * miss, scale / 3))
        pull, hessian = measure.model(scale, blend)
        delta = stepper(side, hessian, z, scale)(pull)
        size = ops.where(is_over, size, ops.largest(delta))
        blend = ops.where(size > 1e-3 * scale, ops.lower(measure.caution * size / scale, 1), 0)
        z = ops.where(is_over | ~(size < 100 * first), z, z + delta)
    return z, np.atleast_1d(scale), np.atleast_1d(done)


class _InMemory:
    """The scale at z, and then the quadratic model there for a new scale."""

    caution = 3.0  #: the blend, next to the last step
    last_step = 1e-7  #: after a step this short, z is taken to be the optimum

    def __init__(self, system: System, loss: ScaledLoss) -> None:
        self.system, self.loss = system, loss

    def scale(self, z: Array, guess: Any, moved: Any, blend: Any) -> Array:
        self.r = self.system.whole.residuals(z)
        return median_scale(self.r, self.system.whole.weights)

    def model(self, scale: Any, blend: Any) -> Sums:
        return local_model(self.system.whole, self.loss.at(self.loss.tuning * scale), self.r, blend)


class _InPasses(_InMemory):
    """Both in one pass. The pull goes to the new scale by its derivative, and a near Hessian is kept."""

    caution, last_step = 0.1, 1e-6
    hessian: Any = None

    def scale(self, z: Array, guess: Any, moved: Any, blend: Any) -> Array:
        loss, is_stale = self.loss.at(self.loss.tuning * guess), self.hessian is None or blend > 0

        def more(view: View, r: Array) -> Sums:
            slopes = loss.slope(r)
            pulls = view.matrix.tdot(
                weighted(np.array([slopes, slopes - loss.curvature(r) * r]), view.weights)
            )
            return pulls, view.matrix.gram(
                weighted(curvatures(loss, r, blend), view.weights)
            ) if is_stale else 0

        margin = min(3 * moved + 1e-4 * guess, 0.06 * guess)
        found, (self.pulls, hessian) = _scale_and_sums(self.system, z, guess, margin, more)
        self.guess, self.hessian = guess, hessian if is_stale else self.hessian
        return np.array([found])

    def model(self, scale: Any, blend: Any) -> Sums:
        return self.pulls[0] + (scale / self.guess - 1) * self.pulls[1], self.hessian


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
        z, scale, done = fixed_point(few.system, loss, side, start, 1e-2)
        start = Start(z, scale, start.noise) if done else start
    z, scale, done = fixed_point(system, loss, side, start)
    block, count, size = few.system.whole.block, system.rows.size, system.size if side is None else 0
    if done and is_sound(block, scale, start.noise, count, size):
        return Scaled(z, scale.item(), Pilot(z, scale.item(), start.noise.item(), True))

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
