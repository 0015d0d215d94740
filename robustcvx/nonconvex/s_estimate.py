"""The S-estimate of a linear model: the fit whose residuals have the least 50%-breakdown M-scale.

The search is that of Salibian-Barrera and Yohai's fast S: exact fits to random subsets of p rows, a few
reweighting steps for all at once, and more for the best. A subset is solved as a step from the L1 fit
with a slight ridge, so one that misses a rare column, or a spline's span, keeps the L1 value there.
"""

from __future__ import annotations

import numpy as np

from robustcvx.arrays import Array, total, weighted
from robustcvx.convex.newton import newton
from robustcvx.convex.side import Side
from robustcvx.convex.start import Start, measure
from robustcvx.convex.steps import free_step
from robustcvx.convex.system import Part, System, View
from robustcvx.data.rows import Rows, Sums
from robustcvx.running import tick
from robustcvx.scale import BISQUARE_HALF, bisquare_sums, m_scale, solve_m_scale, working_scale
from robustcvx.terms.scaled import Tukey

_BISQUARE = Tukey()


def target(rows: Rows, size: int) -> float:
    """The right side of Σρ(r/s) = (n − p)/2."""
    return 0.5 * rows.total * max(1 - size / rows.size, 0.1)


def system_scale(system: System, z: Array, level: float, floor: Array, guess: float = 0.0) -> float:
    """The M-scale of all rows' residuals."""
    if system.is_small and not guess:
        return m_scale(system.whole.residuals(z), system.whole.weights, level, floor).item()
    if system.is_small:
        r = system.whole.residuals(z)
        return solve_m_scale(
            lambda s: bisquare_sums(r, system.whole.weights, s), level, np.array([guess]), floor, 100
        ).item()
    few = system.sample(20_000).whole
    start = np.array([guess]) if guess else m_scale(few.residuals(z), few.weights, level, floor)

    def sums(scale: Array) -> Sums:
        return system.sum(lambda view: bisquare_sums(view.residuals(z), view.weights, scale))

    return solve_m_scale(sums, level, start, floor, 100).item()


def candidates(system: System, l1: Array, level: float, floor: Array, seed: int) -> Array:
    """A few distinct z that are near the best local S-estimates, best first."""
    size = system.size
    view = system.sample(max(300, 12 * size)).whole
    count, rows = int(np.clip(3e7 / size**3, 10, 100 * size if size < 5 else 500)), len(view.y)
    keys = np.random.default_rng(seed).standard_exponential((count, rows))
    subsets = np.argpartition(
        keys if view.weights is None else keys / view.weights, min(size, rows - 1), axis=1
    )
    matrix, r = view.matrix.dense()[subsets[:, :size]], view.residuals(l1)[subsets[:, :size]]
    transposed = matrix.transpose(0, 2, 1)
    steps = free_step(transposed @ matrix + 1e-9 * size * np.eye(size))((transposed @ r[..., None])[..., 0])
    z = np.vstack([l1, l1 + np.nan_to_num(steps)])
    if rows > 100:  # with rows to spare, the median alone tells the hopeless ones
        z = z[np.r_[0, 1 + np.argsort(working_scale(view.residuals(z[1:]), view.weights, floor)[:, 0])[:60]]]
    z = _reweighted(view, z, level, floor, 2)[: 8 if rows > 100 else 30]
    view = system.sample(max(2000, 40 * size)).whole
    z = _reweighted(view, np.vstack([z, l1]), level, floor, 8 if rows > 100 else 20)
    return distinct(z, 0.3 * measure(view, z[0])[0].unit.item())[: 3 if rows <= 100 else 2]


def _reweighted(view: View, z: Array, level: float, floor: Array, steps: int) -> Array:
    """The candidates after some steps that each lower the M-scale, sorted by it."""
    r = view.residuals(z)
    scale = working_scale(r, view.weights, floor)
    ridge = (
        1e-10
        * total(view.weights if view.weights is not None else np.ones(len(view.y)), None)
        * np.eye(z.shape[1])
    )
    for _ in range(steps):
        tick("pilot_iterations")
        weights = weighted(_BISQUARE.at(BISQUARE_HALF * scale).weight(r), view.weights)
        z = z + np.nan_to_num(free_step(view.matrix.gram(weights) + ridge)(view.matrix.tdot(weights * r)))
        r = view.residuals(z)
        scale = solve_m_scale(lambda s: bisquare_sums(r, view.weights, s), level, scale, floor, 1)  # noqa: B023
    scale = solve_m_scale(lambda s: bisquare_sums(r, view.weights, s), level, scale, floor, 6)
    return z[np.argsort(scale[:, 0], kind="stable")]


def distinct(z: Array, tolerance: float) -> Array:
    """The rows of z, in order, without those within ``tolerance`` of an earlier one."""
    kept: list[Array] = []
    for each in z:
        if all(np.linalg.norm(each - other) > tolerance for other in kept):
            kept.append(each)
    return np.array(kept)


def refine(
    system: System, side: Side | None, start: Start, level: float, floor: Array
) -> tuple[Array, float]:
    """The local S-estimate on all rows. The scale is stationary there, so alternating converges fast."""
    z, scale = start.z, system_scale(system, start.z, level, floor)
    for _ in range(100):
        if scale <= floor:
            break
        part = Part(system, _BISQUARE.at(BISQUARE_HALF * scale))
        z = newton([part], side, z, scale, start.noise, 0.1 if side is None else 1.0, 1e-3, 30).z
        previous, scale = scale, system_scale(system, z, level, floor, scale)
        if abs(scale - previous) < 1e-5 * scale:
            break
    return z, scale
