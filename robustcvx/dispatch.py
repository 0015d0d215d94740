"""`solve`, and the other calls that run fits."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, overload

from robustcvx import fitting
from robustcvx.batch import families
from robustcvx.convex.solvers import Solver
from robustcvx.convex.system import System
from robustcvx.errors import RobustCvxError, SpecError, brief, unknown
from robustcvx.joint import Together
from robustcvx.result import Fit
from robustcvx.running import progress, running
from robustcvx.solver_names import DEFAULT, LEAST_SQUARES, NATIVE
from robustcvx.spec import Joint, ProblemSpec, as_spec
from robustcvx.stats.automatic import with_choices
from robustcvx.stats.selection import Selection, rank
from robustcvx.task import Task

Spec = ProblemSpec | Mapping[str, Any]


@overload
def solve(problem_spec: Spec) -> Fit: ...
@overload
def solve(problem_spec: Joint | Sequence[Spec], *, errors: Literal["raise"] = "raise") -> list[Fit]: ...
@overload
def solve(problem_spec: Sequence[Spec], *, errors: Literal["return"]) -> list[Fit | RobustCvxError]: ...
def solve(problem_spec: Any, *, errors: str = "raise") -> Any:
    """Fit a curve, or several.

    Parameters
    ----------
    problem_spec : ProblemSpec, mapping, Joint or list
        A mapping holds the fields of a `ProblemSpec`. A `Joint`, or a list of specs, gives a list of fits.
    errors : {"raise", "return"}
        For a list, ``"return"`` puts a failed fit's exception in its place.

    Returns
    -------
    Fit, or a list of them

    Raises
    ------
    SpecError, InfeasibleError, SolverError
        Anything less than a verified answer raises one of these.

    Examples
    --------
    >>> fit = solve({"x": [0, 1, 2, 3, 4], "y": [1, 3, 5, 70, 9], "model": "polynomial:1", "loss": "l1"})
    >>> fit.coef.round(6)
    array([1., 2.])
    """
    if errors not in ("raise", "return"):
        raise unknown("value of errors", errors, ("raise", "return"))
    if isinstance(problem_spec, ProblemSpec | Mapping):
        return _one(as_spec(problem_spec))
    if isinstance(problem_spec, Joint):
        return _joint(problem_spec)
    if isinstance(problem_spec, Iterable) and not isinstance(problem_spec, str):
        return _many(list(problem_spec), errors == "return")
    raise SpecError(
        f"solve takes a ProblemSpec, a mapping, a Joint or a list of specs, not {brief(problem_spec)}."
    )


def _one(spec: ProblemSpec, shared: tuple[Task, System] | None = None) -> Fit:
    with running(spec.time_limit) as run:
        task = Task.of(spec) if shared is None else shared[0]
        solver = fitting.solver_for(task, spec.solver, spec.solver_options, spec.presolve)
        if shared is not None:
            solution = fitting.LinearFit(task, system=shared[1]).solve(solver)
        else:
            spec = with_choices(spec)
            solution = fitting.fit(task := Task.of(spec), solver)
        solution.stats = run.stats()
    return Fit(spec, task, solution)


def _many(given: list[Any], keeps_errors: bool) -> list[Any]:
    found: list[Any] = [None] * len(given)

    def attempt(at: int, function: Any, *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except RobustCvxError as error:
            if not keeps_errors:
                error.args = (f"Spec {at} of the list: {error}",)
                raise
            found[at] = error

    specs: list[Any] = [
        each if isinstance(each, ProblemSpec | Joint) else attempt(at, as_spec, each)
        for at, each in enumerate(given)
    ]
    with running(), progress(len(given), "fits") as bar:
        for family in families(specs):
            for at, solution in family.stacked():
                found[at] = Fit(specs[at], family.task(at), solution)
            bar.update(sum(found[at] is not None for at in family.members))
            for at in family.members:
                if found[at] is None:
                    found[at] = (
                        attempt(at, _one, specs[at], (family.task(at), family.system_for(at))) or found[at]
                    )
                    bar.update()
        for at, spec in enumerate(specs):
            if found[at] is None:
                found[at] = attempt(at, solve, spec) or found[at]
                bar.update()
    return found


def _together(joint: Joint) -> tuple[list[ProblemSpec], Together]:
    specs = [with_choices(spec) for spec in joint.specs]
    tasks = [Task.of(spec).replace(design=spec.design_covering(joint.constraints)) for spec in specs]
    return specs, Together(tasks, joint.constraints, joint.penalties)


def _joint(joint: Joint) -> list[Fit]:
    if joint.solver in (NATIVE, *LEAST_SQUARES):
        raise SpecError(
            f"The solver {joint.solver!r} cannot take a Joint. Use a cvxpy solver, such as {DEFAULT}."
        )
    with running(min((spec.time_limit for spec in joint.specs if spec.time_limit), default=None)) as run:
        specs, together = _together(joint)
        presolve = all(spec.presolve for spec in specs)
        solutions = together.solve(Solver(joint.solver or DEFAULT, joint.solver_options, presolve))
        for solution in solutions:
            solution.stats = run.stats()
    return list(map(Fit, specs, together.tasks, solutions))


def to_cvxpy(problem_spec: Any) -> tuple[Any, Any]:
    if isinstance(problem_spec, ProblemSpec) and not (
        problem_spec.loss.is_convex and problem_spec.design.is_linear
    ):
        raise SpecError(f"to_cvxpy needs a convex loss on a linear model, but this is {problem_spec!r}.")
    with running():
        if isinstance(problem_spec, Joint):
            return _together(problem_spec)[1].to_cvxpy()
        problem, (curve,) = Together([Task.of(with_choices(problem_spec))], (), ()).to_cvxpy()
    return problem, curve


def select(specs: Iterable[Spec]) -> Selection:
    """Rank specs for the same data by five-fold cross-validation, under one robust loss and one scale.

    Returns
    -------
    Selection
        ``.best`` is the best `Fit`, and printing it shows the table.

    Examples
    --------
    >>> import numpy as np
    >>> x = np.linspace(0, 1, 50)
    >>> y = 9 * x**2 + np.random.default_rng(0).normal(0, 0.1, 50)
    >>> select([ProblemSpec(x, y, model=f"legendre:{d}", loss="huber") for d in (0, 1, 2)]).best.spec.model
    Legendre(2)
    """
    candidates = [as_spec(spec) for spec in specs] if isinstance(specs, Iterable) else []
    if not candidates:
        raise SpecError(f"select needs a list of specs, not {brief(specs)}.")
    fits = solve(candidates)
    with running():
        return Selection(fits, *rank([(fit._task, fit._solution) for fit in fits]))
