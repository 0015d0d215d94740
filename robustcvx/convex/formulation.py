"""The cvxpy problems: the folded one that a solver gets, and the textbook one that a user can ask for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from robustcvx.arrays import Array, clip, total, weighted
from robustcvx.convex.conic import Compiled
from robustcvx.convex.side import Side, compact
from robustcvx.convex.solvers import Solver
from robustcvx.convex.statement import Statement, flattened
from robustcvx.convex.steps import cholesky
from robustcvx.convex.system import Part, slots
from robustcvx.running import CVXPY_LOCK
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


class Folded:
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
    if not part.system.rows.count and part.hessian is not None:
        return float(part.hessian.diagonal().max()) / 100 or 1.0
    return 1.0 if weights is None or not len(weights) or not part.loss.is_sum else float(weights.mean())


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
