"""The cvxpy problems: the folded one that a solver gets, and the textbook one that a user can ask for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from robustcvx.arrays import Array, clip, total, weighted
from robustcvx.convex.clash import raise_if_clashing
from robustcvx.convex.conic import Compiled
from robustcvx.convex.side import Side, compact
from robustcvx.convex.solvers import Solver
from robustcvx.convex.statement import Statement, flattened
from robustcvx.convex.steps import cholesky
from robustcvx.convex.system import Part, slots
from robustcvx.errors import SolverError, SpecError
from robustcvx.running import CVXPY_LOCK, record
from robustcvx.solver_names import DEFAULT
from robustcvx.terms.losses import L2, Loss

_FAR = 1e3  #: on a straight tail, no residual reaches the solver larger than this many typical ones


class Rows(NamedTuple):
    """Residuals ``target`` − ``matrix`` · variable under a loss."""

    loss: Loss
    matrix: Array
    target: Array
    weights: Array | None

    def cost(self, variable: Any, unit: float = 1.0, cost: float = 1.0) -> Any:
        return self.loss.expression(self.target - compact(self.matrix) @ variable, self.weights, unit, cost)


def textbook(rows: Sequence[Rows], statement: Statement, planes: Sequence[Array]) -> tuple[Any, Any]:
    """The whole problem, and its variable of coefficients. ``planes`` has each condition's rows."""
    import cvxpy as cp

    with CVXPY_LOCK:
        variable = cp.Variable(statement.size, name="coef")
        objective, returned = statement.functions(variable)
        first, losses = 0, []
        for each in rows:
            size = each.matrix.shape[1]
            losses.append(each.cost(variable if len(rows) == 1 else variable[first : first + size]))
            first += size
        objective = (
            sum(losses[1:], losses[0])
            if objective.is_constant() and not objective.value
            else sum(losses, objective)
        )
        if len(squares := statement.squares):
            objective = objective + cp.sum_squares(squares[:, :-1] @ variable + squares[:, -1])
        constraints = []
        for condition, own in zip(statement.stated_conditions, planes, strict=False):
            values = compact(own[:, :-1]) @ variable
            constraints.append(values == -own[:, -1] if condition.is_equality else values >= -own[:, -1])
        return cp.Problem(cp.Minimize(objective), constraints + flattened(returned)), variable


def check_ability(solver: Solver, losses: Sequence[Loss], side: Side | None) -> None:
    """Refuse a solver that cannot take the whole problem, even if it could take this folded one."""
    import cvxpy as cp

    if solver.name == DEFAULT:
        return
    with CVXPY_LOCK:
        r = cp.Variable(2)
        objective = sum((loss if loss.is_convex else L2()).expression(r, None) for loss in losses)
        constraints = [r >= 0]
        if side is not None:
            step = cp.Variable(side.size + len(side.others))
            penalties, more, _ = side.to_cvxpy(step, np.zeros(side.size), side.scale, 1.0, False)
            objective, constraints = objective + penalties, constraints + more
        solver.refuse_unless_it_takes(cp.Problem(cp.Minimize(objective), constraints))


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
    for attempt in range(100):
        if attempt == 5 and side is not None:  # cutting planes close in on a clash only slowly
            raise_if_clashing(side.statement, np.zeros(side.size), first_unit * side.y_per_residual)
        with CVXPY_LOCK:
            folded = _Folded(parts, side, centre, z, unit, everything, anchor)
        solution = solver.run(folded.problem)
        if solution.status in (cp.USER_LIMIT, cp.OPTIMAL_INACCURATE) and solver.options:
            raise SolverError(
                f"{solver.name} stopped with the status {solution.status!r}. Check solver_options."
            )
        if solution.status != cp.OPTIMAL:
            if side is not None and everything and solution.status == cp.INFEASIBLE:
                raise SolverError(f"{solver.name} finds no point within the constraints. Try another solver.")
            is_whole = all(part.pull is None for part in parts)
            has_functions = any(part.loss.is_opaque for part in parts) or (
                side and side.statement.has_functions
            )
            if everything and is_whole and has_functions and solution.status == cp.UNBOUNDED:
                raise SpecError("The objective is unbounded: a penalty or loss of yours falls without end.")
            if everything or (side is None and not has_functions):
                return None
            if side is not None:
                side.planes.working |= side.planes.slack(z) < 1e6 * unit
                unit = max(unit, 1e-3 * side.cone_size(z))
            everything, anchor = True, max(anchor, 1.0 * is_optimal)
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
            z, unit = answer, _new_unit(parts, answer, unit)
            continue
        if side is None:
            return answer
        if anchor and np.abs(step).max() > 3e-3:
            z, anchor = answer, anchor / 3
            continue
        if side.has_cones and side.conic.violation(np.r_[answer, side.others]) > allowed:
            if unit < 1e-3 * first_unit:
                break
            z, unit = (
                answer,
                unit / 100,
            )  # tolerances are relative to the step, so a shorter one is more exact
            allowed *= 10
            continue
        if (settled := _within_constraints(side, answer, first_unit)) is not None:
            return settled
    raise SolverError(f"{solver.name} did not meet the constraints to their tolerance. Try another solver.")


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
    landed, sent = (
        planes.landed(z, side.multipliers, unit, 1e-9 if side.has_cones else 1e-6),
        planes.working.sum(),
    )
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
    if (is_stuck or nearest is None) and planes.shortfall(landed).max() <= (
        1e-7 if is_stuck else 1e-9
    ) * unit:
        return landed
    if is_stuck:
        raise SolverError("The solver did not meet the constraints to their tolerance. Try another solver.")
    return None


class _Folded:
    """The cvxpy problem in steps from z. The parts' quadratic terms are about ``centre``."""

    def __init__(
        self,
        parts: Sequence[Part],
        side: Side | None,
        centre: Array,
        z: Array,
        unit: float,
        everything: bool,
        anchor: float,
    ) -> None:
        import cvxpy as cp

        self.step = cp.Variable(len(z) + (0 if side is None else len(side.others)))
        self.at_centre = 0.0
        self._clipped: list[tuple[Array, slice, float]] = []
        cost = max(part.loss.cost(unit) * _typical_weight(part) for part in parts)
        if everything:  # after a failure, try the objective at the size of its largest term
            pulls = [np.abs(part.pull).max() * unit for part in parts if part.pull is not None]
            cost = max([cost, *pulls])
        terms: list[Any] = []
        constraints: list[Any] = []
        kinked: list[tuple[Array, Array]] = []
        pull, self.allowance = np.zeros(self.step.size), 0.0
        for part, slot in slots(parts):
            if part.pull is not None:
                pull[slot] = part.pull
            if part.hessian is not None:
                pull[slot] -= part.hessian @ (z - centre)[slot]
                root = _root(part.hessian * (0.5 * unit * unit / cost))
                terms.append(cp.sum_squares(compact(self._padded(root, slot)) @ self.step))
                self.allowance += 1e-7 * part.hessian.trace() * unit * unit / cost / len(part.hessian)
            if part.system.rows.count:
                rows = self._rows(part, z[slot], slot, unit)
                if part.loss.slopes is not None:  # a multiple of |r| and a tilt, which joins the pull
                    low, high = part.loss.slopes
                    factors = weighted(np.ones(len(rows.target)), rows.weights)
                    pull[slot] += (high + low) / 2 * factors @ rows.matrix
                    factors = factors * ((high - low) / 2 * unit / cost)
                    kinked.append((self._padded(rows.matrix * factors[:, None], slot), rows.target * factors))
                    self.at_centre += float(np.abs(kinked[-1][1]).sum())
                    continue
                rows, own = rows._replace(matrix=self._padded(rows.matrix, slot)), self.step
                if part.loss.is_opaque and everything:  # after a failure, as the user wrote it
                    term = rows.cost(own, unit, cost)
                elif part.loss.is_opaque:
                    term, more = _rescaled(rows, own, unit, cost)
                    constraints += more
                else:
                    term = rows.cost(own, unit, cost)
                    values = part.loss.value(unit * rows.target) / cost
                    self.at_centre += total(values, rows.weights).item() if part.loss.is_sum else values.max()
                terms.append(term)
        if kinked:
            matrix, target = map(np.concatenate, zip(*kinked, strict=True))
            terms.append(cp.norm1(compact(matrix) @ self.step - target))
        if anchor:
            terms.append(anchor * cp.sum_squares(self.step))
        if pull.any():
            terms.append((-unit / cost * pull) @ self.step)
        self.allowance += 1e-5 * (1 + self.at_centre) + 1e-7 * np.abs(pull).sum() * unit / cost
        if side is not None:
            penalties, more, self.read = side.to_cvxpy(self.step, z, unit, cost, everything)
            terms, constraints = [*terms, penalties], constraints + more
        self.problem = cp.Problem(cp.Minimize(sum(terms[1:], terms[0])), constraints)

    def _padded(self, matrix: Array, slot: slice) -> Array:
        """On all variables, since slicing one would cost cvxpy more."""
        padded = np.zeros((len(matrix), self.step.size))
        padded[:, slot] = matrix
        return padded

    def _rows(self, part: Part, z: Array, slot: slice, unit: float) -> Rows:
        view, loss = part.system.whole, part.loss
        matrix, r = view.matrix.dense(), view.residuals(z)
        if 1e8 * (unit + np.abs(r).max()) < loss.reach < np.inf:  # to rounding, it is least squares here
            loss = L2()
        if loss.is_sum:
            for far in (_FAR * unit * 10.0**power for power in (2, 1, 0)):
                near = clip(r, -far, far)
                if (near != r).any():
                    slope = loss.slope(r)
                    is_straight = (near != r) & (np.abs(loss.slope(near / 2) - slope) <= 1e-9 * np.abs(slope))
                    self._clipped.append((matrix[is_straight], slot, far / unit / 2))
                    r = np.where(is_straight, near, r)
        return Rows(loss, matrix, r / unit, view.weights)

    def is_stretched(self, step: Array) -> bool:
        """Whether the step was too long to be accurate, or for clipped rows to stay on their tails."""
        reached = (np.abs(rows @ step[slot]).max(initial=0) > limit for rows, slot, limit in self._clipped)
        return bool(np.abs(step).max() > _FAR) or any(reached)


def _typical_weight(part: Part) -> float:
    weights = part.system.rows.held.weights
    if weights is None or not part.loss.is_sum:
        return 1.0
    if len(weights):
        return float(weights.mean())
    assert part.hessian is not None
    return float(part.hessian.diagonal().max()) / 100 or 1.0


def _root(hessian: Array) -> Array:
    """R with RᵀR = hessian."""
    factor = cholesky(hessian)
    if factor is not None:
        return np.tril(factor).T
    values, vectors = np.linalg.eigh(hessian)
    return (vectors * np.sqrt(np.maximum(values, 0))).T


def _rescaled(rows: Rows, own: Any, unit: float, cost: float) -> tuple[Any, list[Any]]:
    """The cost of a loss that is written in the user's units, with its inner variables in ours."""
    import cvxpy as cp

    r = cp.Variable(len(rows.target))
    conic = Compiled(rows.loss.expression(r, rows.weights, unit, cost), [], r).conic
    conic = conic.rebased(scipy.sparse.eye_array(r.size), np.ones(r.size))
    inner = cp.Variable(len(conic.q) - r.size) if len(conic.q) > r.size else np.empty(0)
    v = cp.hstack([r, inner])
    objective, constraints, _ = conic.to_cvxpy(v, np.zeros(len(conic.q)), 1.0, 1.0)
    return objective, [*constraints, r == rows.target - compact(rows.matrix) @ own]
