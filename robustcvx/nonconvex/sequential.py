"""Nonlinear models under any loss, constraint and penalty, as a sequence of linear fits.

Each round fits the model's tangent on the convex engine, with a Levenberg term that keeps the step short.
Newton corrections then bring the step back onto the constraints, and it is kept only if the objective falls.
"""

from __future__ import annotations

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from robustcvx.arrays import Array, clip, weighted
from robustcvx.convex.clash import raise_if_clashing
from robustcvx.convex.fold import summed_loss
from robustcvx.convex.linear import Problem
from robustcvx.convex.newton import objective_change
from robustcvx.convex.side import Side
from robustcvx.convex.solvers import Solver
from robustcvx.convex.statement import Statement, items
from robustcvx.convex.system import plain_operator
from robustcvx.convex.whitening import stiffened, whiten
from robustcvx.data.rows import Block
from robustcvx.errors import InfeasibleError, SolverError
from robustcvx.nonconvex.descent import Surface
from robustcvx.task import Solution, Task
from robustcvx.terms.curve import Affine, NotFinite
from robustcvx.terms.losses import Loss


def tangent_statement(
    task: Task, coef: Array, with_penalties: bool = True, box: Array | None = None
) -> Statement:
    """The constraints, penalties and bounds, in steps from ``coef``."""
    curves, limits = [Affine(task.design, task.data, coef)], task.design.limits - coef
    limits = limits if box is None else clip(limits, -box, box)
    penalties = items("penalties", task.penalties, curves) if with_penalties else []
    return Statement(items("constraints", task.constraints, curves), penalties, len(coef), limits)


class Point(NamedTuple):
    coef: Array
    statement: Statement
    penalty: float


class Sequence:
    def __init__(self, surface: Surface, loss: Loss) -> None:
        self.surface, self.loss, self.task = surface, loss, surface.task

    def _lengths(self, coef: Array) -> Array:
        """How far each parameter moves the fit: the root mean square of the Jacobian's columns."""
        held = self.task.rows.held
        lengths = np.sqrt(
            weighted(self.surface.jacobian(held, coef).T ** 2, held.weights).sum(axis=1) / held.total
        )
        unit = self.surface.scale(coef).unit
        lengths = np.where(lengths > 0, lengths, unit / np.where(coef != 0, np.abs(coef), 1))
        # A constraint may hold a parameter that the data barely see, and its unit must not blur that.
        return np.maximum(lengths, 1e-2 * unit / np.abs(coef).max()) if coef.any() else lengths

    def feasible(self, coef: Array, lengths: Array) -> Array | None:
        """A point near ``coef`` that meets the constraints; None if the corrections do not settle."""
        unit, limits = self.surface.scale(coef).unit, self.task.design.limits
        if not np.isfinite(unit):
            return None
        for _ in range(30 if self.task.constraints else 0):
            try:
                statement = tangent_statement(self.task, coef, False)
            except NotFinite:
                return None
            side = Side(statement, np.diag(1 / lengths), np.full(len(coef), unit), 1.0)
            side.scale, zero = unit, np.zeros(len(coef))
            move = side.stepper(np.eye(len(coef)), zero, unit)(zero)
            if side.has_cones and (size := np.abs(move).max()) < 1e-2 * unit:
                # A cone solver stops a little inside, by a share of the unit, which would cost the objective.
                finer = side.stepper(np.eye(len(coef)), zero, max(size, 1e-6 * unit))(zero)
                move = finer if np.isfinite(finer).all() else move
            if not np.isfinite(move).all():
                return None
            for _ in range(30):
                moved = clip(coef + move / lengths, *limits)
                if np.isfinite(self.surface.objective(self.loss, moved)):
                    break
                move = move / 2
            coef = moved
            if (
                np.abs(move).max()
                <= (1e-4 if side.has_cones else 1e-7) * unit + 1e-14 * np.abs(coef * lengths).max()
            ):
                return coef
        return None if self.task.constraints else coef

    def _point(self, coef: Array, otherwise: float) -> Point:
        statement = tangent_statement(self.task, coef)
        penalty = statement.penalty_at(np.zeros(len(coef)))
        return Point(coef, statement, otherwise if penalty is None else penalty)

    def _tangent(self, coef: Array, statement: Statement, lengths: Array) -> Problem:
        design, steps = self.task.design, self.surface.steps

        def tangent(block: Block) -> Block:
            return block._replace(
                x=design.matrix(block.x, coef, steps=steps), y=block.y - design.predict(block.x, coef)
            )

        system, _ = whiten(
            self.task.rows.changed(tangent), plain_operator, len(coef), design.block, np.diag(lengths)
        )
        return Problem(
            [stiffened(system, (0.3 if statement.has_functions else 1e-2) * np.diag(lengths))],
            [self.loss],
            statement,
        )

    def minimum(self, coef: Array, best: Point | None = None) -> Point | None:
        """The local minimum below ``coef``; None if no point near it meets the constraints.

        Given the ``best`` so far, it is also None once the descent arrives there, or cannot catch up.
        """
        lengths = self._lengths(coef)
        if (start := self.feasible(coef, lengths)) is None:
            return None
        point, damping = self._point(start, np.inf), 1e-4
        size = self.task.rows.total if self.loss.is_sum else 1.0
        gains: list[float] = []
        for _ in range(300):
            scale, lengths = (
                self.surface.scale(point.coef),
                np.maximum(lengths / 2, self._lengths(point.coef)),
            )
            if best is not None and self._is_beaten(point, best, gains, scale.unit / lengths):
                return None
            cost = self.loss.cost(scale.unit) * size
            brakes = np.sqrt(damping * cost) / scale.unit * lengths
            step, trial, promised = self._trial(point, brakes, lengths)
            gain = -np.inf if trial is None else self._gain(point, trial)
            if trial is not None and gain < 0.3 * promised and len(gains) > 3:
                # In a curved valley a long step leaves the floor, and one more comes back to it farther on.
                with suppress(SolverError):
                    second = self._trial(trial, brakes, lengths)[1]
                    if second is not None and (more := self._gain(point, second)) > gain:
                        trial, gain = second, more
            if trial is not None and gain > 0:
                point = trial
                gains.append(gain)
            is_short = np.abs(step * lengths).max() <= 1e-7 * scale.unit + scale.noise
            is_flat = abs(gain) <= (1e-11 + scale.noise / scale.unit / 64) * cost and damping < 1
            if is_short or is_flat or damping > 1e9:
                return point
            # The tangent leaves out how the model and the constraints bend, and the damping must stand in.
            if gain > 0.3 * max(promised, 0):
                damping = max(damping / (5 if gain > 0.8 * promised else 1.2), 1e-12)
            else:
                damping = max(damping * (4 if gain > 0 else 10), 1e-4)
        raise SolverError(
            f"No minimum was reached: the objective still falls at {self.surface.describe(point.coef)}. "
            "The best fit may lie at infinity: add bounds, fix a parameter, or start nearer."
        )

    def _trial(self, point: Point, brakes: Array, lengths: Array) -> tuple[Array, Point | None, float]:
        """The tangent's step, the point within the constraints that it leads to, and the gain it promises."""
        zero = np.zeros(len(brakes))
        statement = point.statement.with_squares(np.c_[np.diag(brakes), zero])
        problem = self._tangent(point.coef, statement, lengths)
        assert problem.side is not None
        optimum = problem.minimise(None, zero)
        step = problem.basis @ optimum.z
        penalty = problem.side.penalty(step) - float(np.square(brakes * step).sum())
        if self.loss.is_sum:
            change = objective_change(problem.parts, zero, optimum.z).item()
        else:
            change = optimum.losses[0] - summed_loss(problem.parts[0], zero)
        moved = self.feasible(clip(point.coef + step, *self.task.design.limits), lengths)
        return step, None if moved is None else self._point(moved, penalty), point.penalty - penalty - change

    def _gain(self, point: Point, other: Point) -> float:
        return point.penalty - other.penalty - self.surface.change(self.loss, point.coef, other.coef)

    def _is_beaten(self, point: Point, best: Point, gains: list[float], units: Array) -> bool:
        lag = self._gain(point, best)
        is_there = (np.abs(point.coef - best.coef) < 0.1 * units).all()
        return bool(lag >= 0 and (is_there or (len(gains) > 8 and lag > 100 * sum(gains[-5:]))))

    def finish(self, point: Point, solver: Solver | None) -> Solution:
        """The last step, by the solver in force. It stays in a box in which the tangent is exact."""
        coef, limits = point.coef, self.task.design.limits
        lengths, unit = self._lengths(coef), self.surface.scale(coef).unit
        problem = self._tangent(coef, tangent_statement(self.task, coef, box=1e-5 * unit / lengths), lengths)
        (found,) = problem.solutions(problem.minimise(solver, np.zeros(len(coef))), (solver or Solver()).name)
        coef = coef + found.coef
        for bound in (np.zeros(len(coef)),) * point.statement.has_functions + tuple(limits):
            coef = np.where(np.abs(coef - bound) * lengths <= 1e-8 * unit, bound, coef)
        found.coef, found.status = clip(coef, *limits), "converged"
        found.objective = (
            self.surface.objective(self.loss, found.coef) + self._point(found.coef, point.penalty).penalty
        )
        return found


def explain_failure(surface: Surface, starts: list[Array]) -> Exception:
    """Why no start led to a point within the constraints. They clash only if they do on every tangent."""
    errors: list[Exception] = []
    for coef in starts:
        try:
            raise_if_clashing(
                tangent_statement(surface.task, coef, False), np.zeros(len(coef)), surface.scale(coef).unit
            )
        except InfeasibleError as error:
            errors.append(error)
    if len(errors) == len(starts):
        return errors[0]
    return SolverError("No parameters were found that meet the constraints. Give a start that meets them.")
