"""Which rows a fit uses, and which values it refuses."""

from __future__ import annotations

import math

import numpy as np

from robustcvx.arrays import Array
from robustcvx.data.rows import Block
from robustcvx.errors import SpecError


def usable_rows(rows: Block, masked: Array | None, omit: bool, offset: int = 0) -> Array | None:
    """The mask of rows to fit, or None for all. ``offset`` is the number of the first row."""
    if masked is None and _is_clean(rows):
        return None
    used = np.ones(len(rows.y), bool) if masked is None else ~masked
    if rows.weights is not None:
        used &= rows.weights != 0

    def refuse(field: str, values: Array, bad: Array, remedy: str) -> None:
        bad = bad & (used if bad.ndim == 1 else used[:, None])
        if bad.any():
            at = tuple(np.argwhere(bad)[0])
            value = "a missing value (NaN)" if np.isnan(values[at]) else f"{values[at]:g}"
            place = f"row {offset + at[0]}" + (f", column {at[1]}" if len(at) == 2 else "")
            more = f" (and {bad.sum() - 1} more)" if bad.sum() > 1 else ""
            raise SpecError(f"{field} has {value} in {place}{more}. {remedy}")

    fields = [(name, values) for name, values in zip(Block._fields, rows, strict=True) if values is not None]
    for name, values in fields:
        missing = np.isnan(values)
        if not omit:
            refuse(name, values, missing, 'Pass nan_policy="omit" to leave such rows out.')
        used &= ~(missing if missing.ndim == 1 else missing.any(axis=1))
    for name, values in fields:
        refuse(name, values, np.isinf(values), "Values must be finite: remove the row, or give it weight 0.")
    if rows.sigma is not None:
        refuse("sigma", rows.sigma, rows.sigma <= 0, "Error bars must be positive. Through() pins a point.")
    if rows.weights is not None:
        refuse("weights", rows.weights, rows.weights < 0, "Weights must be 0 or more.")
    return None if used.all() else used


def _is_clean(rows: Block) -> bool:
    if not (_is_finite(rows.x) and _is_finite(rows.y)):
        return False
    return all(field is None or (_is_finite(field) and bool((field > 0).all())) for field in rows[2:])


def _is_finite(values: Array) -> bool:
    """One quick sweep, which may say no for huge finite values."""
    return math.isfinite(np.vdot(values, values)) if values.size < 8192 else bool(np.isfinite(values).all())
