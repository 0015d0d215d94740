"""One fit, from a task to a solution: the choice of solver and engine, and the automatic scale."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from robustcvx.arrays import Array
from robustcvx.convex.autoscale import Scaled, convex_scale, fallback_scale
from robustcvx.convex.engine import Optimum
from robustcvx.convex.linear import Problem, l1_fit, stated, system_of
from robustcvx.convex.pilot import Pilot
from robustcvx.convex.solvers import Solver
from robustcvx.convex.statement import Statement
from robustcvx.convex.system import System
from robustcvx.convex.whitening import bases_for_functions
from robustcvx.errors import SolverError, SpecError
from robustcvx.nonconvex.linear import Starts, best_minimum
from robustcvx.nonconvex.nonlinear import Nonlinear, is_smooth
from robustcvx.nonconvex.scipy_fit import LeastSquares, finish_linear
from robustcvx.solver_names import DEFAULT, LEAST_SQUARES, NATIVE, installed, name_of
from robustcvx.task import Solution, Task
from robustcvx.terms.losses import L1, L2
from robustcvx.terms.scaled import ScaledLoss

InForce = Solver | LeastSquares


def solver_for(task: Task, choice: Any, options: Mapping[str, Any] | None, presolve: bool) -> InForce:
    """The solver in force. One that cannot take the task is refused with the names of those that can."""
    is_convex = task.loss.is_convex and task.design.is_linear
    own: list[str] = []
    if task.is_plain and is_convex and not task.loss.is_opaque:
        own = [NATIVE]
    elif task.is_plain and not is_convex and is_smooth(task.loss):
        is_free = isinstance(task.loss, L2) and not np.isfinite(task.design.limits).any()
        own = list(LEAST_SQUARES[: 3 if is_free else 2])
    choice = (own[0] if own and not is_convex else DEFAULT) if choice is None else choice
    name = name_of(choice)
    if name in (NATIVE, *LEAST_SQUARES) and name not in own:
        what = f"{task.loss!r} on {task.design.model!r}" + " with constraints or penalties" * (
            not task.is_plain
        )
        able = ", ".join([*own, *installed()])
        raise SpecError(f"The solver {name!r} cannot take {what}. Leave solver out, or try one of: {able}.")
    if name == NATIVE and options:
        raise SpecError("The native solver takes no solver_options.")
    return LeastSquares(name, options) if name in LEAST_SQUARES else Solver(choice, options, presolve)


def fit(task: Task, solver: InForce | None) -> Solution:
    """With no solver, this is a refit that the user never sees, and the pilots' answer serves."""
    return LinearFit(task).solve(solver) if task.design.is_linear else _nonlinear(task, solver)


class LinearFit:
    """A task on a linear model, with its system, and with the automatic scale worked out in ``loss``."""

    def __init__(
        self,
        task: Task,
        statement: Statement | None = None,
        slot: slice = slice(None),
        system: System | None = None,
    ) -> None:
        """In a `Joint`, ``statement`` is everyone's and ``slot`` is this task's part of it."""
        self.task, self.loss = task, task.loss
        self.statement = None if task.is_plain else stated([task])
        self.system, is_determined = (
            (system, True) if system else system_of(task, statement or self.statement, slot)
        )
        self.z: Array | Pilot | None = None
        self.is_exact = False
        if self.loss.is_convex and not self.loss.needs_scale:
            return
        needed = None
        if not is_determined and not task.is_plain:
            needed = stated([task.replace(constraints=())]) if task.penalties else self.statement
        base = Problem([self.system], [L2()], needed)
        system = base.parts[0].system
        if not self.loss.is_convex:
            self.starts = Starts(system, base.side, task.seed)
        if isinstance(self.loss, ScaledLoss) and self.loss.needs_scale:
            with base.explaining():
                scaled = (
                    convex_scale(system, self.loss, base.side) if self.loss.is_convex else self.starts.scale()
                )
            self._settle(self.loss, scaled, system)

    def _settle(self, loss: ScaledLoss, scaled: Scaled, system: System) -> None:
        scale = scaled.scale
        self.coef = system.frame.basis @ scaled.z
        self.z = scaled.z if system is self.system else None
        if self.task.is_plain and system is self.system:
            self.z = scaled.pilot or scaled.z
        if scale == 0 and not self.task.is_plain and not self._stays_exact():
            self.coef = l1_fit(self.system, self.statement)
            scale = fallback_scale(self.system, Problem([self.system], [L1()], None).working(self.coef))
            self.z = None
        self.is_exact = scale == 0
        self.loss = L1() if self.is_exact else loss.at(loss.tuning * scale)

    def _stays_exact(self) -> bool:
        if self.task.penalties:
            return False
        close = self.task.on_curve(self.coef)
        held = self.task.on_curve(l1_fit(self.system.over(close.rows), self.statement))
        return held.rows.held.total >= close.rows.held.total > self.task.rows.held.total / 2

    def solve(self, solver: InForce | None) -> Solution:
        name = (solver or Solver()).name
        if self.is_exact:
            return self._exact(solver, name)
        has_functions = self.statement is not None and self.statement.has_functions
        systems = bases_for_functions(self.system) if has_functions else [self.system]
        found, failure = (
            [],
            SolverError("The constraints cannot be met accurately. Rescale the columns of x."),
        )
        for system in systems:
            problem = Problem([system], [self.loss], self.statement)
            try:
                optimum = self._minimise(problem, solver)
            except SolverError as error:
                failure = error
                continue
            if len(systems) == 1 or not problem.breaks_functions(optimum):
                found += problem.solutions(optimum, name)
        if not found:
            raise failure
        return min(found, key=lambda solution: solution.objective)

    def _minimise(self, problem: Problem, solver: InForce | None) -> Optimum:
        z = self.z if problem.parts[0].system is self.system else None
        if not self.loss.is_convex:
            with problem.explaining():
                optimum = best_minimum(problem, self.starts, self.task.loss.needs_scale)
            if isinstance(solver, LeastSquares):
                return finish_linear(problem.parts[0], optimum, solver)
            if solver is None:
                return optimum
            z = optimum.z
        assert not isinstance(solver, LeastSquares)
        return problem.minimise(solver, z)

    def exact_system(self) -> System:
        """At zero scale, only the rows on the curve count, unless a penalty has a say."""
        return self.system if self.task.penalties else self.system.over(self.task.on_curve(self.coef).rows)

    def _exact(self, solver: InForce | None, name: str) -> Solution:
        is_determined = not self.task.penalties and self.task.is_plain
        coef, duals = self.coef, (0.0,) * len(self.task.constraints)
        problem = Problem([self.exact_system()], [L1()], self.statement)
        if isinstance(solver, Solver) or not is_determined:
            optimum = problem.minimise(solver if isinstance(solver, Solver) else None, problem.working(coef))
            (found,) = problem.solutions(optimum, name)
            duals = found.duals
            coef = coef if is_determined else found.coef
        penalty = 0.0 if problem.side is None else problem.side.penalty(coef)
        status = "optimal" if self.task.loss.is_convex else "converged"
        return Solution(coef, self.loss, penalty, name, status, True, duals)


def _nonlinear(task: Task, solver: InForce | None) -> Solution:
    engine, loss = Nonlinear(task), task.loss
    if not (isinstance(loss, ScaledLoss) and loss.needs_scale):
        return engine.solve(loss, solver, False)
    coef, scale = engine.scale(loss)
    name = (solver or LeastSquares()).name
    if scale == 0 and not task.is_plain:
        assert not isinstance(solver, LeastSquares)
        found = engine.solve(L1(), solver, False)
        if (scale := engine.fallback_scale(found.coef)) == 0:
            found.objective -= engine.surface.objective(L1(), found.coef)
            found.is_exact = True
            return found
        engine.candidates = np.vstack([found.coef, coef])
    if scale == 0:
        return Solution(coef, L1(), 0.0, name, "converged", True)
    return engine.solve(loss.at(loss.tuning * scale), solver, not loss.is_convex)
