"""Reading a monotone curve backwards."""

from __future__ import annotations

from typing import Any

import numpy as np

from robustcvx.arrays import Array, clip
from robustcvx.errors import SpecError
from robustcvx.models.design import Design
from robustcvx.terms.conditions import piecewise_series, turning_points


def invert(design: Design, coef: Array, y: Array, term: Any, slack: float) -> Array:
    """The x in the domain where the curve equals y, or NaN. A dip smaller than ``slack`` counts as flat."""
    low, high = design.axis(term).domain

    def curve(x: Array) -> Array:
        return design.predict(design.along(x, term), coef, 0, term)

    grid = np.linspace(low, high, 4001)
    if (pieces := design.pieces(low, high, term)) is not None:
        places = turning_points(piecewise_series(curve, *pieces[:2])[..., 0])
        grid = np.union1d(grid, pieces.breaks[:-1, None] + np.diff(pieces.breaks)[:, None] * (places + 1) / 2)
    values = curve(grid)
    sign = np.sign(values[-1] - values[0])
    rising = np.maximum.accumulate(sign * values)
    dips, slack = rising - sign * values, slack + 1e-13 * np.abs(values).max()
    if not sign or not (dips <= slack).all() or rising[-1] - rising[0] <= slack:
        where = (
            "is flat"
            if np.ptp(values) <= slack
            else f"turns near x = {grid[np.argmax(~(dips <= slack))]:.6g}"
        )
        raise SpecError(
            f"invert needs a monotone curve, but this one {where}. Fit it with Increasing() or Decreasing()."
        )
    target, rounding = sign * y, 1e-12 * (rising[-1] - rising[0]) + 1e-15 * np.abs(values).max()
    above = clip(np.searchsorted(rising, target), 1, len(grid) - 1)
    left, right = grid[above - 1], grid[above]
    for _ in range(45):
        middle = left + (right - left) / 2
        is_below = sign * curve(middle) < target
        left, right = np.where(is_below, middle, left), np.where(is_below, right, middle)
    return np.where((target >= rising[0] - rounding) & (target <= rising[-1] + rounding), right, np.nan)
