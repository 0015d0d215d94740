"""Kinked losses on many rows: from the fit of a sample to a band that holds the rows that matter.

Errors are tracked as the share of rows that lie within the fit's standard error. A fit to m rows has
the share 2√(τ(1−τ)p/m). A Newton step on all n rows, with the exact gradient and a kernel estimate
of the Hessian, leaves two errors: from the rows that change sides, and from that Hessian.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from robustcvx.arrays import Array, weighted
from robustcvx.convex.fold import Band, sized
from robustcvx.convex.pilot import Pilot, first_fit, is_tall, kinked_pilot, sampled
from robustcvx.convex.side import Side, stepper
from robustcvx.convex.system import Part, View, sketch, slots
from robustcvx.data.rows import Sums
from robustcvx.models.matrix import diagonal

_STANDARD_ERRORS = 4.5  #: the half-width of the band that is kept


def approach(parts: Sequence[Part], side: Side | None, z: Array | None) -> tuple[Pilot, list[Band]]:
    few = sampled(parts)
    enough = min(0.1 * part.system.size / part.system.rows.count for part in few)
    pilot = kinked_pilot(few, side, first_fit(few, side, z), min(enough, 1e-2))
    grams = [small.system.whole.gram() for small in few]
    roots = [np.linalg.cholesky(gram + 1e-9 * gram.trace() * np.eye(len(gram))) for gram in grams]
    errors, bands = [], []
    for (part, slot), small, root in zip(slots(parts), few, roots, strict=True):
        level, size = part.loss.level, part.system.size
        errors.append(2 * np.sqrt(level * (1 - level) * size / small.system.rows.count))
        directions = sketch(size) @ np.linalg.inv(root)
        bands.append(Band(part.loss, pilot.z[slot], pilot.unit, pilot.noise, 0, directions=directions))

    for _ in range(6):
        kept = [
            _STANDARD_ERRORS * error * part.system.rows.count
            for part, error in zip(parts, errors, strict=True)
        ]
        if all(count < _affordable(part) for part, count in zip(parts, kept, strict=True)):
            break
        shares = list(map(_kernel_share, parts, errors))
        bands = [
            sized(p, replace(b, count=s * p.system.rows.count))
            for p, b, s in zip(parts, bands, shares, strict=True)
        ]
        pulls, hessians = zip(*map(_kernel_model, parts, bands, grams), strict=True)
        delta = stepper(side, diagonal(hessians), pilot.z, pilot.unit)(np.concatenate(pulls))
        if not np.isfinite(delta).all():
            break
        pilot = pilot._replace(z=pilot.z + delta)
        for at, (part, slot) in enumerate(slots(parts)):
            directions = sketch(part.system.size) @ np.linalg.solve(hessians[at], roots[at]).T
            bands[at] = replace(bands[at], z=pilot.z[slot], directions=directions)
            errors[at] = _error_after(part, errors[at], shares[at])
    counts = [
        _STANDARD_ERRORS * error * part.system.rows.count + 5 * part.system.size if is_tall(part) else np.inf
        for part, error in zip(parts, errors, strict=True)
    ]
    return pilot, [replace(band, count=count) for band, count in zip(bands, counts, strict=True)]


def _affordable(part: Part) -> float:
    """The number of kept rows that costs about as much as one more pass."""
    return min(max(0.02 * part.system.rows.count, 600, 30 * part.system.size), 200_000)


def _kernel_share(part: Part, error: float) -> float:
    """The share of rows that estimates the Hessian: enough of them, yet over a short span of the density."""
    tail = min(part.loss.level, 1 - part.loss.level)
    return min(max(2 * error, 2000 * part.system.size / part.system.rows.count), 0.6 * tail)


def _error_after(part: Part, error: float, share: float) -> float:
    per_row, tail = part.system.size / part.system.rows.count, min(part.loss.level, 1 - part.loss.level)
    hessian_error = np.sqrt(per_row / share) + 0.1 * (share / tail) ** 2 + 0.3 * error / tail
    return float(np.hypot(2 * np.sqrt(0.4 * error * per_row), hessian_error * error))


def _kernel_model(part: Part, band: Band, gram: Array) -> tuple[Array, Array]:
    assert part.loss.slopes is not None
    half = (part.loss.slopes[1] - part.loss.slopes[0]) / 2

    def each(view: View) -> Sums:
        r, reach = view.residuals(band.z), max(band.limit, 1e-300) * band.widths(view)
        density = weighted((np.abs(r) <= reach) * (half / reach), view.weights)
        return view.matrix.tdot(weighted(band.loss.slope(r), view.weights)), view.matrix.gram(density)

    pull, hessian = part.system.sum(each)
    # Directions with no row in the band get a little of the mean density.
    least = 1e-3 * np.median(hessian.diagonal() / np.maximum(gram.diagonal(), 1e-300))
    return pull, hessian + (least + 1e-6 / band.unit) * (gram + 1e-9 * gram.trace() * np.eye(len(gram)))
