"""The user's cvxpy constraints and penalties, compiled once to a cone program that we can rescale.

    minimise vᵀPv/2 + q·v   subject to   b − A v in a product of cones

v holds the coefficients, then variables of the user's or of cvxpy's. Solvers' tolerances are absolute, so
`Conic.rebased` gives every row and variable the units of a residual. The pilot hands the result to Clarabel,
and `Conic.to_cvxpy` states it again for the solver in force.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any, NamedTuple

import clarabel
import numpy as np
import scipy.sparse as sp

from robustcvx.arrays import Array
from robustcvx.errors import SpecError
from robustcvx.models.matrix import slices


class Cones(NamedTuple):
    """The cones, in the order of the rows."""

    zero: int = 0
    nonneg: int = 0
    soc: Sequence[int] = ()
    psd: Sequence[int] = ()
    exp: int = 0
    power: Sequence[float] = ()

    @property
    def curved_sizes(self) -> list[int]:
        return [*self.soc, *(k * (k + 1) // 2 for k in self.psd), *[3] * (self.exp + len(self.power))]

    def to_clarabel(self) -> list[Any]:
        return [
            clarabel.ZeroConeT(self.zero),
            clarabel.NonnegativeConeT(self.nonneg),
            *map(clarabel.SecondOrderConeT, self.soc),
            *map(clarabel.PSDTriangleConeT, self.psd),
            *[clarabel.ExponentialConeT()] * self.exp,
            *map(clarabel.PowerConeT, self.power),
        ]


@dataclass(frozen=True)
class Conic:
    P: Any
    q: Array
    A: Any
    b: Array
    cones: Cones
    size: int  #: how many of the variables are coefficients
    #: What `rebased` did: it multiplied rows by ``mixing``, and divided the other variables by ``units``.
    mixing: Any = None
    units: Any = 1.0

    @property
    def is_empty(self) -> bool:
        return not (len(self.b) or self.P.nnz or self.q.any())

    @functools.cached_property
    def is_inequality(self) -> Array:
        rows = np.arange(len(self.b))
        return (rows >= self.cones.zero) & (rows < self.cones.zero + self.cones.nonneg)

    def value(self, v: Array) -> float:
        return float(0.5 * v @ (self.P @ v) + self.q @ v)

    def violation(self, v: Array) -> float:
        """How far v is outside the linear and second-order cones."""
        slack, cones = self.b - self.A @ v, self.cones
        _, _, *curved = slices([cones.zero, cones.nonneg, *cones.soc])
        outside = [np.linalg.norm(slack[rows][1:]) - slack[rows][0] for rows in curved]
        return float(np.max(np.r_[0, np.abs(slack[: cones.zero]), -slack[self.is_inequality], outside]))

    def plain_rows(self) -> Array:
        """The mask of linear rows on the coefficients alone."""
        is_linear = np.arange(len(self.b)) < self.cones.zero + self.cones.nonneg
        return is_linear & (abs(self.A) @ (np.arange(len(self.q)) >= self.size) == 0)

    def keeping(self, kept: Array) -> Conic:
        """Without the linear rows that ``kept`` leaves out."""
        if kept.all():
            return self
        zero, nonneg = int(kept[: self.cones.zero].sum()), int(kept[self.is_inequality].sum())
        return replace(
            self, A=self.A[kept], b=self.b[kept], cones=self.cones._replace(zero=zero, nonneg=nonneg)
        )

    def rebased(self, basis: Array, typical: Array) -> Conic:
        """In working coefficients z, where c = basis · z, and ``typical`` is a z of about the right size."""
        others = len(self.q) - self.size
        corner, rest = sp.coo_array(basis), np.arange(self.size, len(self.q))
        where = np.append(corner.row, rest), np.append(corner.col, rest)
        change = sp.csr_array((np.append(corner.data, np.ones(others)), where), self.P.shape)
        mixing = self._boosts(np.r_[basis @ typical, np.zeros(others)])
        A = mixing @ self.A @ change
        sizes, units = _propagate(A.tocoo(), self.cones, self.size)
        change.data *= units[change.indices]
        mixing.data /= np.repeat(sizes, np.diff(mixing.indptr))
        A.data *= units[A.indices] / np.repeat(sizes, np.diff(A.indptr))
        P = sp.csr_array(change.T @ self.P @ change) if self.P.nnz else self.P
        return Conic(
            P, self.q @ change, A, mixing @ self.b, self.cones, self.size, mixing, units[self.size :]
        )

    def _boosts(self, typical: Array) -> Any:
        """cvxpy writes ‖x‖² ≤ t as ‖(1 − t, 2x)‖ ≤ 1 + t, which is accurate only for x near 1.

        A hyperbolic rotation of the first two rows keeps the cone, and puts ‖x‖ in place of that 1.
        """
        identity = sp.eye_array(len(self.b), format="csr")
        sizes = np.array(self.cones.soc, int)
        firsts = (self.cones.zero + self.cones.nonneg + np.cumsum(sizes) - sizes)[sizes > 2]
        if not len(firsts):
            return identity
        sizes, slack = sizes[sizes > 2], self.b - self.A @ typical
        rest = np.add.reduceat(np.r_[slack, 0] ** 2, np.c_[firsts + 2, firsts + sizes].ravel())[::2]
        varies = abs(self.A[firsts]).sum(axis=1) > 0
        is_square = varies & (abs(self.A[firsts] + self.A[firsts + 1]).sum(axis=1) == 0)
        ratio = np.sqrt(rest) / (self.b[firsts] + self.b[firsts + 1])
        is_square &= np.isfinite(ratio) & (ratio > 0)
        at, angle = firsts[is_square], np.log(ratio[is_square])
        entries = np.r_[np.cosh(angle) - 1, np.cosh(angle) - 1, np.sinh(angle), np.sinh(angle)]
        where = np.r_[at, at + 1, at, at + 1], np.r_[at, at + 1, at + 1, at]
        return identity + sp.csr_array((entries, where), shape=identity.shape)

    def to_cvxpy(
        self, step: Any, centre: Array, unit: float, cost: float
    ) -> tuple[Any, list[Any], Callable[..., Array]]:
        """At v = centre + unit · step: the objective over ``cost``, the constraints, and a duals' reader."""
        import cvxpy as cp

        objective = (unit / cost * (self.P @ centre + self.q)) @ step
        if self.P.nnz:
            objective = objective + cp.quad_form(step, 0.5 * unit * unit / cost * self.P, assume_PSD=True)
        b, cones = (self.b - self.A @ centre) / unit, self.cones
        groups: list[tuple[Any, Array, Callable[[Array], Array]]] = []

        def slack(rows: Array) -> Any:
            return b[rows] - self.A[rows] @ step

        def add(constraint: Any, rows: Array, read: Callable[[Array], Array] = np.ravel) -> None:
            groups.append((constraint, rows, read))

        zero, nonneg, *curved = (np.r_[at] for at in slices([cones.zero, cones.nonneg, *cones.curved_sizes]))
        if len(zero):
            add(self.A[zero] @ step == b[zero], zero)
        if len(nonneg):
            add(self.A[nonneg] @ step <= b[nonneg], nonneg)
        for size in set(cones.soc):
            rows = np.array([each for each in curved[: len(cones.soc)] if len(each) == size])
            tails = cp.reshape(slack(rows[:, 1:].ravel()), (size - 1, len(rows)), order="F")
            add(cp.SOC(slack(rows[:, 0]), tails), rows.ravel())
        curved = curved[len(cones.soc) :]
        for order, rows in zip(cones.psd, curved, strict=False):
            unpack = _triangle(order)
            add(cp.reshape(unpack @ slack(rows), (order, order), order="F") >> 0, rows, _packer(unpack))
        triples = np.array(curved[len(cones.psd) :], int).reshape(-1, 3)
        if cones.exp:
            add(cp.ExpCone(*map(slack, triples[: cones.exp].T)), triples[: cones.exp].ravel())
        if cones.power:
            rows = triples[cones.exp :]
            add(cp.PowCone3D(*map(slack, rows.T), np.array(cones.power)), rows.ravel())

        def duals(found: dict[int, Any]) -> Array:
            values = np.zeros(len(b))
            for constraint, rows, read in groups:
                values[rows] = read(found.get(constraint.id, np.nan))
            return values * cost / unit

        return objective, [constraint for constraint, _, _ in groups], duals


@functools.lru_cache(maxsize=32)
def no_cones(size: int) -> Conic:
    nothing = sp.csr_array((size, size)), np.zeros(size), sp.csr_array((0, size))
    return Conic(*nothing, np.empty(0), Cones(), size, sp.csr_array((0, 0)))


def _triangle(order: int) -> Array:
    """Maps Clarabel's scaled upper triangle to all entries of a symmetric matrix."""
    column, row = np.tril_indices(order)
    unpack = np.zeros((order, order, len(row)))
    entry = np.arange(len(row))
    unpack[row, column, entry] = unpack[column, row, entry] = np.where(row == column, 1, np.sqrt(0.5))
    return unpack.reshape(order * order, -1)


def _packer(unpack: Array) -> Callable[[Array], Array]:
    return lambda matrix: np.ravel(matrix) @ unpack


def _propagate(A: Any, cones: Cones, size: int) -> tuple[Array, Array]:
    """Sizes of rows and units of variables that bring entries near 1, spreading out from the coefficients."""
    linear = cones.zero + cones.nonneg
    group_of = np.r_[
        np.arange(linear), linear + np.repeat(np.arange(len(cones.curved_sizes)), cones.curved_sizes)
    ]
    group_of = group_of.astype(int)
    used = A.data != 0
    group, column, entry = group_of[A.row[used]], A.col[used], np.abs(A.data[used])
    units, sizes = np.r_[np.ones(size), np.zeros(A.shape[1] - size)], np.zeros(len(group_of))
    while True:
        reached = np.zeros(len(sizes))
        np.maximum.at(reached, group, entry * units[column])
        sizes = np.where(sizes > 0, sizes, reached)
        new = (units[column] == 0) & (sizes[group] > 0)
        if not new.any():
            break
        counts = np.bincount(column[new], minlength=len(units))
        logs = np.bincount(column[new], np.log(sizes[group[new]] / entry[new]), len(units))
        units = np.where(counts > 0, np.exp(logs / np.maximum(counts, 1)), units)
    units = np.where(units > 0, units, 1.0)
    sizes = np.zeros(len(sizes))
    np.maximum.at(sizes, group, entry * units[column])
    return np.where(sizes > 0, sizes, 1.0)[group_of], units


class Compiled:
    """A cvxpy objective and constraints on ``variable`` as a `Conic`, and the way back to their values."""

    def __init__(self, objective: Any, constraints: list[Any], variable: Any) -> None:
        import cvxpy as cp

        self.problem = cp.Problem(cp.Minimize(objective + np.zeros(variable.size) @ variable), constraints)
        if self.problem.is_mixed_integer():
            raise SpecError("A constraint or penalty has integer variables, which are not convex.")
        try:
            data, self._chain, self._inverse = self.problem.get_problem_data(
                cp.CLARABEL, ignore_dpp=True, solver_opts={}
            )
        except Exception as error:
            raise SpecError(f"cvxpy cannot compile the constraints and penalties: {error}") from error
        dims, count = data["dims"], len(data["c"])
        if getattr(dims, "pnd", None):
            raise SpecError("N-dimensional power cones are not supported. Use their approximate forms.")
        first = data["param_prob"].var_id_to_col[variable.id]
        self._order = np.r_[first : first + variable.size, :first, first + variable.size : count]
        P, A = sp.csr_array(data.get("P", (count, count))), sp.csr_array(data["A"])
        if first:
            P, A = P[self._order][:, self._order], A[:, self._order]
        cones = Cones(dims.zero, dims.nonneg, dims.soc, dims.psd, dims.exp, dims.p3d)
        b = np.where(data["b"] == np.inf, 1e300, data["b"])
        self.conic = Conic(P, data["c"][self._order], A, b, cones, variable.size)
        if not all(np.isfinite(part).all() for part in (P.data, self.conic.q, A.data, b)):
            raise SpecError(
                "A function in constraints or penalties holds NaN, infinity or an unset Parameter."
            )

    def recover(self, v: Array, duals: Array) -> Any:
        """cvxpy's `Solution` of the user's problem: its value, and its variables and duals by id."""
        x = np.empty(len(v))
        x[self._order] = v
        found = SimpleNamespace(
            status="Solved", x=x, z=duals, obj_val=self.conic.value(v), solve_time=0, iterations=0
        )
        return self._chain.invert(found, self._inverse)
