"""Whether residuals show uneven noise or correlated neighbours, which plain standard errors cannot bear.

Both tests use ranks of distinct rows, so neither outliers nor repeated rows set them off.
"""

from __future__ import annotations

import numpy as np
from scipy.special import chdtrc

from robustcvx.arrays import Array
from robustcvx.stats.residuals import Residuals

_CHANCE = 0.002  #: how often each test fires on plain noise
_MOST_ROWS = 20_000


def neighbour_order(x: Array) -> Array:
    """Rows in the order of x if it has one column, and as given if it has several."""
    if x.size > len(x):
        return np.arange(len(x))
    order = np.argsort(x.ravel())  # several times faster than a stable sort, which only ties need
    return order if np.diff(x.ravel()[order]).all() else np.argsort(x.ravel(), kind="stable")


def fitting_kind(residuals: Residuals) -> str:
    """``"hac"``, ``"sandwich"`` or ``"iid"``."""
    x = residuals.block.x.reshape(len(residuals.r), -1)
    order = neighbour_order(x)
    if len(order) > _MOST_ROWS:  # stretches of neighbours from all over
        order = order[
            (
                np.linspace(0, len(order) - 100, _MOST_ROWS // 100).astype(int)[:, None] + np.arange(100)
            ).ravel()
        ]
    x, r = x[order], residuals.r[order] - residuals.centre
    kept = np.sort(np.unique(np.c_[x, residuals.block.y[order]], axis=0, return_index=True)[1])
    if len(kept) < 30:
        return "iid"
    x, r = x[kept], r[kept]
    starts = np.flatnonzero(np.r_[True, (x[1:] != x[:-1]).any(axis=1)])
    sums = np.add.reduceat(_ranks(r), starts) / np.sqrt(np.diff(np.r_[starts, len(r)]))
    lagged = sums[1:] * sums[:-1]
    if lagged.sum() > 2.88 * np.sqrt(lagged @ lagged):
        return "hac"
    places = np.apply_along_axis(_ranks, 0, x[:, :50])
    features = np.hstack([places**power for power in range(1, 5 if x.shape[1] == 1 else 3)])
    features, size = features - features.mean(axis=0), _ranks(np.abs(r))
    slopes, _, rank, _ = np.linalg.lstsq(features, size, rcond=1e-8)
    explained = len(r) * (size @ features @ slopes) / max(size @ size, 1e-300)
    return "sandwich" if rank and chdtrc(rank, explained) < _CHANCE else "iid"


def _ranks(values: Array) -> Array:
    """Mid-ranks, centred and within ±1/2."""
    _, which, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - counts / 2)[which] / len(values) - 0.5
