"""Fits of linear models: from tasks to parts and a side, and from the optimum back to the user's terms."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from robustcvx.arrays import Array
from robustcvx.convex.clash import raise_if_clashing
from robustcvx.convex.engine import Optimum, minimise
from robustcvx.convex.formulation import Rows, check_ability, textbook
from robustcvx.convex.pilot import Pilot, sampled
from robustcvx.convex.side import Side
from robustcvx.convex.solvers import Solver
from robustcvx.convex.start import Start, rough_start
from robustcvx.convex.statement import Statement, items
from robustcvx.convex.system import Part, System
from robustcvx.convex.whitening import inverse, stiffened, undetermined, whiten
from robustcvx.data.rows import join
from robustcvx.errors import SolverError
from robustcvx.models.matrix import diagonal, slices
from robustcvx.solver_names import NATIVE
from robustcvx.task import Solution, Task
from robustcvx.terms.curve import Affine, Curve
from robustcvx.terms.losses import L1, Loss


def stated(
    tasks: Sequence[Task], constraints: Sequence[Any] = (), penalties: Sequence[Any] = ()
) -> Statement:
    """The constraints and penalties of each task, then those that they share."""
    curves, own = _curves(tasks), ([], [])  # type: ignore[var-annotated]
    for at, (task, curve) in enumerate(zip(tasks, curves, strict=True)):
        prefix = f"specs[{at}]." * (len(tasks) > 1)
        own[0].extend(items(prefix + "constraints", task.constraints, [curve]))
        own[1].extend(items(prefix + "penalties", task.penalties, [curve]))
    shared = items("constraints", constraints, curves), items("penalties", penalties, curves)
    return Statement(own[0] + shared[0], own[1] + shared[1], curves[0].size)


def _curves(tasks: Sequence[Task]) -> list[Affine]:
    own = slices([task.design.size for task in tasks])
    return [Affine(t.design, t.data, None, slot, own[-1].stop) for t, slot in zip(tasks, own, strict=True)]


def system_of(task: Task, statement: Statement | None, slot: slice = slice(None)) -> tuple[System, bool]:
    """The task's whitened rows, and whether they determine the fit by themselves."""
    design = task.design
    system, free = whiten(task.rows, design.operator, design.size, design.block)
    if not free.size:
        return system, True
    if statement is not None and len(extra := statement.determining_rows()):
        system, free = whiten(task.rows, design.operator, design.size, design.block, extra[:, slot])
    if free.size and (statement is None or statement.conic is None):
        raise undetermined(design, task.rows, free)
    return system, False


class Problem:
    """Systems and their losses under one statement, ready to be minimised from any start."""

    def __init__(
        self, systems: Sequence[System], losses: Sequence[Loss], statement: Statement | None
    ) -> None:
        self.statement, self.side = statement, None
        self.slots = slices([system.size for system in systems])
        self.parts = [Part(system, loss) for system, loss in zip(systems, losses, strict=True)]
        self._rough: list[Start] = []
        if statement is not None and not statement.is_empty:
            self._rough = [rough_start(part.system) for part in sampled(self.parts)]
            typical = [start.z for start in self._rough]
            if len(statement.squares):
                typical = [self._stiffen(at, statement.squares) for at in range(len(systems))]
            sigmas = [system.rows.held.sigma for system in systems]
            per_residual = min(1.0 if sigma is None else float(np.median(sigma[:1000])) for sigma in sigmas)
            self._typical = np.concatenate(typical)
            self.side = Side(statement, self.basis, self._typical, per_residual)
            if statement.is_one_lasso:
                self._temper(self.side)

    def _temper(self, side: Side) -> None:
        """Far beyond what the rows can pull, a lasso's strength changes nothing but the solver's accuracy."""
        near = max(start.unit.item() for start in self._rough)
        far = max(np.abs(part.system.rows.held.y).max() for part in self.parts) / side.y_per_residual + near
        pull = sum(
            part.system.rows.total * max(part.loss.cost(r) / r for r in (near, far)) for part in self.parts
        )
        if len(costs := side.conic.q[side.conic.q > 0]) and costs.min() > 1e4 * pull:
            side.conic = replace(side.conic, q=side.conic.q * (1e4 * pull / costs.min()))

    def _stiffen(self, at: int, squares: Array) -> Array:
        part, start = self.parts[at], self._rough[at]
        unit = start.unit.item()
        curvature = part.loss.cost(unit) / unit / unit * part.system.rows.total
        system = stiffened(part.system, squares[:, self.slots[at]] / np.sqrt(curvature))
        self.parts[at] = part.on(system)
        return start.z if system is part.system else np.zeros(system.size)

    @property
    def basis(self) -> Array:
        return diagonal([part.system.frame.basis for part in self.parts])

    def working(self, coef: Array) -> Array:
        """The z of some coefficients."""
        lengths = np.linalg.norm(self.basis, axis=1)
        return np.linalg.solve(self.basis / lengths[:, None], coef / lengths)

    def minimise(self, solver: Solver | None, z: Array | Pilot | None = None) -> Optimum:
        if solver is not None and solver.name != NATIVE:
            check_ability(solver, [part.loss for part in self.parts], self.side)
        is_convex = all(part.loss.is_convex for part in self.parts)
        with self.explaining():
            start = self._typical if z is None and self.side is not None and is_convex else z
            return minimise(self.parts, self.side, solver, start)

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Turn a solver's failure into an `InfeasibleError`, if that is what lies behind it."""
        try:
            yield
        except SolverError:
            if self.side is not None:
                unit = max(start.unit.item() for start in self._rough)
                raise_if_clashing(
                    self.side.statement, np.zeros(len(self._typical)), unit * self.side.y_per_residual
                )
            raise

    def coefficients(self, optimum: Optimum) -> Array:
        coef, side = self.basis @ optimum.z, self.side
        if side is not None and side.statement.has_functions and not side.planes.has_series:
            # What a lasso or a sign constraint holds at zero is zero, not the solver's last digits.
            lengths = np.linalg.norm(self.basis, axis=1)
            effects = np.linalg.norm(inverse(self.basis), axis=0)
            coef[np.abs(coef) < optimum.unit * np.minimum(1e-8 * lengths, 1e-7 / effects)] = 0
        return coef

    def solutions(self, optimum: Optimum, solver: str) -> list[Solution]:
        """One solution per part. Penalties and duals, which belong to the whole, are the first's."""
        coef = self.coefficients(optimum)
        found = [
            Solution(coef[slot], part.loss, loss, solver, "optimal" if part.loss.is_convex else "converged")
            for part, slot, loss in zip(self.parts, self.slots, optimum.losses, strict=True)
        ]
        if self.side is not None:
            duals, values = self.side.report(coef)
            found[0].objective += self.side.penalty(coef)
            found[0].duals, found[0].values = tuple(duals), values
        return found

    def breaks_functions(self, optimum: Optimum) -> bool:
        """Whether the user's functions are broken by more than rounding on the model's own coefficients."""
        assert self.side is not None
        coef, side = self.basis @ optimum.z, self.side
        size = np.abs(coef).max() + optimum.unit / np.linalg.norm(inverse(self.basis), 2)
        return bool(side.statement.violation(coef, side.others * side.conic.units) > 3e-8 * size)

    def to_cvxpy(self, tasks: Sequence[Task], statement: Statement) -> tuple[Any, list[Curve]]:
        """The textbook problem, with the cutting planes that a solve has found."""
        rows = []
        for task, part in zip(tasks, self.parts, strict=True):
            block = join(task.rows.sum(lambda block: ([block],))[0])
            sigma = np.ones(len(block.y)) if block.sigma is None else block.sigma
            rows.append(
                Rows(part.loss, task.design.matrix(block.x) / sigma[:, None], block.y / sigma, block.weights)
            )
        planes = [] if self.side is None else self.side.planes.in_coefficients(statement.stated_conditions)
        problem, variable = textbook(rows, statement, planes)
        return problem, [Curve(curve, variable) for curve in _curves(tasks)]


def l1_fit(system: System, statement: Statement | None) -> Array:
    """The coefficients of the L1 fit, for a start or a scale."""
    problem = Problem([system], [L1()], statement)
    return problem.basis @ problem.minimise(None).z
