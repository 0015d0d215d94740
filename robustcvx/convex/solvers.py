"""Run a cvxpy problem on a solver: its tolerances, its clock, its status, and what it can take."""

from __future__ import annotations

import copy
import functools
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from robustcvx.errors import SolverError, SpecError, unknown
from robustcvx.running import CVXPY_LOCK, record, tick, time_left
from robustcvx.solver_names import DEFAULT, LEAST_SQUARES, NATIVE, installed, name_of

_HIGHS_TOLERANCES = ("primal_feasibility_tolerance", "dual_feasibility_tolerance")


def _attempts(family: str, seconds: float) -> list[dict[str, Any]]:
    """The settings to try in turn. The solvers' own defaults stop far too early."""
    if family == "CLARABEL":
        # It aims at 1e-10, and calls a result that stalls within the reduced tolerances "almost solved".
        tolerances = ("tol_gap_abs", "tol_gap_rel", "tol_feas")
        common = dict.fromkeys(tolerances, 1e-10) | {f"reduced_{name}": 1e-7 for name in tolerances}
        common |= {"time_limit": seconds, "max_threads": 1}
        return [common | {"static_regularization_constant": shift} for shift in (1e-8, 1e-10, 1e-7)]
    options: dict[str, Callable[[float], dict[str, Any]]] = {
        "SCS": lambda tol: {"eps_abs": tol, "eps_rel": tol, "max_iters": 50_000, "time_limit_secs": seconds},
        "OSQP": lambda tol: (
            {"eps_abs": tol, "eps_rel": tol, "eps_prim_inf": 1e-9, "eps_dual_inf": 1e-9, "polishing": False}
            | {
                "max_iter": 200_000,
                "time_limit": seconds,
                "adaptive_rho_interval": 100 if tol < 1e-8 else 1000,
            }
        ),
        "HIGHS": lambda tol: (
            dict.fromkeys(_HIGHS_TOLERANCES, tol) | {"time_limit": seconds, "qp_iteration_limit": 100_000}
        ),
        "SCIPY": lambda tol: {
            "scipy_options": dict.fromkeys(_HIGHS_TOLERANCES, tol) | {"time_limit": seconds}
        },
        "ECOS": lambda tol: dict.fromkeys(("abstol", "reltol", "feastol"), tol),
    }
    return [options[family](tolerance) for tolerance in (1e-9, 1e-7)] if family in options else [{}]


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

    @functools.cached_property
    def _family(self) -> str:
        """The name of the cvxpy solver that this one is, or derives from."""
        names = [self.name, *(kind.__name__ for kind in type(self.choice).__mro__)]
        return next((name for name in names if name == DEFAULT or name in installed()), self.name)

    @property
    def needs_anchor(self) -> bool:
        return self._family == "OSQP"

    def _with_options(self, settings: dict[str, Any]) -> dict[str, Any]:
        if self._family == "SCIPY":  # cvxpy would pass over any other
            for key in (self.options or {}).keys() - {"scipy_options", "verbose"}:
                raise unknown("entry in solver_options for SCIPY:", key, ["scipy_options", "verbose"])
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
        for attempt in range(len(_attempts(self._family, 1))):
            settings = self._with_options(_attempts(self._family, min(time_left(), 1e9))[attempt])
            started = time.perf_counter()
            try:
                raw = chain.solve_via_data(
                    problem, data, False, bool(settings.pop("verbose", False)), settings
                )
                solution = chain.invert(raw, inverse)
            except Exception as error:
                if self.options and isinstance(
                    error, TypeError | ValueError | OverflowError | cp.SolverError
                ):
                    raise SpecError(
                        f"{self.name} refused solver_options {dict(self.options)}: {error}"
                    ) from error
                raise SolverError(f"{self.name} failed: {type(error).__name__}: {error}") from error
            if self._family == DEFAULT and solution.status == cp.OPTIMAL_INACCURATE:
                solution.status = cp.OPTIMAL
            if not all(np.isfinite(values).all() for values in solution.primal_vars.values()):
                solution.status = cp.SOLVER_ERROR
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
