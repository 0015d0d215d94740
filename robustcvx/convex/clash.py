"""When a solve fails: find out whether the constraints clash, and name a smallest set that does."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np
import scipy.sparse as sp

from robustcvx.arrays import Array
from robustcvx.convex.side import Side
from robustcvx.convex.statement import Item, Statement
from robustcvx.convex.steps import cone_step
from robustcvx.errors import InfeasibleError
from robustcvx.running import tick


def raise_if_clashing(statement: Statement, centre: Array, scale: float) -> None:
    """Raise `InfeasibleError` only on a certificate. ``centre`` is a curve about ``scale`` from the data."""

    def clashes(items: Sequence[Item]) -> bool:
        tick()
        return _is_infeasible(Statement(items, (), statement.size, statement.limits), centre, scale)

    items = list(statement.constraints)
    if not items or not clashes(items):
        return
    names = [str(item) for item in _smallest(items, clashes)]
    within = " within the bounds" * (
        statement.limits is not None and bool(np.isfinite(statement.limits).any())
    )
    if len(names) == 1:
        raise InfeasibleError(f"{names[0]} cannot hold for this model{within}.")
    raise InfeasibleError(f"{', '.join(names[:-1])} and {names[-1]} cannot all hold{within}.")


def _smallest(items: list[Item], clashes: Callable[[Sequence[Item]], bool]) -> Sequence[Item]:
    needed = items
    for item in items:
        rest = [other for other in needed if other is not item]
        if rest and clashes(rest):
            needed = rest
    for size in range(1, len(needed)):  # none of these can go, but another set may be smaller still
        if math.comb(len(items), size) > 200:
            break
        if smaller := next(filter(clashes, itertools.combinations(items, size)), None):
            return smaller
    return needed


def _is_infeasible(statement: Statement, centre: Array, scale: float) -> bool:
    """The test is on the model's own coefficients, so that it does not depend on where the data lie."""
    rows = np.vstack(
        [np.ones((1, statement.size + 1)) * 0, *(condition.rows for condition in statement.conditions)]
    )
    lengths = np.abs(rows[:, :-1] / np.maximum(np.abs(rows[:, :-1]).max(axis=1, keepdims=True), 1e-300)).max(
        axis=0
    )
    basis = np.diag(1 / np.where(lengths > 1e-13, lengths, 1.0))
    z = np.linalg.solve(basis, centre)
    side = Side(statement, basis, z, 1.0)
    planes, conic = side.planes, side.conic
    for _ in range(40):
        planes.working[:] = True
        v = np.concatenate([z, side.others])
        slack, zero = conic.b - conic.A @ v, conic.cones.zero
        unit = max(planes.shortfall(z).max(initial=0), np.abs(slack[~conic.is_inequality]).max(initial=0))
        unit = max(unit, -slack[conic.is_inequality].min(initial=0), 1e-3 * scale)
        equal = np.flatnonzero(planes.is_equality)
        unequal = np.flatnonzero(~planes.is_equality & (planes.slack(z) < 1e7 * unit))
        A, b, cones = side.assemble(z, equal, unequal, ~conic.is_inequality | (slack < 1e7 * unit))
        room = np.arange(len(b)) - len(equal) - zero
        b = b / unit + 1e-8 * ((room >= 0) & (room < cones.nonneg))
        found = cone_step(sp.csc_array((len(v), len(v))), np.zeros(len(v)), A, b, cones)
        if "PrimalInfeasible" in str(found.status):
            return True
        if "Solved" not in str(found.status) or not planes.cut(z + unit * np.array(found.x)[: len(z)], unit):
            return False
    return False
