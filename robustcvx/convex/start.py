"""A first fit that no outlier in y can drag away, and the scale of its residuals."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from robustcvx.arrays import EPS, Array, clip, largest, weighted
from robustcvx.convex.side import Side, stepper
from robustcvx.convex.steps import free_step
from robustcvx.convex.system import Part, System, View, slots
from robustcvx.data.order import quantile
from robustcvx.errors import SolverError
from robustcvx.models.matrix import diagonal
from robustcvx.running import tick
from robustcvx.scale import median_scale, rounding, spread

#: The least typical residual, in units of rounding. Solvers' tolerances are shares of it.
ABOVE_ROUNDING = 1e4
_OF_SPREAD = 1e-5  #: and its least share of the spread of y, for fits that pass through most rows


class Start(NamedTuple):
    z: Array
    unit: Array  #: a typical residual, never zero
    noise: Array  #: the rounding error of a residual

    @property
    def floor(self) -> Array:
        """The least that a typical residual is taken to be after a fit from here."""
        return np.maximum(0.1 * self.unit, ABOVE_ROUNDING * self.noise)


def measure(view: View, z: Array) -> tuple[Start, Array]:
    """The scale of the residuals at z, and the residuals."""
    fitted = view.matrix.dot(z)
    r, noise = view.y - fitted, rounding(fitted)
    unit = median_scale(r, view.weights)
    if (unit < 2 * _OF_SPREAD * largest(view.y)).any():
        size = spread(view.y[..., :: view.y.shape[-1] // 2000 + 1])
        unit, noise = np.maximum(unit, _OF_SPREAD * size), np.maximum(noise, EPS * size)
    return Start(z, np.maximum(unit, ABOVE_ROUNDING * noise), noise), r


_rough_fits: WeakKeyDictionary[System, Start] = WeakKeyDictionary()


def rough_start(system: System) -> Start:
    """`rough_fit`, worked out once for fits that share their rows."""
    if system not in _rough_fits:
        _rough_fits[system] = rough_fit(system.whole)
    return _rough_fits[system]


def rough_fit(view: View) -> Start:
    """Least squares on y pulled in towards its median, then Huber reweighting while the scale falls."""
    matrix, y, weights = view.matrix, view.y, view.weights
    middle = quantile(y, weights)
    reach = 4 * median_scale(y - middle, weights)
    gram = view.gram()
    ridge = 1e-12 * largest(gram.diagonal(0, -2, -1))[..., None] * np.eye(matrix.shape[1])
    pull = matrix.tdot(weighted(clip(y, middle - reach, middle + reach), weights))
    z = free_step(gram + ridge)(pull)
    start, r = measure(view, z)
    for _ in range(60):
        hessian, pull = _reweighted(view, r, start.unit)
        previous, step = start.unit, free_step(hessian + 1e-3 * ridge)(pull)
        start, r = measure(view, start.z + np.where(np.isfinite(step), step, 0))
        if (start.unit > 0.8 * previous).all():
            break
    return start


def _reweighted(view: View, r: Array, unit: Array) -> tuple[Array, Array]:
    tick("pilot_iterations")
    weights = weighted(unit / np.maximum(np.abs(r), unit), view.weights)
    return view.matrix.gram(weights), view.matrix.tdot(weights * r)


def joint_measure(parts: Sequence[Part], z: Array) -> tuple[Start, list[Array]]:
    found = [measure(part.system.whole, z[..., slot]) for part, slot in slots(parts)]
    unit, noise = (np.max([start[field] for start, _ in found], axis=0) for field in (1, 2))
    return Start(z, unit, noise), [r for _, r in found]


def held_start(parts: Sequence[Part], side: Side, z: Array) -> Start:
    """From a free fit z, a rough fit under the constraints and penalties, which may hold it far away."""
    start, residuals = joint_measure(parts, z)
    failures = 0
    for _ in range(30):
        unit = side.scale = start.unit.item()
        models = [
            _reweighted(part.system.whole, r, start.unit) for part, r in zip(parts, residuals, strict=True)
        ]
        factors = [2 * part.loss.cost(unit) / unit / unit for part in parts]  # to the units of the objective
        hessian = diagonal([factor * model[0] for factor, model in zip(factors, models, strict=True)])
        pull = np.concatenate([factor * model[1] for factor, model in zip(factors, models, strict=True)])
        hessian = hessian + 1e-9 * hessian.diagonal().max() * np.eye(len(z))
        delta = stepper(side, hessian, start.z, unit)(pull)
        if not np.isfinite(delta).all():
            if (failures := failures + 1) > 2:
                raise SolverError("No curve was found that meets the constraints and has finite penalties.")
            start = start._replace(unit=300 * start.unit)  # they may be very far from a close fit
            continue
        start, residuals = joint_measure(parts, start.z + delta)
        if 0.5 * unit < start.unit < 2 * unit:
            break
    side.scale = start.unit.item()
    return start
