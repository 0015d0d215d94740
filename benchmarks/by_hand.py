"""Independent answers: fits written directly in cvxpy, NumPy and SciPy."""

import warnings

import cvxpy as cp
import numpy as np
from scipy.interpolate import BSpline

RHO = {
    "huber": lambda z: np.where(z <= 1, z, 2 * np.sqrt(z) - 1),
    "soft_l1": lambda z: 2 * z / (np.sqrt(1 + z) + 1),
    "cauchy": np.log1p,
    "arctan": np.arctan,
    "tukey": lambda z: (1 - (1 - np.minimum(z, 1)) ** 3) / 3,
}
RHO_SLOPE = {
    "cauchy": lambda z: 1 / (1 + z),
    "arctan": lambda z: 1 / (1 + z * z),
    "tukey": lambda z: (1 - np.minimum(z, 1)) ** 2,
}


def loss_value(name, constant, r, weights):
    """The summed loss. ``constant`` is τ or f_scale."""
    if name == "linf":
        return np.abs(r[weights > 0]).max()
    if name in RHO:
        return weights @ (constant**2 * RHO[name]((r / constant) ** 2) / 2)
    if name == "quantile":
        return weights @ np.maximum(constant * r, (constant - 1) * r)
    return weights @ (np.abs(r) if name == "l1" else r * r / 2)


def loss_expression(name, constant, r, weights):
    if name == "linf":
        return cp.max(cp.abs(r[weights > 0]))
    if name == "quantile":
        return weights @ cp.maximum(constant * r, (constant - 1) * r)
    if name == "soft_l1":
        return weights @ (
            constant * cp.norm(cp.vstack([np.full(r.shape, constant), r]), axis=0) - constant**2
        )
    if name == "huber":
        return weights @ cp.huber(r, constant) / 2
    return weights @ cp.abs(r) if name == "l1" else weights @ cp.square(r) / 2


def legendre(x, degree, domain, derivative=0):
    return np.column_stack(
        [np.polynomial.Legendre.basis(k, domain).deriv(derivative)(x) for k in range(degree + 1)]
    )


def bspline(x, knots, domain, derivative=0, degree=3):
    padded = np.r_[[domain[0]] * (degree + 1), knots, [domain[1]] * (degree + 1)]
    return BSpline(padded, np.eye(len(knots) + degree + 1), degree)(x, derivative)


def fourier(x, harmonics, period, derivative=0):
    rates = 2 * np.pi * np.arange(1, harmonics + 1) / period
    phases = np.outer(x, rates) + derivative * np.pi / 2
    waves = np.stack([np.cos(phases), np.sin(phases)], axis=-1) * rates[:, None] ** derivative
    return np.c_[np.full(len(x), derivative == 0), waves.reshape(len(x), -1)]


def minimum(objective, constraints=()):
    """The optimal value; infinite if the constraints clash, and None if no solver is sure."""
    problem = cp.Problem(cp.Minimize(objective), list(constraints))
    for options in ({"tol_gap_abs": 1e-10, "tol_gap_rel": 1e-10, "tol_feas": 1e-10}, {}):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            try:
                problem.solve(solver="CLARABEL", warm_start=False, **options)
            except cp.SolverError:
                continue
        if problem.status in (cp.OPTIMAL, cp.INFEASIBLE):
            return problem.value
    return None
