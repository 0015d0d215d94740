"""Small quadratic programs in the p coefficients: the steps of the pilots."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import clarabel
import numpy as np
import scipy.sparse as sp
from scipy.linalg import lapack

from robustcvx.arrays import Array
from robustcvx.convex.conic import Cones
from robustcvx.running import time_left


def free_step(hessian: Array) -> Callable[[Array], Array]:
    """g ↦ H⁻¹g, for one H or a stack. The result is NaN if a single H is not positive definite."""
    if hessian.ndim == 2:
        factor = cholesky(hessian)
        if factor is None:
            return lambda pull: np.full_like(pull, np.nan)
        return lambda pull: lapack.dpotrs(factor, pull.T, 1)[0].T
    size = hessian.shape[-1]
    ridge = 1e-15 * np.abs(np.trace(hessian, axis1=-2, axis2=-1))[..., None, None] + 1e-300
    hessian = hessian + ridge * np.eye(size)

    def solve(pull: Array) -> Array:
        try:
            return np.linalg.solve(hessian, pull[..., None])[..., 0]
        except np.linalg.LinAlgError:
            return np.array([free_step(one)(row) for one, row in zip(hessian, pull, strict=True)])

    return solve


def cholesky(hessian: Array) -> Array | None:
    """The lower factor, with a ridge of the size of rounding if one is needed; None if that is too little."""
    factor, failed = lapack.dpotrf(hessian, 1)
    for ridge in (1e-15, 1e-13):
        if failed:
            factor, failed = lapack.dpotrf(hessian + ridge * abs(hessian.trace()) * np.eye(len(hessian)), 1)
    return None if failed else factor


def least_distance(rows: Array, needs: Array, is_equality: Array) -> tuple[Array, Array] | None:
    """The shortest u with rows · u ≥ needs (or =), and the multipliers; None if there seems to be none.

    This is Lawson and Hanson's reduction to nonnegative least squares.
    """
    from scipy.optimize import nnls

    count, lengths = len(needs), np.linalg.norm(rows, axis=1)
    lengths = np.where(lengths > 0, lengths, 1.0)
    columns = np.concatenate([rows, needs[:, None]], axis=1) / lengths[:, None]
    columns = np.concatenate([columns, -columns[is_equality]]).T
    reach, target = columns[-1].max(initial=0.0), np.eye(1, len(columns), len(columns) - 1)[0]
    if reach <= 0:
        return np.zeros(rows.shape[1]), np.zeros(count)
    for _ in range(3):
        scaled = np.vstack([columns[:-1], np.maximum(columns[-1] / reach, -1e8)])
        try:
            shares, miss = nnls(scaled, target, maxiter=50 * len(target) + 10 * count)
        except (RuntimeError, ValueError):
            return None
        if miss > 1e-2:
            multipliers = shares * (reach / miss**2)
            signed = multipliers[:count].copy()
            signed[is_equality] -= multipliers[count:]
            return columns[:-1] @ multipliers, signed / lengths
        reach /= max(miss, 1e-5)
    return None


def cone_step(P: Any, q: Array, A: Any, b: Array, cones: Cones) -> Any:
    """Clarabel's answer to a cone program. P is upper triangular."""
    settings = clarabel.DefaultSettings()
    settings.verbose, settings.max_threads, settings.time_limit = False, 1, time_left()
    settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = 1e-9
    return clarabel.DefaultSolver(P, q, A, b, cones.to_clarabel(), settings).solve()


def upper_triangle(corner: Array, size: int) -> Any:
    """A sparse ``size`` × ``size`` matrix that starts with the upper triangle of ``corner``."""
    row, column, starts = _triangle_pattern(len(corner), size)
    return sp.csc_array((corner[row, column], row, starts), shape=(size, size))


@functools.lru_cache(maxsize=8)
def _triangle_pattern(order: int, size: int) -> tuple[Array, Array, Array]:
    column, row = np.tril_indices(order)
    starts = np.cumsum(np.r_[0 : order + 1, np.zeros(size - order, int)])
    return row.astype(np.int32), column, starts.astype(np.int32)
