"""The bootstrap: by refits under random weights, or, for a fit that is held, on its quadratic model."""

from __future__ import annotations

import numpy as np

from robustcvx.arrays import Array, weighted
from robustcvx.convex.side import Side
from robustcvx.data.rows import Rows
from robustcvx.errors import SolverError
from robustcvx.refits import refits
from robustcvx.running import progress
from robustcvx.stats.covariance import Moments
from robustcvx.stats.residuals import Residuals

DRAWS = 200


def by_refits(residuals: Residuals) -> Array:
    """Steps from the solution to refits. Gamma weights keep every row, so no refit loses its rank."""
    task, block = residuals.task, residuals.block
    rng, found = np.random.default_rng(task.seed), []
    shape = np.ones(len(block.y)) if block.weights is None else block.weights
    batch = int(np.clip(2_000_000 // len(shape), 1, 50))
    with progress(DRAWS, "bootstrap") as bar:
        for first in range(0, DRAWS, batch):
            factors = rng.gamma(shape, size=(min(batch, DRAWS - first), len(shape))) / shape
            found.append(refits(task.replace(rows=Rows(block)), residuals.solution, factors))
            bar.update(len(factors))
    coefs = np.vstack(found)
    coefs = coefs[np.isfinite(coefs).all(axis=1)]
    if len(coefs) < 0.9 * DRAWS:
        raise SolverError(
            f'{DRAWS - len(coefs)} of {DRAWS} bootstrap refits failed. Try covariance="sandwich".'
        )
    # Beyond memory, the refits are of a sample, whose own fit lies off the solution.
    return coefs - (coefs.mean(axis=0) if task.rows.is_lazy else residuals.solution.coef)


def by_model(residuals: Residuals, moments: Moments) -> Array:
    """Steps from the solution that minimise the quadratic model, with noise added to its gradient.

    The cost does not grow with the rows. The steps are shifted by an estimate of the bias that
    penalties bring, so that their mean square, and the intervals, take that in too.
    """
    assert residuals.statement is not None
    task, basis, scale = residuals.task, residuals.frame.basis, residuals.scale
    hessian, size = moments.hessian, len(basis)
    z = np.linalg.solve(basis, residuals.solution.coef) if task.design.is_linear else np.zeros(size)
    sigma = residuals.block.sigma
    side = Side(residuals.statement, basis, z, 1.0 if sigma is None else float(np.median(sigma)))
    side.scale = 1e3 * scale  # shapes need not be exact in a draw
    slopes = residuals.loss.slope(residuals.r)
    pull = residuals.view.matrix.tdot(
        slopes * residuals.free_weights if residuals.is_sharp else weighted(slopes, residuals.weights)
    )
    values, vectors = np.linalg.eigh(moments.variance)
    rng = np.random.default_rng(task.seed)
    noise = rng.standard_normal((max(DRAWS, 4 * size) // 2, size))
    noise = noise @ np.linalg.inv(np.linalg.cholesky(noise.T @ noise / len(noise))).T  # exact second moments
    noise = np.vstack([noise, -noise]) @ (vectors * np.sqrt(np.maximum(values, 0))).T
    step = side.stepper(hessian + 1e-10 * np.trace(hessian) * np.eye(size), z, scale)
    centre = step(pull)
    steps = step(pull + noise) if side.is_smooth else np.array([step(pull + each) for each in noise])
    bias = np.zeros(size)
    for _ in range(
        4 if task.penalties else 0
    ):  # how far a curve that was fitted as ours would have been shrunk
        bias = bias - step(hessian @ bias)
    return (steps - centre + bias) @ basis.T
