"""Run a cvxpy problem on a solver: its tolerances, its clock, its status, and what it can take."""

from __future__ import annotations

import copy
import functools
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from robustcvx.errors import SolverError, SpecError
from robustcvx.running import CVXPY_LOCK, record, tick, time_left
from robustcvx.solver_names import DEFAULT, LEAST_SQUARES, NATIVE, installed, name_of

#: Options for a tolerance and a number of seconds. The solvers' own defaults stop far too early.
_OPTIONS: dict[str, Callable[[float, float], dict[str, Any]]] = {
    "CLARABEL": lambda tol, seconds: (
        dict.fromkeys(("tol_gap_abs", "tol_gap_rel", "tol_feas"), tol / 10)
        | {"time_limit": seconds, "max_threads": 1}
    ),
    "SCS": lambda tol, seconds: {
        "eps_abs": tol,
        "eps_rel": tol,
        "max_iters": 50_000,
        "time_limit_secs": seconds,
    },
    "OSQP": lambda tol, seconds: (
        {"eps_abs": tol, "eps_rel": tol, "max_iter": 200_000, "time_limit": seconds}
        | {"eps_prim_inf": 1e-9, "eps_dual_inf": 1e-9, "polishing": False}
    ),
    "HIGHS": lambda tol, seconds: (
        dict.fromkeys(("primal_feasibility_tolerance", "dual_feasibility_tolerance"), tol)
        | {"time_limit": seconds, "qp_iteration_limit": 100_000}
    ),
    "SCIPY": lambda tol, seconds: {
        "scipy_options": {"method": "highs", "time_limit": seconds}
        | dict.fromkeys(("primal_feasibility_tolerance", "dual_feasibility_tolerance"), tol)
    },
    "ECOS": lambda tol, seconds: dict.fromkeys(("abstol", "reltol", "feastol"), tol),
}
_TOLERANCES = (1e-9, 1e-7)


@dataclass(frozen=True)
class Solver:
    """The cvxpy solver in force: a name or an instance, and the user's options."""

    choice: Any = DEFAULT
    options: Mapping[str, Any] | None = None
    presolve: bool = True

    @property
    def name(self) -> str:
        return name_of(self.choice)

    @functools.cached_property
    def _target(self) -> Any:
        """What to hand to cvxpy, which takes its own solvers only by name."""
        is_stock = type(self.choice).__module__.startswith("cvxpy.")
        return self.name if is_stock else self.choice

    def _settings(self, tolerance: float) -> dict[str, Any]:
        family = [self.name, *(kind.__name__ for kind in type(self.choice).__mro__)]
        known = next((_OPTIONS[name] for name in family if name in _OPTIONS), None)
        settings = {} if known is None else known(tolerance, min(time_left(), 1e9))
        for key, value in copy.deepcopy(dict(self.options or {})).items():
            settings[key] = settings.get(key, {}) | value if isinstance(value, dict) else value
        return settings

    def run(self, problem: Any) -> Any:
        """cvxpy's `Solution`, whatever its status. Nothing is stored in variables, and nothing warns."""
        import cvxpy as cp

        try:
            with CVXPY_LOCK:
                data, chain, inverse = problem.get_problem_data(self._target, solver_opts={})
        except (cp.SolverError, ValueError) as error:
            raise SolverError(f"{self.name} cannot be given this problem: {error}") from error
        for tolerance in _TOLERANCES:
            settings, started = self._settings(tolerance), time.perf_counter()
            try:
                raw = chain.solve_via_data(
                    problem, data, False, bool(settings.pop("verbose", False)), settings
                )
                solution = chain.invert(raw, inverse)
            except Exception as error:
                if self.options and isinstance(error.args[0] if error.args else None, Exception | str):
                    raise SpecError(
                        f"{self.name} refused solver_options {dict(self.options)}: {error}"
                    ) from error
                raise SolverError(f"{self.name} failed: {type(error).__name__}: {error}") from error
            record("solver_status", solution.status)
            tick("rounds")
            tick("iterations", solution.attr.get("num_iters") or 0)
            tick("solver_time", time.perf_counter() - started)
            if solution.status in (cp.OPTIMAL, cp.INFEASIBLE, cp.UNBOUNDED):
                break
        return solution

    def takes(self, problem: Any) -> bool:
        import cvxpy as cp

        try:
            with CVXPY_LOCK:
                problem.get_problem_data(self._target, solver_opts={})
        except cp.SolverError:
            return False
        return True

    def refuse_unless_it_takes(self, problem: Any) -> None:
        if not self.takes(problem):
            able = [name for name in installed() if Solver(name).takes(problem)]
            raise SpecError(
                f"The solver {self.name} cannot take this loss with these constraints and penalties. "
                f"These can: {', '.join(able)}."
            )


class SolverTable(dict[str, str]):
    def __repr__(self) -> str:
        return "\n".join(f"{name:<10}{ability}" for name, ability in self.items())


def solvers() -> Mapping[str, str]:
    """The name of every solver that is installed, and what it can do. It prints as a table.

    Examples
    --------
    >>> "CLARABEL" in solvers()
    True
    """
    import cvxpy as cp

    with CVXPY_LOCK:
        v = cp.Variable(2)
        probes = {
            "l1, quantile, linf, shapes, lasso": cp.norm1(v),
            "l2, huber, ridge, roughness, constrained nonconvex fits": cp.sum_squares(v),
            "soft_l1, norm bounds": cp.norm2(v),
            "exponential cones": cp.sum(cp.exp(v)),
            "semidefinite cones": cp.lambda_max(cp.diag(v)),
        }
        problems = {
            what: cp.Problem(cp.Minimize(probe), [v >= np.zeros(2)]) for what, probe in probes.items()
        }
    table = SolverTable()
    for name in sorted(installed(), key=lambda name: name != DEFAULT):
        if able := [what for what, problem in problems.items() if Solver(name).takes(problem)]:
            table[name] = "; ".join(able) + " (the default)" * (name == DEFAULT)
    table[NATIVE] = "convex losses on linear models, with no constraint or penalty; fastest on small fits"
    smooth = "smooth losses that are nonconvex or on nonlinear models, with at most parameter bounds"
    abilities = (f"{smooth} (their default)", smooth, "l2 on nonlinear models, without bounds")
    return SolverTable(table | dict(zip(LEAST_SQUARES, abilities, strict=True)))
