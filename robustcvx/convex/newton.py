"""The reweighting loop for smooth losses, convex or not, with or without constraints and penalties.

Each step minimises a quadratic model of the loss. A row's curvature in that model is ψ′ + blend·|ψ/r − ψ′|:
Newton's method at blend 0, and at blend 1 iteratively reweighted least squares, whose model lies above
the loss. A step is taken only if the loss stays near its model, which makes the objective fall; the
blend drops after such a step, and rises after any other.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from robustcvx.arrays import Array, largest, total, weighted
from robustcvx.convex.side import Side, stepper
from robustcvx.convex.system import Part, View, slots
from robustcvx.data.rows import Sums
from robustcvx.models.matrix import diagonal
from robustcvx.running import tick
from robustcvx.terms.losses import Loss


class Newton(NamedTuple):
    z: Array
    converged: Array


def curvatures(loss: Loss, r: Array, blend: Any) -> Array:
    """``blend`` is one number, or a column of them."""
    is_number = not isinstance(blend, np.ndarray)
    if is_number and blend == 1 and not loss.is_convex:
        return np.maximum(loss.weight(r), 0)
    exact = loss.curvature(r)
    return exact + blend * np.abs(loss.weight(r) - exact) if (blend if is_number else blend.any()) else exact


def local_model(view: View, loss: Loss, r: Array, blend: Any) -> Sums:
    """Minus the gradient, and the Hessian of the model, at residuals r."""
    pull = view.matrix.tdot(weighted(loss.slope(r), view.weights))
    return pull, view.matrix.gram(weighted(curvatures(loss, r, blend), view.weights))


def joint_model(parts: Sequence[Part], z: Array, blend: Any) -> tuple[Array, Array]:
    def of(part: Part, own: Array) -> Sums:
        loss = part.loss
        return part.system.sum(lambda view: local_model(view, loss, view.residuals(own), blend))

    if len(parts) == 1:
        return of(parts[0], z)
    pulls, hessians = zip(*(of(part, z[slot]) for part, slot in slots(parts)), strict=True)
    return np.concatenate(pulls), diagonal(hessians)


def objective_change(parts: Sequence[Part], z: Array, delta: Array) -> Array:
    """The change of the summed loss from z to z + δ, added up row by row."""

    def of(part: Part, own: Array, step: Array) -> Array:
        loss = part.loss

        def change(view: View) -> Sums:
            return (total(loss.change(view.residuals(own), -view.matrix.dot(step)), view.weights),)

        return np.asarray(part.system.sum(change)[0])

    return np.sum([of(part, z[..., slot], delta[..., slot]) for part, slot in slots(parts)], axis=0)


def newton(
    parts: Sequence[Part],
    side: Side | None,
    z: Array,
    unit: Any,
    noise: Any,
    blend: float = 0.0,
    tolerance: float = 1e-6,
    limit: int = 500,
) -> Newton:
    """Descend from z until a nearly pure Newton step is below ``tolerance``, and take that step too."""
    reach = parts[0].loss.reach if len(parts) == 1 else min(part.loss.reach for part in parts)
    small = np.minimum(unit, reach)
    blends = np.full((*z.shape[:-1], 1), blend)
    done, drop = np.zeros(blends.shape, bool), np.full(blends.shape, 10.0)
    # The ridge bounds the step in directions that no row resists, as when all rows there are outliers.
    ridge = 1e-11 * sum(part.system.rows.total for part in parts) * np.min(small / unit) * np.eye(z.shape[-1])
    nil = 1e-12 * small * small  # a change of the loss that is of no account
    pull, hessian = joint_model(parts, z, blends)
    for iteration in range(limit):
        tick("pilot_iterations")
        if side is not None and side.has_cones and 15 < iteration < 40:
            tolerance *= 1.25  # a cone solver's steps have noise of their own
        delta = stepper(side, hessian + ridge, z, unit)(pull)
        size = largest(delta)
        is_last = ~done & (size <= np.maximum(tolerance / (1 + 100 * blends) * small, noise))
        if side is not None and iteration > 15 and not side.is_smooth and blends.item() < 10:
            # Along directions that no row resists, the steps are the noise of the constraints' solver.
            is_last |= (size < 0.03 * small) & (abs(delta @ hessian @ delta) + abs(pull @ delta) < 1e3 * nil)
        z, done = np.where(is_last, z + delta, z), done | is_last
        if (done | (blends > 1e8)).all():
            break
        is_usable = np.isfinite(size) & ~done
        delta = np.where(is_usable, delta, 0)
        lower = np.where(blends > 2e-4, blends / drop, 0)
        is_good = is_usable
        if is_usable.any():
            new_pull, new_hessian = joint_model(parts, z + delta, lower)
            allowed = 0.75 * total((hessian @ delta[..., None])[..., 0], delta)
            is_good = is_usable & (size < 0.1 * reach) & (total(pull - new_pull, delta) / 2 <= allowed)
            if (is_usable & ~is_good).any():
                excess = objective_change(parts, z, delta) + total(pull, delta)
                is_good = is_good | (is_usable & (excess <= allowed + nil))
            if z.ndim > 1:  # a stack's steps come from no Cholesky factor, so they may not point downhill
                is_good = is_good & (allowed > 0)
        z = np.where(is_good, z + delta, z)
        drop = np.where(is_good, np.minimum(drop**1.5, 30), 1.2)  # after a refusal, come down with care
        blends = np.where(is_good, lower, np.where(done, blends, np.maximum(blends * 4, 1e-2)))
        pull, hessian = (new_pull, new_hessian) if (is_good | done).all() else joint_model(parts, z, blends)
    return Newton(z, done)
