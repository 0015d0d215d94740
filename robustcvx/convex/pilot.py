"""The pilot: the optimum found on NumPy and BLAS, so that cvxpy needs to see only a few rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from robustcvx.arrays import Array, largest
from robustcvx.convex.interior import Kinked, interior_point
from robustcvx.convex.newton import newton
from robustcvx.convex.side import Side
from robustcvx.convex.start import Start, held_start, joint_measure, rough_start
from robustcvx.convex.system import Part, slots
from robustcvx.models.matrix import Diagonal
from robustcvx.terms.losses import L1, L2


class Pilot(NamedTuple):
    z: Array
    unit: float  #: a typical residual, never zero
    noise: float  #: the rounding error of a residual
    converged: bool
    slopes: list[Array] | None = None  #: for kinked losses, each row's slope, also for rows on the curve


def sample_size(part: Part) -> int:
    """Enough rows for a fit whose error a pass or two over all of them can mend."""
    tail = 2 * min(part.loss.level, 1 - part.loss.level)
    return int(
        max(
            30 * part.system.size / np.sqrt(tail),
            8 * part.system.size / tail,
            300,
            0.8 * part.system.rows.count ** (2 / 3),
        )
    )


def sampled(parts: Sequence[Part]) -> list[Part]:
    """The parts, on a sample of their rows where they have many more than that."""
    return [part.on(part.system.sample(sample_size(part))) if is_tall(part) else part for part in parts]


def is_tall(part: Part) -> bool:
    return part.system.rows.is_lazy or part.system.rows.count > max(4 * sample_size(part), 3000)


def first_fit(parts: Sequence[Part], side: Side | None, z: Array | None) -> Start:
    """A start on rows in memory: z if given, else a rough fit; then moved within the constraints."""
    if z is None:
        if len(parts) == 1 and side is None:
            return rough_start(parts[0].system)
        z = np.concatenate([rough_start(part.system).z for part in parts])
    return joint_measure(parts, z)[0] if side is None else held_start(parts, side, z)


def find_pilot(
    parts: Sequence[Part], side: Side | None, z: Array | None = None, is_final: bool = True
) -> Pilot:
    """The optimum, or at least a point near it. Rows with a kinked loss must be in memory.

    If it is not final, a solver will take one more step, so a pass over tall data can be saved.
    """
    if all(part.loss.slopes is not None for part in parts):
        return kinked_pilot(parts, side, first_fit(parts, side, z))
    if all(part.loss.slopes is None and part.loss.is_sum and not part.loss.is_opaque for part in parts):
        return _smooth_pilot(parts, side, z, is_final)
    # No one method takes these losses together, so a like problem stands in.
    stand_in = L2() if any(not part.loss.is_sum for part in parts) else L1()
    similar = [replace(part, loss=part.loss if part.loss.slopes else stand_in) for part in sampled(parts)]
    if stand_in.slopes is None:
        similar = [replace(part, loss=stand_in) for part in similar]
    return find_pilot(similar, side, z)._replace(converged=False, slopes=None)


def kinked_pilot(parts: Sequence[Part], side: Side | None, start: Start, tolerance: float = 0.0) -> Pilot:
    """Try the interior-point method with a short reach first, then with longer ones."""
    tolerance = tolerance or (1e-11 if side is None or side.is_smooth else 1e-7 if side.has_cones else 1e-8)
    floor = start.floor
    problem = _kinked(parts, start.z)
    found = interior_point(problem, side, start.unit, floor, start.noise / 100, tolerance)
    if not found.converged and all(part.pull is None or part.guards is not None for part in parts):
        distance = np.abs(problem.residuals)
        off = distance[distance > 10 * start.unit]
        for spread in (np.median(off) if len(off) else 0, distance.max()):
            reach = np.maximum(spread, 30 * start.unit)
            found = interior_point(problem, side, reach, floor, start.noise / 100, tolerance)
            if found.converged:
                break
        if found.converged and reach > 1e6 * start.unit:  # a long way leaves rounding behind
            start = joint_measure(parts, found.z)[0]
            floor = start.floor
            closer = interior_point(
                _kinked(parts, found.z), side, start.unit, floor, start.noise / 100, tolerance
            )
            found = closer if closer.converged else found
    if not (found.converged or largest(found.z - start.z) < 1e3 * start.unit):
        return Pilot(start.z, start.unit.item(), start.noise.item(), False)
    ends = np.cumsum([part.system.rows.count for part in parts])[:-1]
    slopes = np.split(found.slopes, ends) if found.converged else None
    return Pilot(found.z, found.unit.item(), start.noise.item(), bool(found.converged), slopes)


def _kinked(parts: Sequence[Part], z: Array) -> Kinked:
    views = [part.system.whole for part in parts]
    if len(parts) == 1:
        (view,), (part,) = views, parts
        assert part.loss.slopes is not None
        return Kinked(
            view.matrix, view.residuals(z), view.weights, *part.loss.slopes, part.pull, z, part.below
        )
    counts = [len(view.y) for view in views]
    low, high = np.repeat([part.loss.slopes for part in parts], counts, axis=0).T
    below = np.repeat([part.below or part.loss.level for part in parts], counts)
    weights = None
    if any(view.weights is not None for view in views):
        weights = np.concatenate([np.ones(len(v.y)) if v.weights is None else v.weights for v in views])
    pull = np.concatenate([np.zeros(part.system.size) if part.pull is None else part.pull for part in parts])
    r = np.concatenate([view.residuals(z[slot]) for view, (_, slot) in zip(views, slots(parts), strict=True)])
    return Kinked(
        Diagonal([view.matrix for view in views]), r, weights, low.copy(), high.copy(), pull, z, below
    )


def _smooth_pilot(parts: Sequence[Part], side: Side | None, z: Array | None, is_final: bool) -> Pilot:
    few = sampled(parts)
    is_convex = all(part.loss.is_convex for part in parts)
    if is_convex or z is None:
        start = first_fit(few, side, z)
    else:  # the start picks the minimum, so only the loss's own steps may move it
        start = joint_measure(few, z)[0]
        if side is not None:
            side.scale = start.unit.item()
    tolerance = 1e-5 if side is not None and side.has_cones else 1e-6
    is_sharp = is_convex and min(part.loss.reach for part in parts) < 0.03 * start.unit
    if is_sharp and z is None and side is None:  # nearly L1, where Newton's method needs to start very close
        start = start._replace(z=kinked_pilot([replace(part, loss=L1()) for part in few], side, start).z)
    blend = 0.0 if is_convex and not is_sharp else 1.0
    if is_convex and any(map(is_tall, parts)):
        is_quadratic = all(part.loss.breaks == () for part in parts)
        if side is None and not is_quadratic:
            near = newton(few, side, start.z, start.unit, start.noise, blend, 1e-2, 30)
            start = start._replace(z=near.z) if near.converged else start
        if not is_final:
            tolerance = 10.0 if is_quadratic else 1e-3
    found = newton(parts, side, start.z, start.unit, start.noise, blend, tolerance)
    end = joint_measure(few, found.z)[0]
    if not 1e-2 * start.unit < end.unit < 1e2 * start.unit:  # the tolerance was set by the wrong scale
        if side is not None:
            side.scale = end.unit.item()
        found = newton(parts, side, found.z, end.unit, end.noise, blend, tolerance)
    unit = end.unit.item()
    if side is not None:
        side.scale = unit
    return Pilot(found.z, unit, end.noise.item(), bool(found.converged))
