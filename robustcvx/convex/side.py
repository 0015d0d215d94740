"""One solve's constraints and penalties, in working coefficients: the pilot's steps and cvxpy's terms."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.linalg import lapack

from robustcvx.arrays import Array, r_factor
from robustcvx.convex.conic import Cones, no_cones
from robustcvx.convex.planes import Planes
from robustcvx.convex.statement import Statement
from robustcvx.convex.steps import cholesky, cone_step, free_step, least_distance, upper_triangle

_IDLE = 1e4  #: an inequality with this much slack, in units of the step, is left out until it is broken


class Side:
    """It remembers which conditions have mattered, and the cone program's other variables, between steps."""

    def __init__(self, statement: Statement, basis: Array, typical: Array, y_per_residual: float) -> None:
        self.statement, self.size, self.y_per_residual = statement, len(basis), y_per_residual
        self.planes = Planes(statement.conditions, basis, y_per_residual)
        self.squares = np.c_[statement.squares[:, :-1] @ basis, statement.squares[:, -1]]
        self.stiffness = 2 * self.squares[:, :-1].T @ self.squares[:, :-1]
        self.has_cones = statement.conic is not None
        self.conic = (
            no_cones(self.size) if statement.conic is None else statement.conic.rebased(basis, typical)
        )
        self.others = np.zeros(len(self.conic.q) - self.size)
        #: The typical residual, to which the tolerance of shapes is tied. The pilot sets it.
        self.scale = 1.0
        #: Multipliers of the planes and of the cone program's rows, from the latest solve.
        self.multipliers, self.conic_duals = np.zeros(len(self.planes.rows)), np.zeros(len(self.conic.b))
        self._assembled: tuple[bytes, Any, Cones] | None = None
        self._conic_P = sp.csc_array(sp.triu(self.conic.P)) if self.conic.P.nnz else None

    @property
    def is_smooth(self) -> bool:
        """Whether there are only quadratic penalties."""
        return not self.has_cones and not len(self.planes.rows)

    def penalty_pull(self, z: Array) -> Array:
        return -2 * (z @ self.squares[:, :-1].T + self.squares[:, -1]) @ self.squares[:, :-1]

    def stepper(self, hessian: Array, z: Array, unit: float) -> Callable[..., Array]:
        """g ↦ the δ that minimises δᵀHδ/2 − g·δ + penalties(z + δ) under the constraints."""
        hessian, pull = hessian + self.stiffness, self.penalty_pull(z)
        if self.is_smooth:
            solve = free_step(hessian)
            return lambda g, rough=False: solve(g + pull)
        factor = cholesky(hessian)
        if self.planes.working.sum() > 100:  # each solve takes time in proportion
            self._drop_idle(z)

        def step(g: Array, rough: bool = False) -> Array:
            if factor is None or not np.isfinite(g).all():
                return np.full(self.size, np.nan)
            planes, cuts_left = self.planes, 0 if rough else 6
            while True:
                delta = None if self.has_cones else self._polyhedral(factor, g + pull, z)
                delta = self._conic(hessian, g + pull, z, unit) if delta is None else delta
                if not np.isfinite(delta).all():
                    return delta
                missed = planes.violated(z + delta, self.scale) & ~planes.working
                planes.working |= missed
                if not missed.any():
                    cuts_left -= 1
                    if cuts_left < 0 or not planes.cut(z + delta, self.scale, 0.01 * np.abs(delta).max()):
                        return delta

        return step

    def _drop_idle(self, z: Array) -> None:
        """Work with the planes that held the last step, and as many of the nearest others."""
        planes = self.planes
        holds = planes.is_equality | (self._held() > 0)
        idle = np.flatnonzero(planes.working & ~holds)
        planes.working[idle[np.argsort(planes.slack(z)[idle])[holds.sum() + 20 :]]] = False

    def _polyhedral(self, factor: Array, pull: Array, z: Array) -> Array | None:
        """With H = LLᵀ, the step is the free one plus L⁻ᵀu, for the shortest u that meets the planes."""
        planes, delta = self.planes, lapack.dpotrs(factor, pull, 1)[0]
        self.multipliers = np.zeros(len(planes.rows))
        at = np.flatnonzero(planes.working)
        if not len(at):
            return np.asarray(delta)
        normals, slack, is_equality = planes.rows[at, :-1], planes.slack(z)[at], planes.is_equality[at]
        rows = lapack.dtrtrs(factor, normals.T, 1)[0].T
        for is_repeat in (False, True):  # the second time mends the rounding of a long free step
            needs = -slack - normals @ delta
            if is_repeat and np.where(is_equality, np.abs(needs), needs).max() < 1e-10 * self.scale:
                break
            found = least_distance(rows, needs - 1e-12 * self.scale * ~is_equality, is_equality)
            if found is None:
                return np.asarray(delta) if is_repeat else None
            delta = delta + lapack.dtrtrs(factor, found[0], 1, 1)[0]
            self.multipliers[at] += found[1]
        return np.asarray(delta)

    def _conic(self, hessian: Array, pull: Array, z: Array, unit: float) -> Array:
        conic, planes = self.conic, self.planes
        v = np.concatenate([z, self.others])
        slack, shortfall = self._slack(z), planes.shortfall(z)
        broken = np.r_[
            -slack[conic.is_inequality], np.abs(slack[: conic.cones.zero]), shortfall[planes.working]
        ]
        q = conic.P @ v + conic.q
        q[: self.size] -= pull
        free = np.abs(q).max() / hessian.diagonal().max()
        unit = max(unit, broken.max(initial=0), 1e-3 * self.cone_size(z), min(1e-2 * free, 1e6 * unit))
        equal, zero = np.flatnonzero(planes.is_equality), conic.cones.zero
        unequal = np.flatnonzero(planes.working & ~planes.is_equality)
        kept, failures = ~conic.is_inequality | (slack < _IDLE * unit), 0
        while True:
            cost = (
                max(np.abs(q).max() * unit, hessian.diagonal().min() * unit * unit) * (1e-2, 1, 1)[failures]
            )
            P = upper_triangle(hessian * (unit * unit / cost), len(v))
            P = P if self._conic_P is None else P + self._conic_P * (unit * unit / cost)
            A, b, cones = self.assemble(z, equal, unequal, kept)
            found = cone_step(P, q * (unit / cost), A, b / unit, cones)
            step = unit * np.array(found.x)
            if str(found.status) in ("Solved", "AlmostSolved"):
                if not (missed := ~kept & (slack < conic.A @ step)).any():
                    break
                kept = kept | missed
            elif (failures := failures + 1) > 2:
                return np.full(self.size, np.nan)
            else:
                unit *= 1 if failures == 1 else 1e3
                kept = kept | (slack < 1e4 * _IDLE * unit)
        duals = np.array(found.z) * (cost / unit)
        self.multipliers = np.zeros(len(planes.rows))
        self.multipliers[equal] = duals[: len(equal)]
        self.multipliers[unequal] = duals[len(equal) + zero :][: len(unequal)]
        self.others = self.others + step[self.size :]
        return step[: self.size]

    def _held(self) -> Array:
        """The multipliers, with zeros for the planes that were cut since."""
        return np.pad(self.multipliers, (0, len(self.planes.rows) - len(self.multipliers)))

    def _slack(self, z: Array) -> Array:
        """That of the cone program's rows."""
        return np.asarray(self.conic.b - self.conic.A @ np.concatenate([z, self.others]))

    def cone_size(self, z: Array) -> float:
        """How large the curved cones are at z. Steps far smaller than that are lost on a solver."""
        cones = self.conic.cones
        return float(np.abs(self._slack(z)[cones.zero + cones.nonneg :]).max(initial=0))

    def assemble(self, z: Array, equal: Array, unequal: Array, kept: Array) -> tuple[Any, Array, Cones]:
        """Some planes and ``kept`` rows of the cone program, in steps from z. A is reused while they stay."""
        key = unequal.tobytes() + kept.tobytes()
        if self._assembled is None or self._assembled[0] != key:
            conic = self.conic.keeping(kept)
            zero, A = conic.cones.zero, conic.A
            if len(equal) or len(unequal):
                rows = sp.csr_array(-self.planes.rows[np.r_[equal, unequal], :-1])
                rows.resize((rows.shape[0], len(conic.q)))
                A = sp.vstack([rows[: len(equal)], A[:zero], rows[len(equal) :], A[zero:]])
            cones = conic.cones._replace(zero=zero + len(equal), nonneg=conic.cones.nonneg + len(unequal))
            self._assembled = key, sp.csc_array(A), cones
        room, zero = self.planes.slack(z), self.conic.cones.zero
        slack = self._slack(z)[kept]
        b = np.concatenate([room[equal], slack[:zero], room[unequal], slack[zero:]])
        return self._assembled[1], b, self._assembled[2]

    def narrow(self, z: Array, unit: float) -> None:
        """Work only with the planes that hold z, or nearly: near-twins trouble first-order solvers."""
        planes = self.planes
        held = self._held()
        is_first = np.arange(len(held)) < sum(len(condition.rows) for condition in planes.conditions)
        is_close = is_first & (planes.slack(z) < 1e-3 * unit)
        planes.working = planes.is_equality | is_close | (held > 1e-6 * held.max(initial=0))

    def to_cvxpy(
        self, step: Any, z: Array, unit: float, cost: float, everything: bool
    ) -> tuple[Any, list[Any], Callable[[Any], bool]]:
        """The penalties over ``cost`` and the constraints at z + unit · step, and a reader of the solution.

        ``step`` also holds the other variables. The reader says whether the idle rows left out still hold.
        """
        import cvxpy as cp

        planes, v = self.planes, np.concatenate([z, self.others])
        own = step[: self.size] if len(self.others) else step
        objective: Any = 0.0
        constraints: list[Any] = []
        slack = self._slack(z)
        kept = ~self.conic.is_inequality | (slack < _IDLE * unit * (1e6 if everything else 1))
        if self.has_cones:
            objective, constraints, read_cones = self.conic.keeping(kept).to_cvxpy(step, v, unit, cost)
        if len(self.squares):
            factor = r_factor(self.squares[:, :-1]) * (unit / np.sqrt(cost))
            objective = objective + cp.sum_squares(factor @ own) - (unit / cost * self.penalty_pull(z)) @ own
        equal, unequal = planes.is_equality, planes.working & ~planes.is_equality
        room, groups = planes.slack(z) / unit, []
        if equal.any():
            groups.append((equal, compact(-planes.rows[equal, :-1]) @ own == room[equal]))
        if unequal.any():
            groups.append((unequal, compact(-planes.rows[unequal, :-1]) @ own <= room[unequal]))

        def read(solution: Any) -> bool:
            moved = unit * np.ravel(solution.primal_vars[step.id])
            if (slack < self.conic.A @ moved)[~kept].any():
                return False
            self.others = v[self.size :] + moved[self.size :]
            self.multipliers, self.conic_duals = np.zeros(len(equal)), np.zeros(len(kept))
            for rows, constraint in groups:
                self.multipliers[rows] = np.ravel(solution.dual_vars.get(constraint.id, np.nan)) * cost / unit
            if self.has_cones:
                self.conic_duals[kept] = read_cones(solution.dual_vars)
            return True

        return objective, constraints + [constraint for _, constraint in groups], read

    def penalty(self, coef: Array) -> float:
        return self.statement.penalty(coef, self.others * self.conic.units)

    def report(self, coef: Array) -> tuple[list[Any], dict[int, Array]]:
        """The duals in the user's units, and the values of the user's variables."""
        planes = self.planes
        multipliers = self._held() / planes.lengths
        conic_duals = self.conic.mixing.T @ self.conic_duals
        return self.statement.report(
            coef, self.others * self.conic.units, planes.by_condition(multipliers), conic_duals
        )


def compact(matrix: Array) -> Any:
    """The matrix in sparse form if it is mostly zeros."""
    return sp.csc_array(matrix) if 3 * np.count_nonzero(matrix) < matrix.size else matrix


def stepper(side: Side | None, hessian: Array, z: Array, unit: Any) -> Callable[..., Array]:
    """`Side.stepper`, or a plain Newton step where there is no side."""
    if side is not None:
        return side.stepper(hessian, z, float(np.max(unit)))
    solve = free_step(hessian)
    return lambda g, rough=False: solve(g)
