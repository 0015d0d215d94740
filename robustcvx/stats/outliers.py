"""Outlier flags at a false-discovery rate."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy.special import stdtr, stdtrit

from robustcvx.arrays import Array
from robustcvx.convex.autoscale import reading_step
from robustcvx.data.rows import Block
from robustcvx.stats.residuals import Residuals
from robustcvx.task import scaled_residuals

#: A median-based scale is as precise as a standard deviation on this share of the rows.
MEDIAN_EFFICIENCY = 0.37


def flagger(residuals: Residuals, fdr: float) -> Callable[[Block], Array]:
    """A function that flags rows, by Benjamini and Hochberg's rule on studentised residuals.

    With w a row's robust weight and h = xᵀ(XᵀWX)⁻¹x, its residual has the variance (1 − wh)(1 − wh + h).
    That is 1 − h for a row that was fitted, and 1 + h for one that was in effect only predicted.
    """
    task, coef, scale, centre = residuals.task, residuals.solution.coef, residuals.scale, residuals.centre
    design, loss = task.design, residuals.loss
    if scale == 0:
        on_curve = residuals.on_curve
        return lambda block: np.abs(scaled_residuals(design, coef, block) - centre) > on_curve
    count = task.rows.size
    freedom = max(MEDIAN_EFFICIENCY * (count - residuals.parameters), 1.0)
    weigh, spread = residuals.weigher(), None
    if not design.is_linear or residuals.parameters > 2e-4 * count or residuals.frame.is_uneven:
        curvature = 2 * loss.cost(scale) / scale / scale
        values, vectors = np.linalg.eigh(
            curvature * residuals.inverse(curvature * residuals.gram(weigh(residuals.r - centre) + 1e-9))
        )
        spread = residuals.frame.basis @ vectors * np.sqrt(np.maximum(values, 0))

    step = reading_step(residuals.block).item()  # a rounded reading may be half a step nearer than it seems

    def studentised(block: Block) -> Array:
        r = scaled_residuals(design, coef, block) - centre
        z = (np.abs(r) - step / 2) / scale
        rows = np.flatnonzero(z > 0.7)
        if spread is not None and len(rows):
            matrix = (
                design.matrix(block.x[rows], coef) if design.is_linear else design.matrix(block.x, coef)[rows]
            )
            leverage = np.square(matrix @ spread).sum(axis=1) / (
                1.0 if block.sigma is None else block.sigma[rows] ** 2
            )
            left = np.maximum(1 - weigh(r[rows]) * leverage, 0.1)
            z[rows] /= np.sqrt(left * (left + leverage))
        return z

    z = studentised(residuals.block)
    rows = np.flatnonzero(z > (2 if fdr < 0.04 else 0))
    rows = rows[np.argsort(-z[rows])]
    reached = np.arange(1, len(rows) + 1) if residuals.weights is None else np.cumsum(residuals.weights[rows])
    passed = np.flatnonzero(2 * stdtr(freedom, -z[rows]) <= fdr * reached / residuals.total)
    threshold = z[rows[passed[-1]]] * (1 - 1e-12) if len(passed) else -stdtrit(freedom, fdr / count / 2)
    return lambda block: studentised(block) >= threshold
