"""Kinked losses on many rows: from the fit of a sample to a band that holds the rows that matter.

Errors are tracked as the share of rows that lie within the fit's standard error. A fit to m rows has
the share 2√(τ(1−τ)p/m). A Newton step on all n rows, with the exact gradient and a kernel estimate
of the Hessian, leaves two errors: from the rows that change sides, and from that Hessian.
Where the density of the residuals changes fast, those estimates fail, and the band's `guards` make up for it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from robustcvx.arrays import Array, weighted
from robustcvx.convex.band import Band, sized
from robustcvx.convex.pilot import Pilot, first_fit, is_tall, kinked_pilot, sample_size, sampled
from robustcvx.convex.side import Side, stepper
from robustcvx.convex.system import Part, View, sketch, slots
from robustcvx.convex.ties import tied_fit
from robustcvx.data.rows import Sums
from robustcvx.models.matrix import diagonal
from robustcvx.terms.losses import Quantile

_STANDARD_ERRORS = 4.5  #: the half-width of the band that is kept


def approach(parts: Sequence[Part], side: Side | None, z: Array | None) -> tuple[Pilot, list[Band]]:
    """A pilot and the bands about it; no bands if it passes through a large share of the rows."""
    is_extreme = len(parts) == 1 and _tail(parts[0]) <= min(0.03, 1e5 / parts[0].system.rows.count)
    if is_extreme:
        pilot, bands = _from_inside(parts[0], side, z)
    else:
        pilot, grams, roots, bands, errors = _sample_fit(parts, side, z)
    if (tied := tied_fit(sampled(parts), side, pilot)) is not None:
        return tied, []
    if is_extreme:
        return pilot, bands
    before, worst = (pilot, bands, errors), np.inf
    for _ in range(6):
        if all(_kept(part, error) < _affordable(part) for part, error in zip(parts, errors, strict=True)):
            break
        shares = list(map(_kernel_share, parts, errors))
        # Until a Hessian tells how the noise varies, widths matter only where leverage does.
        is_shaped = worst < np.inf or any(part.system.frame.is_uneven for part in parts)
        wide = [
            sized(
                p, replace(b, count=s * p.system.rows.count, directions=b.directions if is_shaped else None)
            )
            for p, b, s in zip(parts, bands, shares, strict=True)
        ]
        pulls, hessians = zip(*map(_kernel_model, parts, wide, grams), strict=True)
        delta = stepper(side, diagonal(hessians), pilot.z, pilot.unit)(np.concatenate(pulls))
        steps = [delta[slot] for _, slot in slots(parts)]
        errors = list(map(_measured_error, parts, roots, hessians, steps))
        if not max(errors) < worst:  # the last step did harm
            pilot, bands, errors = before
            break
        before, worst = (pilot, bands, errors), max(errors)
        if any(error > _tail(part) for part, error in zip(parts, errors, strict=True)):
            break  # too far off for a Newton step to mend
        pilot = pilot._replace(z=pilot.z + delta)
        bands = [
            replace(band, z=band.z + step, directions=sketch(len(step)) @ np.linalg.solve(hessian, root).T)
            for band, step, hessian, root in zip(bands, steps, hessians, roots, strict=True)
        ]
        errors = list(map(_error_after, parts, errors, shares))
    counts = [
        min(_kept(part, error), 3 * max(_affordable(part), sample_size(part))) if is_tall(part) else np.inf
        for part, error in zip(parts, errors, strict=True)
    ]
    return pilot, [replace(band, count=count) for band, count in zip(bands, counts, strict=True)]


def _sample_fit(
    parts: Sequence[Part], side: Side | None, z: Array | None
) -> tuple[Pilot, list[Array], list[Array], list[Band], list[float]]:
    """The fit of a sample; and for each part XᵀWX, its factor, a band and the error."""
    few = sampled(parts)
    enough = min(0.1 * part.system.size / part.system.rows.count for part in few)
    level, near = parts[0].system.latest or (np.inf, z)
    if side is None and len(parts) == 1 and abs(level - parts[0].loss.level) < 0.2 * _tail(parts[0]):
        start = first_fit(few, None, near)
        pilot = Pilot(start.z, start.unit.item(), start.noise.item(), False)
    else:
        pilot = kinked_pilot(few, side, first_fit(few, side, z), min(enough, 1e-2))
    grams = [small.system.whole.gram() for small in few]
    roots = [np.linalg.cholesky(gram + 1e-9 * gram.trace() * np.eye(len(gram))) for gram in grams]
    errors, bands = [], []
    for (part, slot), small, root in zip(slots(parts), few, roots, strict=True):
        tail, size = _tail(part), part.system.size
        errors.append(2 * np.sqrt(tail * (1 - tail) * size / small.system.rows.count))
        directions = sketch(size) @ np.linalg.inv(root)
        bands.append(Band(part.loss, pilot.z[slot], pilot.unit, pilot.noise, 0, directions=directions))
    return pilot, grams, roots, bands, errors


def _from_inside(part: Part, side: Side | None, z: Array | None) -> tuple[Pilot, list[Band]]:
    """A sample tells little of an extreme quantile. So fit a milder one, and keep all rows beyond that."""
    tail, sign = max(3 * _tail(part), 0.01), 1 if part.loss.level > 0.5 else -1
    milder = replace(part, loss=Quantile(0.5 + sign * (0.5 - tail)))
    pilot, _, _, (band,), _ = _sample_fit([milder], side, z)
    count = 1.3 * tail * part.system.rows.count + 5 * part.system.size
    return pilot, [replace(band, loss=part.loss, count=count, open_side=sign)]


def _tail(part: Part) -> float:
    return min(part.loss.level, 1 - part.loss.level)


def _kept(part: Part, error: float) -> float:
    return _STANDARD_ERRORS * error * part.system.rows.count + 5 * part.system.size


def _measured_error(part: Part, root: Array, hessian: Array, step: Array) -> float:
    """The error at the start of a Newton step, from the gradient that the step removes."""
    assert part.loss.slopes is not None
    size = np.linalg.norm(np.linalg.solve(root, hessian @ step)) / np.sqrt(part.system.rows.total)
    return float(2 * size / (part.loss.slopes[1] - part.loss.slopes[0]))


def _affordable(part: Part) -> float:
    """The number of kept rows that costs about as much as one more pass."""
    return min(max(0.02 * part.system.rows.count, 600, 30 * part.system.size), 200_000)


def _kernel_share(part: Part, error: float) -> float:
    """The share of rows that estimates the Hessian: enough of them, yet over a short span of the density."""
    return min(max(2 * error, 2000 * part.system.size / part.system.rows.count), 0.6 * _tail(part))


def _error_after(part: Part, error: float, share: float) -> float:
    per_row, tail = part.system.size / part.system.rows.count, _tail(part)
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
