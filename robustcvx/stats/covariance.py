"""The covariance A⁻¹ V A⁻¹, for the loss's expected Hessian A and its gradient's variance V.

iid       V and A are multiples of XᵀX. Smooth losses use Huber's H1 formula, and kinked ones Siddiqui's
          sparsity on the Hall-Sheather bandwidth.
sandwich  Each row has its own variance and curvature (for a kink, Powell's kernel).
hac       As sandwich, with an AR(1) filter and a Bartlett window along neighbouring rows.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from robustcvx.arrays import Array, weighted
from robustcvx.data.order import quantile
from robustcvx.errors import SpecError
from robustcvx.stats.diagnosis import neighbour_order
from robustcvx.stats.residuals import Residuals
from robustcvx.terms.losses import L2


class Moments(NamedTuple):
    """A and V in working coefficients, and the degrees of freedom of their estimate."""

    hessian: Array
    variance: Array
    freedom: float


def moments(residuals: Residuals, kind: str) -> Moments:
    loss, r = residuals.loss, residuals.r
    freedom = max(residuals.total - residuals.parameters, 1e-3)
    inflation = residuals.total / freedom
    slopes = loss.slope(r)
    if residuals.is_sharp or loss.is_opaque:
        curvatures, mean = _kernel_curvatures(residuals)
        level = np.average(slopes, weights=residuals.free_weights)
        spread = float(np.average(np.square(slopes - level), weights=residuals.free_weights))
        if loss.slopes is not None:
            spread = -loss.slopes[0] * loss.slopes[1]
        gram, squares = residuals.plain_gram, np.full(len(r), spread)
    else:
        curvatures, squares = loss.curvature(r), slopes * slopes
        mean = max(residuals.mean(curvatures), 0.2 * residuals.mean(loss.weight(r)))
        if mean < 1e-100:
            raise SpecError("No interval is valid: the loss ignores every row. Raise f_scale.")
        correction = 1 + (1 - 1 / inflation) * min(residuals.mean(np.square(curvatures - mean)) / mean**2, 3)
        spread = correction**2 * residuals.mean(squares) * inflation
        # A redescending loss ignores far rows, and so must their leverage be.
        gram = (
            residuals.plain_gram
            if loss.is_convex
            else residuals.gram(loss.weight(r) / residuals.mean(loss.weight(r)))
        )
    if kind == "iid":
        return Moments(mean * gram, spread * gram, freedom)

    leverage = _leverage(residuals, mean * gram) * mean
    # Where few rows inform a direction, their own curvature is too noisy: lean on the mean there.
    trust = np.ones(len(r)) if isinstance(loss, L2) else 1 / (1 + 2 * leverage)
    typical = mean if loss.is_convex else mean * loss.weight(r) / residuals.mean(loss.weight(r))
    hessian = residuals.gram(trust * curvatures + (1 - trust) * typical)
    if np.linalg.eigvalsh(hessian - 0.02 * mean * gram)[0] < -1e-9 * mean * np.trace(gram):
        hessian = residuals.gram(np.maximum(curvatures, 0.1 * typical))
    if not residuals.is_sharp:
        squares = squares / np.square(1 - np.minimum(leverage * np.maximum(curvatures, 0) / mean, 0.9))
    if not isinstance(loss, L2):
        freedom = freedom / max(residuals.parameters, 1) * (1.5 if residuals.is_sharp else 1.0) + 2
    if kind == "sandwich":
        return Moments(hessian, residuals.gram(squares), freedom)
    variance, correlation = _long_run(
        residuals, np.copysign(np.sqrt(squares), slopes) if loss.level == 0.5 else slopes
    )
    return Moments(hessian, variance, max(min(freedom, residuals.total * (1 - correlation) / 3), 3))


def _leverage(residuals: Residuals, hessian: Array) -> Array:
    values, vectors = np.linalg.eigh(residuals.inverse(hessian))
    return residuals.view.matrix.lengths((vectors * np.sqrt(np.maximum(values, 0))).T) ** 2


def _kernel_curvatures(residuals: Residuals) -> tuple[Array, float]:
    """Each row's slope differenced across a window of residuals, and their mean."""
    loss, r, weights = residuals.loss, residuals.r, residuals.free_weights
    level, count = loss.level, weights.sum() * residuals.task.rows.size / residuals.total
    normal = ndtri(level)
    share = (1.5 * 1.96**2 * np.exp(-normal * normal) / (2 * np.pi) / (2 * normal * normal + 1) / count) ** (
        1 / 3
    )
    shares = max(level - share, level / 10), min(level + share, 1 - (1 - level) / 10)
    off = weights > 0
    even = None if residuals.weights is None and weights[off].min() == 1 else weights[off]
    low, high = (quantile(r[off], even, each).item() for each in shares)
    # On counts or rounded readings the window would close, so it stays near its width for normal noise.
    width = max(high - low, 0.2 * residuals.scale * (ndtri(shares[1]) - ndtri(shares[0])), residuals.noise)
    is_tied = width > high - low
    low, high = (-width / 2, width / 2) if is_tied or loss.slopes is None else (min(low, 0), max(high, 0))
    curvatures = (loss.slope(r - low) - loss.slope(r - high)) / (high - low)
    mean = float(np.average(curvatures, weights=weights))
    if loss.slopes is not None:
        mean = (loss.slopes[1] - loss.slopes[0]) * (shares[1] - shares[0]) / width
    kept = weights / weighted(np.ones(len(r)), residuals.weights)
    curvatures = kept * curvatures + (1 - kept) * mean  # rows that the curve passes through tell nothing
    mean = mean or 1e-300
    return curvatures * (mean / max(residuals.mean(curvatures), 1e-300)), mean


def _long_run(residuals: Residuals, scores: Array) -> tuple[Array, float]:
    """The variance of Σ xᵢ·scoreᵢ under correlated neighbours, and the scores' lag-one correlation."""
    from scipy.signal import lfilter

    order = neighbour_order(residuals.block.x)
    scores = scores if residuals.weights is None else scores * np.sqrt(residuals.weights)
    u, matrix = scores[order], residuals.view.matrix.take(order)
    if residuals.weights is not None:
        matrix = matrix * np.sqrt(residuals.weights[order, None])
    count = len(u)
    centred = u - u.mean()
    correlation = float(centred[1:] @ centred[:-1] / max(centred @ centred, 1e-300))
    # A smooth fit absorbs slow noise, which makes the residuals look less correlated than the noise is.
    correlation += ((1 + correlation) * residuals.parameters + 2 * correlation) / count
    correlation = float(np.clip(correlation, -0.9, 1 - 5 / max(count, 10)))
    shocks = np.r_[u[0] * np.sqrt(1 - correlation**2), u[1:] - correlation * u[:-1]]
    terms = lfilter([1], [1, -correlation], matrix[::-1], axis=0)[::-1] * shocks[:, None]
    terms *= np.sqrt(residuals.task.rows.held.total / residuals.total)  # a sample's rows are no copies
    variance = terms.T @ terms
    window = int(count ** (1 / 3)) + 1
    sums = np.cumsum(np.pad(terms, ((window, window - 1), (0, 0))), axis=0)
    moving = sums[window:] - sums[:-window]
    windowed = moving.T @ moving / window
    # The window sees what an AR(1) misses, but it is noisier and, for the same reason as above, too small.
    return variance * max(1.0, float(np.trace(windowed) / max(np.trace(variance), 1e-300))), correlation
