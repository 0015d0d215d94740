"""The names by which a solver can be asked for."""

from __future__ import annotations

import functools
from typing import Any

from robustcvx.errors import SpecError, brief, unknown

DEFAULT = "CLARABEL"
NATIVE = "native"
LEAST_SQUARES = ("trf", "dogbox", "lm")


@functools.cache
def installed() -> tuple[str, ...]:
    """The cvxpy solvers that are installed."""
    import cvxpy as cp

    return tuple(cp.installed_solvers())


def check_solver(solver: Any) -> Any:
    """The solver's name as it is properly spelt, or the cvxpy solver instance that was given."""
    if not isinstance(solver, str):
        from cvxpy.reductions.solvers.solver import Solver

        if not isinstance(solver, Solver):
            raise SpecError(f"solver must be a name or a cvxpy solver instance, not {brief(solver)}.")
        return solver
    if solver.lower() in (NATIVE, *LEAST_SQUARES):
        return solver.lower()
    if solver.upper() == DEFAULT or solver.upper() in installed():
        return solver.upper()
    raise unknown("(or not installed) solver", solver, [*installed(), NATIVE, *LEAST_SQUARES])


def name_of(solver: Any) -> str:
    return solver if isinstance(solver, str) else str(solver.name())
