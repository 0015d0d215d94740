"""The linear conditions of one solve, in working coefficients, with the cutting planes found so far."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from robustcvx.arrays import EPS, Array
from robustcvx.convex.steps import least_distance
from robustcvx.terms.conditions import Condition

_SHAPE_TOLERANCE = 1e-7  #: times scale / widthᵏ: a tenth of what the manual promises


class Planes:
    """Rows (a, b) with ‖a‖ = 1, for a·z + b ≥ 0 or = 0. Only the `working` ones go to a solver."""

    def __init__(self, conditions: Sequence[Condition], basis: Array, y_per_residual: float) -> None:
        def rebased(rows: Array) -> Array:
            return np.concatenate([rows[..., :-1] @ basis, rows[..., -1:]], axis=-1)

        self.conditions = [
            replace(c, rows=rebased(c.rows), series=None if c.series is None else rebased(c.series))
            for c in conditions
        ]
        self._allowance = _SHAPE_TOLERANCE * y_per_residual * np.array([c.per_y for c in conditions])
        self._equalities = np.array([c.is_equality for c in conditions], bool)
        self.rows, self.lengths = np.empty((0, len(basis) + 1)), np.empty(0)
        self.owner, self.working = np.empty(0, int), np.empty(0, bool)
        for at, condition in enumerate(self.conditions):
            self._add(at, condition.rows, condition.is_equality)
        self._cuts: list[list[tuple[Array, Array]]] = [[] for _ in conditions]
        self.has_series = any(c.series is not None for c in conditions)

    def _add(self, owner: int, rows: Array, working: bool) -> None:
        lengths = np.linalg.norm(rows[:, :-1], axis=1)
        lengths = np.where(lengths > 0, lengths, 1.0)
        self.rows = np.concatenate([self.rows, rows / lengths[:, None]])
        self.lengths = np.concatenate([self.lengths, lengths])
        self.owner = np.concatenate([self.owner, np.full(len(rows), owner)])
        self.working = np.concatenate([self.working, np.full(len(rows), working)])

    @property
    def is_equality(self) -> Array:
        return self._equalities[self.owner]

    def slack(self, z: Array) -> Array:
        return self.rows[:, :-1] @ z + self.rows[:, -1]

    def shortfall(self, z: Array) -> Array:
        slack = self.slack(z)
        return np.where(self.is_equality, np.abs(slack), np.maximum(-slack, 0))

    def violated(self, z: Array, scale: float) -> Array:
        allowed = scale * np.minimum(self._allowance[self.owner] / self.lengths, 1e-9)
        return self.shortfall(z) > allowed + 16 * EPS * (np.abs(self.rows) @ np.append(np.abs(z), 1))

    def cut(self, z: Array, scale: float, looseness: float = 0.0) -> bool:
        """Add planes where z breaks a shape between those so far, and say if there were any.

        ``looseness`` is a distance in z that the caller does not yet care about.
        """
        before, point = len(self.rows), np.append(z, 1)
        for at, condition in enumerate(self.conditions):
            if condition.series is not None:
                noise = 16 * EPS * (np.abs(condition.rows) @ np.abs(point)).max()
                loose = looseness * self.lengths[self.owner == at].min()
                where = condition.shortfalls(point, max(scale * self._allowance[at] + noise, loose))
                if len(where[0]):
                    self._add(at, condition.rows_at(*where), True)
                    self._cuts[at].append(where)
        return len(self.rows) > before

    def nearest(self, z: Array, scale: float) -> Array | None:
        """The point closest to z that meets every condition; None if none was found."""
        for _ in range(60):
            self.cut(z, scale)
            violated = self.violated(z, scale)
            if not violated.any():
                return z
            slack = self.slack(z)
            near = violated | self.is_equality | (slack < 1e3 * np.abs(slack[violated]).max())
            found = least_distance(self.rows[near, :-1], -slack[near], self.is_equality[near])
            if found is None:
                return None
            z = z + found[0]
        return None

    def landed(self, z: Array, multipliers: Array, unit: float, reach: float) -> Array:
        """z, moved by no more than ``reach`` units onto the planes that hold it."""
        slack = self.slack(z)
        is_fixed = np.array([c.series is None for c in self.conditions], bool)[self.owner]
        holds = is_fixed & (np.abs(slack) < reach * unit) & (self.is_equality | (multipliers * unit > slack))
        if not holds.any():
            return z
        move = np.linalg.lstsq(self.rows[holds, :-1], -slack[holds], rcond=1e-6)[0]
        return z + move if np.abs(move).max() < reach * unit else z

    def in_coefficients(self, conditions: Sequence[Condition]) -> list[Array]:
        """The rows of the given first conditions, on the model's coefficients, with the cuts made so far."""
        return [
            np.vstack([condition.rows, *(condition.rows_at(*where) for where in cuts)])
            for condition, cuts in zip(conditions, self._cuts, strict=False)
        ]

    def by_condition(self, values: Array) -> list[Array]:
        return [values[self.owner == at] for at in range(len(self.conditions))]
