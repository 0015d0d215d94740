"""The user's constraints and penalties, gathered into conditions, squares and a cone program."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from robustcvx.arrays import Array
from robustcvx.convex.conic import Compiled, Conic
from robustcvx.errors import SpecError, brief, users_code
from robustcvx.running import CVXPY_LOCK
from robustcvx.stated import show
from robustcvx.terms.conditions import Condition
from robustcvx.terms.constraints import Constraint
from robustcvx.terms.curve import Affine, Curve
from robustcvx.terms.penalties import Penalty


class Item(NamedTuple):
    """One constraint or penalty, the curves that it is about, and where the user put it."""

    stated: Any
    curves: Sequence[Affine]
    place: str

    def __str__(self) -> str:
        is_builtin = isinstance(self.stated, Constraint | Penalty)
        if is_builtin and not self.place.startswith("specs"):
            return repr(self.stated)
        return f"{self.place} ({show(self.stated)})"


def items(field: str, stated: Sequence[Any], curves: Sequence[Affine]) -> list[Item]:
    return [Item(each, curves, f"{field}[{at}]") for at, each in enumerate(stated)]


class Statement:
    """All constraints and penalties of a problem with ``size`` inner coefficients."""

    def __init__(
        self, constraints: Sequence[Item], penalties: Sequence[Item], size: int, limits: Array | None = None
    ) -> None:
        self.constraints, self.size, self.limits = constraints, size, limits
        self.conditions: list[Condition] = []
        self._owned: dict[int, slice] = {}
        for at, item in enumerate(constraints):
            if isinstance(item.stated, Constraint):
                first = len(self.conditions)
                self.conditions += item.stated.conditions(*item.curves)
                self._owned[at] = slice(first, len(self.conditions))
        if limits is not None:
            rows = np.vstack([np.c_[np.eye(size), -limits[0]], np.c_[-np.eye(size), limits[1]]])
            self.conditions.append(Condition(rows[np.isfinite(limits.ravel())], per_y=np.inf))
        self._builtin = len(self.conditions)

        squares, self._others = [np.empty((0, size + 1))], []
        for item in penalties:
            if not isinstance(item.stated, Penalty) or (item.stated.strength and not item.stated.is_squared):
                self._others.append(item)
            elif item.stated.strength:
                squares.append(np.sqrt(item.stated.strength) * item.stated.rows(*item.curves))
        #: The quadratic penalties are ‖squares · (c, 1)‖².
        self.squares = np.vstack(squares)
        self.conic: Conic | None = None
        self._compiled: Compiled | None = None
        if self._others or len(self._owned) < len(constraints):
            self._compile()

    @property
    def is_empty(self) -> bool:
        return (
            self._compiled is None and not len(self.squares) and not any(len(c.rows) for c in self.conditions)
        )

    @property
    def stated_conditions(self) -> list[Condition]:
        """The conditions of the built-in constraints."""
        return self.conditions[: self._builtin]

    @property
    def needs_bootstrap(self) -> bool:
        """Whether there are penalties, or constraints other than equalities and a model's own bounds."""
        own = [c for at, c in enumerate(self.conditions) if self.limits is None or at != self._builtin - 1]
        return (
            bool(len(self.squares))
            or self.conic is not None
            or any(len(c.rows) and not c.is_equality for c in own)
        )

    @property
    def has_functions(self) -> bool:
        return self._compiled is not None

    @property
    def has_own_penalty(self) -> bool:
        return not all(isinstance(item.stated, Penalty) for item in self._others)

    @property
    def is_one_lasso(self) -> bool:
        is_alone = len(self._others) == 1 and not self.constraints and self.limits is None
        return is_alone and not self.has_own_penalty

    def determining_rows(self) -> Array:
        """Linear functions of the coefficients that the penalties and equalities hold in place."""
        return np.vstack([self.squares, *(c.rows for c in self.conditions if c.is_equality)])[:, :-1]

    def functions(self, variable: Any) -> tuple[Any, dict[int, Any]]:
        """What is stated in cvxpy: the sum of such penalties, and what each such constraint returned."""
        returned = {
            at: _constraints(item, _call(item, variable))
            for at, item in enumerate(self.constraints)
            if at not in self._owned
        }
        return self._objective(variable), returned

    def _objective(self, variable: Any) -> Any:
        import cvxpy as cp

        objective = cp.Constant(0.0)
        for item in self._others:
            if not isinstance(item.stated, Penalty):
                objective = objective + _penalty(item, _call(item, variable))
            elif len(rows := item.stated.rows(*item.curves)):
                objective = objective + item.stated.strength * cp.norm1(rows[:, :-1] @ variable + rows[:, -1])
        return objective

    def _compile(self) -> None:
        import cvxpy as cp

        with CVXPY_LOCK:
            variable = cp.Variable(self.size)
            objective, self._returned = self.functions(variable)
            self._compiled = Compiled(objective, flattened(self._returned), variable)
        whole = self._compiled.conic
        self._is_plain = whole.plain_rows()
        if self._is_plain.any():  # these join the built-in conditions, which need no cone solver
            rows = np.c_[-whole.A[self._is_plain][:, : self.size].toarray(), whole.b[self._is_plain]]
            is_inequality = whole.is_inequality[self._is_plain]
            self.conditions.append(Condition(rows[~is_inequality], True, per_y=np.inf))
            self.conditions.append(Condition(rows[is_inequality], per_y=np.inf))
        rest = whole.keeping(~self._is_plain)
        self.conic = None if rest.is_empty and len(rest.q) == self.size else rest

    def penalty(self, coef: Array, others: Array) -> float:
        """The sum of the penalties, given the values of the cone program's other variables."""
        value = float(np.square(self.squares @ np.r_[coef, 1]).sum())
        if self._compiled is None or not self._others:
            return value
        if not self.has_own_penalty:
            sizes = [np.abs(item.stated.rows(*item.curves) @ np.r_[coef, 1]).sum() for item in self._others]
            return value + float(np.dot([item.stated.strength for item in self._others], sizes))
        return value + float(
            self._compiled.recover(np.r_[coef, others], np.zeros(len(self._is_plain))).opt_val
        )

    def penalty_at(self, coef: Array) -> float | None:
        """The sum of the penalties; None if it depends on variables of the user's."""
        value = float(np.square(self.squares @ np.r_[coef, 1]).sum())
        if not self._others:
            return value
        import cvxpy as cp

        with CVXPY_LOCK:
            objective = self._objective(cp.Constant(coef))
            return None if objective.variables() else value + float(objective.value)

    def violation(self, coef: Array, others: Array) -> float:
        """How far the user's functions are broken, in the units of the coefficients."""
        assert self._compiled is not None
        conic = self._compiled.conic.rebased(np.eye(self.size), coef)
        return conic.violation(np.r_[coef, others / conic.units])

    def with_squares(self, rows: Array) -> Statement:
        other = copy.copy(self)
        other.squares = np.vstack([self.squares, rows])
        return other

    def report(
        self, coef: Array, others: Array, multipliers: list[Array], conic_duals: Array
    ) -> tuple[list[Any], dict[int, Array]]:
        """One dual per constraint, and the values of the user's variables by id."""
        duals = {at: self.constraints[at].stated.dual(multipliers[own]) for at, own in self._owned.items()}
        values = {}
        if self._compiled is not None:
            rows = np.zeros(len(self._is_plain))
            rows[~self._is_plain] = conic_duals
            rows[self._is_plain] = np.concatenate([[], *multipliers[self._builtin :]])
            found = self._compiled.recover(np.r_[coef, others], rows)
            values = {key: np.array(value) for key, value in found.primal_vars.items()}
            for at, returned in self._returned.items():
                duals[at] = _dual(returned, found.dual_vars)
        return [duals[at] for at in range(len(self.constraints))], values


def flattened(returned: dict[int, Any]) -> list[Any]:
    return [each for given in returned.values() for each in (given if isinstance(given, list) else [given])]


def _dual(returned: Any, found: dict[int, Any]) -> Any:
    if isinstance(returned, list):
        return [_dual(each, found) for each in returned]
    value = np.array(found.get(returned.id, np.nan), float)
    value = value.reshape(returned.shape, order="F") if value.size == returned.size else value
    return float(value) if value.ndim == 0 else value


def _call(item: Item, variable: Any) -> Any:
    with users_code(str(item)):
        return item.stated(*(Curve(curve, variable) for curve in item.curves))


def _penalty(item: Item, returned: Any) -> Any:
    import cvxpy as cp

    if not isinstance(returned, cp.Expression) or returned.size != 1:
        raise SpecError(
            f"{item} must return one cvxpy scalar, such as cp.norm1(f.coef), not {brief(returned)}."
        )
    if not returned.is_convex():
        raise SpecError(f"{item} is not convex by cvxpy's rules (DCP).")
    return cp.sum(returned)


def _constraints(item: Item, returned: Any) -> Any:
    import cvxpy as cp

    returned = list(returned) if isinstance(returned, list | tuple) else returned
    for each in returned if isinstance(returned, list) else [returned]:
        if not isinstance(each, cp.Constraint):
            raise SpecError(f"{item} must return cvxpy constraints, such as f(0) >= 1, not {brief(each)}.")
        if not each.is_dcp() or any(
            v.attributes["boolean"] or v.attributes["integer"] for v in each.variables()
        ):
            raise SpecError(f"{item} is not convex by cvxpy's rules (DCP).")
    return returned
