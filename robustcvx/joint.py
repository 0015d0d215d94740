"""Several convex fits as one problem, and the textbook problem of one fit or several."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from robustcvx.convex.autoscale import fallback_scale
from robustcvx.convex.fold import summed_loss
from robustcvx.convex.linear import Problem, stated
from robustcvx.convex.solvers import Solver
from robustcvx.fitting import LinearFit
from robustcvx.models.matrix import slices
from robustcvx.task import Solution, Task
from robustcvx.terms.curve import Curve
from robustcvx.terms.scaled import ScaledLoss


class Together:
    def __init__(self, tasks: Sequence[Task], constraints: Sequence[Any], penalties: Sequence[Any]) -> None:
        self.tasks, self.shared = tasks, len(constraints)
        self.statement = stated(tasks, constraints, penalties)
        own = slices([task.design.size for task in tasks])
        self.fits = [LinearFit(task, self.statement, slot) for task, slot in zip(tasks, own, strict=True)]
        self.problem = self._problem()
        if any(fit.is_exact for fit in self.fits):
            self._rescale_broken()

    def _problem(self) -> Problem:
        return Problem([fit.system for fit in self.fits], [fit.loss for fit in self.fits], self.statement)

    def _rescale_broken(self) -> None:
        """An exact fit that the others pull off its rows takes its scale from the joint fit, as L1."""
        z = self.problem.minimise(None).z
        for fit, part, slot in zip(self.fits, self.problem.parts, self.problem.slots, strict=True):
            if fit.is_exact and (scale := fallback_scale(part.system, z[slot])) > 0:
                assert isinstance(fit.task.loss, ScaledLoss)
                fit.is_exact, fit.loss = False, fit.task.loss.at(fit.task.loss.tuning * scale)
        self.problem = self._problem()

    def solve(self, solver: Solver) -> list[Solution]:
        """Each objective holds the fit's own penalties; the first also holds the shared ones."""
        problem = self.problem
        optimum = problem.minimise(solver)
        found = problem.solutions(optimum, solver.name)
        duals, values = found[0].duals, found[0].values
        own = slices([len(task.constraints) for task in self.tasks])
        for at, (fit, solution) in enumerate(zip(self.fits, found, strict=True)):
            solution.duals, solution.values = duals[own[at]] + duals[own[-1].stop :], values
            if at and fit.statement is not None:
                penalty = fit.statement.penalty_at(solution.coef) or 0.0
                solution.objective += penalty
                found[0].objective -= penalty
            if fit.is_exact:
                solution.is_exact = True
                solution.objective -= summed_loss(problem.parts[at], optimum.z[problem.slots[at]])
        return found

    def to_cvxpy(self) -> tuple[Any, list[Curve]]:
        if any(condition.series is not None for condition in self.statement.conditions):
            self.problem.minimise(Solver())
        tasks = [
            fit.task.on_curve(fit.coef) if fit.is_exact and not fit.task.penalties else fit.task
            for fit in self.fits
        ]
        return self.problem.to_cvxpy(tasks, self.statement)
