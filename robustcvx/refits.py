"""Refits under other row weights, for the bootstrap and cross-validation."""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from robustcvx.arrays import Array, weighted
from robustcvx.convex.engine import minimise
from robustcvx.convex.linear import Problem, stated, system_of
from robustcvx.convex.stack import STACK_ENTRIES, fit_stack, is_stackable
from robustcvx.data.rows import Rows
from robustcvx.data.threads import parallel_map
from robustcvx.errors import SolverError
from robustcvx.nonconvex.descent import Surface, descend
from robustcvx.nonconvex.nonlinear import is_smooth
from robustcvx.nonconvex.scipy_fit import LeastSquares
from robustcvx.nonconvex.sequential import Sequence
from robustcvx.task import Solution, Task


def refits(task: Task, solution: Solution, factors: Array) -> Array:
    """The coefficients for each row of ``factors``, which multiply the weights of rows in memory.

    Each refit starts from the solution and keeps its f_scale. One that fails gives NaN.
    """
    held, loss = task.rows.held, solution.loss
    found = np.full((len(factors), task.design.size), np.nan)

    def rows(at: int) -> Rows:
        return Rows(held.reweighted(factors[at]).take(factors[at] > 0))

    if not task.design.is_linear:
        for at in range(len(factors)):
            surface = Surface(task.replace(rows=rows(at)))
            with suppress(SolverError):
                if is_smooth(loss) and task.is_plain:
                    found[at] = descend(surface, loss, solution.coef, LeastSquares(), is_near=True)
                elif (point := Sequence(surface, loss).minimum(solution.coef)) is not None:
                    found[at] = point.coef
        return found

    statement = None if task.is_plain else stated([task])
    problem = Problem([system_of(task, statement)[0]], [loss], statement)
    (part,), side, basis, z = problem.parts, problem.side, problem.basis, problem.working(solution.coef)

    def stack(which: Array) -> None:
        system = part.system.stacked(weights=weighted(factors[which], held.weights))
        done = fit_stack(system, loss, side, np.tile(z, (len(which), 1)), 1e-7)
        found[which[done.converged]] = done.z[done.converged] @ basis.T

    if is_stackable(part.system, loss, side):
        count = min(len(factors), -(-factors.size // STACK_ENTRIES))
        _ = part.system.whole
        parallel_map(stack, np.array_split(np.arange(len(factors)), count))
    for at in np.flatnonzero(np.isnan(found[:, 0])).tolist():
        with suppress(SolverError):
            found[at] = basis @ minimise([part.on(part.system.over(rows(at)))], side, None, z).z
    return found
