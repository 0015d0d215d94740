"""Array types and the smallest shared helpers."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
EPS = float(np.finfo(float).eps)


def weighted(values: Array, weights: Array | None) -> Array:
    """``values`` times ``weights``, where None stands for all ones."""
    return values if weights is None else values * weights


def total(values: Array, weights: Array | None) -> Array:
    """The weighted sum over the last axis, which is kept, so that stacked fits broadcast."""
    return np.add.reduce(weighted(values, weights), axis=-1, keepdims=True)


def largest(values: Array) -> Array:
    """The largest magnitude along the last axis, which is kept."""
    return np.maximum.reduce(np.abs(values), axis=-1, keepdims=True, initial=0.0)


def clip(values: Array, low: Any, high: Any) -> Array:
    """`numpy.clip` without its overhead, which is most of its time on small arrays."""
    return np.minimum(np.maximum(values, low), high)


def r_factor(matrix: Array) -> Array:
    """The upper triangular R with RᵀR = matrixᵀ · matrix."""
    return np.asarray(np.linalg.qr(matrix, mode="r"))


def frozen(values: Array) -> Array:
    values.setflags(write=False)
    return values
