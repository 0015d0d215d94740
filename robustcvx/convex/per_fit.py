"""Arithmetic on numbers of which each fit has one: a column for a stack, and a scalar for a single fit.

On a single small fit, NumPy's overhead on arrays of one entry would be most of the time.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from robustcvx.arrays import Array, largest


class PerFit(NamedTuple):
    of: Any  #: from a reduction that kept its last axis
    higher: Any
    lower: Any
    where: Any
    any: Any
    largest: Any  #: of a vector per fit
    # The rest reduce a pair of vectors per fit: (2, fits, rows), or (2, rows).
    sum: Any
    dot: Any
    max: Any
    min: Any


_STACK = PerFit(
    of=lambda column: column,
    higher=np.maximum,
    lower=np.minimum,
    where=np.where,
    any=np.any,
    largest=largest,
    sum=lambda pair: np.add.reduce(pair, axis=(0, -1))[:, None],
    dot=lambda one, other: np.vecdot(one, other).sum(axis=0)[:, None],
    max=lambda pair: np.maximum.reduce(pair, axis=(0, -1))[:, None],
    min=lambda pair: np.minimum.reduce(pair, axis=(0, -1))[:, None],
)
_SINGLE = PerFit(
    of=lambda column: column[0],
    higher=max,
    lower=min,
    where=lambda condition, one, other: one if condition else other,
    any=bool,
    largest=lambda vector: abs(vector[np.abs(vector).argmax()]),
    sum=lambda pair: np.add.reduce(pair, None),
    dot=np.vdot,
    max=lambda pair: pair.flat[pair.argmax()],
    min=lambda pair: pair.flat[pair.argmin()],
)


def per_fit(z: Array) -> PerFit:
    return _SINGLE if z.ndim == 1 else _STACK
