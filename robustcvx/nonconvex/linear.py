"""Nonconvex losses on linear models: the scale, and the choice between the minima below L1 and below S."""

from __future__ import annotations

import functools

import numpy as np

from robustcvx.arrays import Array
from robustcvx.convex.autoscale import Scaled, fallback_scale, is_sound
from robustcvx.convex.engine import Optimum, minimise
from robustcvx.convex.fold import summed_loss
from robustcvx.convex.linear import Problem
from robustcvx.convex.newton import newton
from robustcvx.convex.pilot import find_pilot, first_fit, kinked_pilot
from robustcvx.convex.side import Side
from robustcvx.convex.start import ABOVE_ROUNDING, measure
from robustcvx.convex.system import Part, System
from robustcvx.errors import SolverError
from robustcvx.nonconvex import s_estimate
from robustcvx.terms.losses import L1


class Starts:
    """The L1 fit and the S-estimate of a system. ``side`` is given only if it must determine the fit."""

    def __init__(self, system: System, side: Side | None, seed: int) -> None:
        self.system, self.side = system, side
        self.few = system.sample(max(4000, 80 * system.size))
        parts = [Part(self.few, L1())]
        self.l1 = kinked_pilot(parts, side, first_fit(parts, side, None), 1e-5).z
        self.floor = ABOVE_ROUNDING * measure(self.few.whole, self.l1)[0].noise
        self.level = s_estimate.target(system.rows, system.size if side is None else 0)
        if side is None:
            self.s = s_estimate.candidates(self.few, self.l1, self.level, self.floor, seed)
        else:
            self.s = self.l1[None]

    def _refined(self, system: System, starts: Array) -> list[tuple[Array, float]]:
        refine = functools.partial(s_estimate.refine, system, self.side, level=self.level, floor=self.floor)
        return sorted((refine(measure(self.few.whole, z)[0]) for z in starts), key=lambda found: found[1])

    def scale(self) -> Scaled:
        """The S-estimate's scale on all rows, or one that does not collapse."""
        system, found = self.system, self._refined(self.few, self.s)
        if self.few is not system:
            close = np.array([z for z, scale in found if scale < 1.03 * found[0][1]])
            found = self._refined(system, s_estimate.distinct(close, 0.3 * found[0][1]))
        z, scale = found[0]
        self.s, size = z[None], system.size if self.side is None else 0
        if is_sound(
            self.few.whole.block, np.array([scale]), self.floor / ABOVE_ROUNDING, system.rows.size, size
        ):
            return Scaled(z, scale)
        if scale <= 3 * self.floor:  # only as close as reweighting came; least squares on those rows is exact
            z = _through_close_rows(self.few, z, 10 * self.floor)
            if (scale := fallback_scale(system, z)) == 0:
                return Scaled(z, 0.0)
        z = minimise([Part(system, L1())], self.side, None).z
        return Scaled(z, fallback_scale(system, z))


def _through_close_rows(system: System, z: Array, reach: Array) -> Array:
    view = system.whole
    r = view.residuals(z)
    close = np.flatnonzero(np.abs(r) <= reach)
    return z + np.linalg.lstsq(view.matrix.take(close), r[close], rcond=1e-10)[0]


def best_minimum(problem: Problem, starts: Starts, by_scale: bool) -> Optimum:
    """The pilot's best minimum: by the M-scale if the loss's scale is automatic, else by the objective.

    With leverage outliers, the wrong minimum can have the lower objective but never the smaller M-scale.
    """
    (part,), side = problem.parts, problem.side
    points = [starts.s[0], starts.l1]
    if part.system is not starts.system:
        points = [problem.working(starts.system.frame.basis @ z) for z in points]
    few = part.on(part.system.sample(max(4000, 80 * part.system.size)))
    if side is not None:
        points[1] = find_pilot([Part(few.system, L1())], side).z
    if few.system is not part.system and side is None:
        start = measure(few.system.whole, points[0])[0]
        near = [newton([few], None, z, start.unit, start.noise, 1.0, 1e-3, 50).z for z in points]
        points = list(s_estimate.distinct(np.array(near), 0.05 * min(start.unit.item(), part.loss.reach)))
    found = []
    for z in points:
        pilot = find_pilot([part], side, z)
        if pilot.converged:
            loss = summed_loss(part, pilot.z)
            if len(points) == 1:
                score = 0.0
            elif by_scale:
                score = s_estimate.system_scale(part.system, pilot.z, starts.level, starts.floor)
            else:
                score = loss + (0 if side is None else side.penalty(problem.basis @ pilot.z))
            found.append((score, Optimum(pilot.z, [loss], pilot.unit)))
    if not found:
        raise SolverError("Reweighting did not converge. Try a larger f_scale, or a convex loss.")
    return min(found, key=lambda each: each[0])[1]
