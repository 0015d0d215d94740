"""The solver in force on a folded problem, again and again until its answer holds."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from robustcvx.arrays import Array
from robustcvx.convex.clash import raise_if_clashing
from robustcvx.convex.formulation import Folded
from robustcvx.convex.side import Side
from robustcvx.convex.solvers import Solver
from robustcvx.convex.system import Part, slots
from robustcvx.errors import SolverError, SpecError
from robustcvx.running import CVXPY_LOCK, record


def solve_folded(
    parts: Sequence[Part], side: Side | None, solver: Solver, centre: Array, unit: float, is_optimal: bool
) -> Array | None:
    """The solver's optimum of the parts that were folded at ``centre``, or None if it found none.

    The problem is stated in steps from the centre, in units of a typical residual. ``is_optimal`` says
    that the centre is a pilot which converged, so that a worse answer can be recognised as false.
    """
    import cvxpy as cp

    record("solver_rows", sum(part.system.rows.count for part in parts))
    z, everything, first_unit = centre, False, unit
    allowed = 1e-7 * unit + 1e-10 * np.abs(z).max()
    # Nearly parallel planes stall ADMM, and a flat objective can fail any solver. A pull towards z, which
    # vanishes at the optimum, makes the problem strongly convex.
    anchor = 100.0 * (is_optimal and side is not None and side.planes.has_series and solver.needs_anchor)
    short = 3e-3 if anchor else 1e-7
    for attempt in range(100):
        if attempt == 5 and side is not None:  # cutting planes close in on a clash only slowly
            raise_if_clashing(side.statement, np.zeros(side.size), first_unit * side.y_per_residual)
        with CVXPY_LOCK:
            folded = Folded(parts, side, centre, z, unit, everything, anchor)
        solution = solver.run(folded.problem)
        if solution.status in (cp.USER_LIMIT, cp.OPTIMAL_INACCURATE) and solver.options:
            raise SolverError(
                f"{solver.name} stopped with the status {solution.status!r}. Check solver_options."
            )
        if solution.status != cp.OPTIMAL:
            if side is not None and everything and solution.status == cp.INFEASIBLE:
                raise SolverError(f"{solver.name} finds no point within the constraints. Try another solver.")
            if everything and solution.status == cp.UNBOUNDED and _may_be_unbounded(parts, side):
                raise SpecError("The objective is unbounded: a penalty or loss of yours falls without end.")
            if everything or (side is None and not any(part.loss.is_opaque for part in parts)):
                return None
            if side is not None:
                side.planes.working |= side.planes.slack(z) < 1e6 * unit
                unit = max(unit, 1e-3 * side.cone_size(z))
            everything, anchor = True, max(anchor, float(is_optimal and solution.status != cp.UNBOUNDED))
            continue
        step = np.ravel(solution.primal_vars[folded.step.id])[: len(z)]
        if side is not None and not folded.read(solution):
            everything = True
            continue
        if (
            is_optimal
            and side is None
            and z is centre
            and solution.opt_val > folded.at_centre + folded.allowance
        ):
            raise SolverError(
                f"{solver.name} calls a point optimal that is worse than one already found. "
                "Tighten its tolerances in solver_options, or use another solver."
            )
        answer = z + unit * step
        if folded.is_stretched(step):
            z, unit = answer, _new_unit(parts, answer, unit * (10 if attempt > 2 else 1))
            continue
        if side is None:
            return answer
        if anchor and np.abs(step).max() > short:
            z, anchor = answer, anchor / 3
            continue
        if side.has_cones and side.conic.violation(np.r_[answer, side.others]) > allowed:
            if unit < 1e-3 * first_unit:
                break
            # Tolerances are relative to the step, so a shorter one is more exact.
            z, unit, allowed = answer, unit / 100, 10 * allowed
            continue
        if (settled := _within_constraints(side, answer, first_unit)) is not None:
            return settled
    raise SolverError(f"{solver.name} did not meet the constraints to their tolerance. Try another solver.")


def _may_be_unbounded(parts: Sequence[Part], side: Side | None) -> bool:
    """Whether the whole problem can be, which takes a term of the user's own."""
    is_own = any(part.loss.is_opaque for part in parts) or bool(side and side.statement.has_own_penalty)
    return is_own and all(part.pull is None for part in parts)


def _new_unit(parts: Sequence[Part], z: Array, unit: float) -> float:
    sizes = [
        np.abs(part.system.whole.residuals(z[slot])) for part, slot in slots(parts) if part.system.rows.count
    ]
    return max([unit, *(float(np.median(each)) for each in sizes)])


def _within_constraints(side: Side, z: Array, unit: float) -> Array | None:
    """z, exactly within the constraints, if only a solver's tolerance is in the way. Else add planes."""
    planes = side.planes
    if not len(planes.rows):
        return z
    landed = planes.landed(z, side.multipliers, unit, 1e-9 if side.has_cones else 1e-6)
    sent = planes.working.sum()
    planes.working |= planes.violated(z, side.scale)
    planes.cut(z, side.scale)
    is_stuck = planes.working.sum() == sent  # with nothing new to tell it, the solver would answer the same
    nearest, unit = planes.nearest(landed, side.scale), max(unit, side.scale)
    if nearest is not None:
        # A move costs the objective little if it leaves alone the planes that hold z.
        held = np.abs(side.multipliers)
        is_cheap = held @ np.abs(planes.rows[: len(held), :-1] @ (nearest - z)) <= 1e-8 * unit * held.sum()
        allowed = 1e-4 if is_stuck else 2e-6 if is_cheap else 1e-7
        if np.abs(nearest - z).max() <= allowed * unit + 1e-14 * np.abs(z).max():
            return nearest
    is_close = planes.shortfall(landed).max() <= (1e-7 if is_stuck else 1e-9) * unit
    if is_close and (is_stuck or nearest is None):
        return landed
    if is_stuck:
        raise SolverError("The solver did not meet the constraints to their tolerance. Try another solver.")
    return None
