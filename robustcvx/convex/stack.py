"""Many fits on one design matrix, iterated together as arrays. They differ in y or in their weights."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from robustcvx.arrays import Array
from robustcvx.convex.autoscale import fixed_point, is_sound
from robustcvx.convex.interior import Kinked, interior_point
from robustcvx.convex.newton import newton
from robustcvx.convex.side import Side
from robustcvx.convex.start import measure, rough_fit
from robustcvx.convex.system import Part, System
from robustcvx.terms.losses import Loss
from robustcvx.terms.scaled import ScaledLoss

#: Fits × rows in one stack: enough to hide Python's overhead, yet near the cache's size.
STACK_ENTRIES = 100_000


class Stacked(NamedTuple):
    z: Array
    loss: Loss  #: with one f_scale per fit, if it was automatic
    converged: Array  #: the others need the full engine, one at a time


def is_stackable(system: System, loss: Loss, side: Side | None) -> bool:
    return system.is_small and loss.is_sum and not loss.is_opaque and (side is None or side.is_smooth)


def fit_stack(system: System, loss: Loss, side: Side | None, z: Array | None, tolerance: float) -> Stacked:
    """``system`` is stacked. ``z`` is one start per fit, which a nonconvex loss needs."""
    view = system.whole
    start = rough_fit(view) if z is None else measure(view, z)[0]
    if loss.slopes is not None:
        problem = Kinked(view.matrix, view.residuals(start.z), view.weights, *loss.slopes, None, start.z)
        found = interior_point(problem, side, start.unit, start.floor, start.noise / 100, tolerance)
        return Stacked(found.z, loss, found.converged[:, 0])
    if isinstance(loss, ScaledLoss) and loss.needs_scale:
        z, scale, done = fixed_point(system, loss, side, start)
        done = done & is_sound(view.block, scale, start.noise, system.rows.size, system.size)
        return Stacked(z, loss.at(loss.tuning * scale), done[:, 0])
    blend = 0.0 if loss.is_convex else 1.0
    z, done = newton(
        [Part(system, loss)], side, start.z, start.unit, start.noise, blend, np.sqrt(tolerance), 60
    )
    return Stacked(z, loss, done[:, 0])
