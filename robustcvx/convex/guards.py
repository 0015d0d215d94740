"""Guards: a few folded rows, sampled and scaled by their distance, that join the band.

They cost nothing while they stay on their side. If the optimum lies beyond the band, they stand for the rows
that it crosses, so the folded problem stays bounded and its answer leads most of the way there.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from robustcvx.arrays import Array, weighted
from robustcvx.convex.fold import Nearer
from robustcvx.convex.pilot import Pilot, kinked_pilot
from robustcvx.convex.side import Side
from robustcvx.convex.start import joint_measure
from robustcvx.convex.system import Part, slots
from robustcvx.data.rows import join


def guarded_pilot(parts: Sequence[Part], side: Side | None, centre: Array) -> Pilot | Nearer | None:
    """The optimum of folded parts if it leaves their guards alone, or else a point nearer the true one."""
    if not all(part.system.rows.count for part in parts):
        return None
    guarded, slopes = zip(*(_with_guards(part, centre[slot]) for part, slot in slots(parts)), strict=True)
    found = kinked_pilot(guarded, side, joint_measure(parts, centre)[0])
    if found.slopes is None:
        return found if all(part.pull is None for part in parts) else None
    counts = [part.system.rows.count for part in parts]
    for own, reached, count in zip(slopes, found.slopes, counts, strict=True):
        if (np.abs(reached[count:] - own) > 1e-4).any():
            return Nearer(found.z)
    return found._replace(slopes=[each[:count] for each, count in zip(found.slopes, counts, strict=True)])


def _with_guards(part: Part, centre: Array) -> tuple[Part, Array]:
    """The part with its guards as rows, less their share of the pull; and their folded slopes."""
    if part.guards is None or part.pull is None:
        return part, np.empty(0)
    system = part.system.on(join([part.system.rows.held.rescaled(1.0), part.guards]))
    view, count = system.whole, part.system.rows.count
    slopes = part.loss.slope(view.residuals(centre))
    slopes[:count] = 0
    pull = part.pull - view.matrix.tdot(weighted(slopes, view.weights))
    return replace(part, system=system, pull=pull), slopes[count:]
