"""Optima that pass through a large share of the rows, as when most of y is zero.

Those rows are too many to keep, and any slope is valid for them. The optimum for a slightly dithered y
gives each a side to be folded on, and these balance.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from robustcvx.arrays import Array
from robustcvx.convex.pilot import Pilot, kinked_pilot, sampled
from robustcvx.convex.side import Side
from robustcvx.convex.start import joint_measure
from robustcvx.convex.system import Part, System, slots


def tied_fit(few: Sequence[Part], side: Side | None, pilot: Pilot) -> Pilot | None:
    """The samples' exact optimum, if it passes through many rows."""

    def is_tied(z: Array, reach: float) -> bool:
        sizes = [np.abs(part.system.whole.residuals(z[slot])) for part, slot in slots(few)]
        return any(np.count_nonzero(r <= reach) > 0.1 * len(r) + 2 * len(z) for r in sizes)

    if few[0].system.frame.dither or not is_tied(pilot.z, 0.03 * pilot.unit):
        return None
    exact = kinked_pilot(few, side, joint_measure(few, pilot.z)[0])
    return exact if exact.converged and is_tied(exact.z, 1e-7 * exact.unit + exact.noise) else None


def dithered(part: Part, z: Array, pilot: Pilot) -> Part:
    """The dither is far above rounding, and far below the residuals of the rows that are off the curve."""
    (few,) = sampled([part])
    block = few.system.whole.block
    r = np.abs(few.system.whole.residuals(z))
    off = r[r > 1e-7 * pilot.unit + pilot.noise]
    size = max(1e-5 * float(np.quantile(off, 0.25)) if len(off) else pilot.unit, 1e8 * pilot.noise)
    size *= 1.0 if block.sigma is None else float(np.median(block.sigma))
    return part.on(System(part.system.rows, replace(part.system.frame, dither=size)))
