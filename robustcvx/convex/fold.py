"""Folding: rows well inside one piece of the loss become one linear and one quadratic term.

This is the preprocessing of Portnoy and Koenker (Statistical Science, 1997), for any piecewise loss. If
the optimum of the folded problem leaves every folded row on its piece, it is the optimum of the whole,
since the two objectives agree around it and both are convex. A smooth loss has no pieces: its rows fold
into their quadratic model at the pilot, and agree when the solver's step is too short to leave it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from robustcvx.arrays import Array, clip, total, weighted
from robustcvx.convex.band import Band, sized
from robustcvx.convex.system import Part, View, slots
from robustcvx.data.rows import Sums, join, scatter
from robustcvx.errors import SolverError
from robustcvx.running import tick


class Disagreement(SolverError):
    """No band gave an optimum. If the rows were themselves a band, a wider one may."""


class Nearer(NamedTuple):
    """No optimum yet, but a better point to fold at."""

    z: Array


def fold(part: Part, band: Band) -> Part:
    """The part with only the band's rows, and the others summed into its pull and Hessian."""

    def each(view: View) -> Sums:
        r = band.residuals(view)
        scores = band.scores(view, r)
        stays = scores <= band.limit
        if band.chosen is not None:
            stays[band.chosen] = True
        for other in band.tried:
            stays[band.wrong_at(view, r, other)] = True
        slope, curvature = band.model(r)
        folded = weighted(~stays, view.weights)
        hessian = 0.0 if curvature is None else view.matrix.gram(curvature * folded)
        kept, guards = view.block.take(np.flatnonzero(stays)), []
        if band.guarding:
            rows = np.flatnonzero((scatter(len(r)) * scores < band.guarding) & ~stays)
            guards.append(view.block.take(rows).rescaled(clip(scores[rows] / band.guarding, 1, 1e6)))
        return view.matrix.tdot(slope * folded), hessian, [kept], guards

    if band.limit == np.inf and not part.system.rows.is_lazy:
        return part
    if band.limit == np.inf:
        return part.on(part.system.on(join(part.system.rows.sum(lambda block: ([block],))[0])))
    pull, hessian, kept, guards = part.system.sum(each)
    pull = pull if part.pull is None else pull + part.pull
    hessian = hessian if np.ndim(hessian) else None
    system, level = part.system.on(join(kept)), part.loss.level
    # The tail of a quantile, next to the rows that stay; at most half of them, if the band is narrow.
    tail = min(min(level, 1 - level) * part.system.rows.count / max(system.rows.count, 1), 0.5)
    below = tail if level < 0.5 else 1 - tail
    return Part(system, part.loss, pull, hessian, join(guards) if guards else None, below)


def check(part: Part, folded: Part, band: Band, z: Array) -> tuple[int, float]:
    """How many folded rows left their model at z, and the part's loss there."""
    if band.limit == np.inf:
        return 0, summed_loss(part, z)
    steps = np.stack([band.z, z - band.z])

    def each(view: View, own: Band = band) -> Sums:
        fitted, moved = view.matrix.dot(steps)
        r, new = own.residuals(view, fitted), view.y - fitted - moved
        wrong = own.wrong(r, moved, new)
        if own.slopes is not None:  # these rows can be told apart by position, so none of the kept is counted
            wrong = np.setdiff1d(wrong, _kept_positions(view, own, r), assume_unique=True)
        return len(wrong), total(own.loss.value(new), view.weights).item()

    wrong, loss = part.system.sum(each)
    if band.slopes is None and folded.system.rows.count:
        wrong -= folded.system.sum(each)[0]
    return max(wrong, 0), loss


def _kept_positions(view: View, band: Band, r: Array) -> Array:
    assert band.chosen is not None
    moved = [band.wrong_at(view, r, other) for other in band.tried]
    return np.unique(np.concatenate([band.chosen, *moved]))


def summed_loss(part: Part, z: Array) -> float:
    loss = part.loss

    def each(view: View) -> Sums:
        values = loss.value(view.residuals(z))
        return ([total(values, view.weights).item() if loss.is_sum else values.max()],)

    return float((np.sum if loss.is_sum else np.max)(part.system.sum(each)[0]))


def presolved(
    parts: Sequence[Part], bands: Sequence[Band], solve: Callable[[list[Part], Array], Array | Nearer | None]
) -> tuple[Array, list[float]]:
    """Fold, solve and check until every row agrees. Returns the optimum and each part's loss there.

    ``solve`` takes the folded parts and the point of folding. It returns None where more rows may help.
    """
    for attempt in range(60):
        bands = [sized(part, band) for part, band in zip(parts, bands, strict=True)]
        folded = [fold(part, band) for part, band in zip(parts, bands, strict=True)]
        z = solve(folded, np.concatenate([band.z for band in bands]))
        if z is None:
            if all(band.limit == np.inf or not band.loss.is_convex for band in bands):
                break
            bands = [_wider(band) for band in bands]
            continue
        z, least = (z.z, 1) if isinstance(z, Nearer) else (z, 0)
        own = [z[slot] for _, slot in slots(parts)]
        checks = list(map(check, parts, folded, bands, own))
        if not least and not any(wrong for wrong, _ in checks):
            return z, [loss for _, loss in checks]
        tick()
        bands = [
            _mended(*each, attempt)
            for each in zip(bands, own, (max(wrong, least) for wrong, _ in checks), strict=True)
        ]
    raise Disagreement("The solver found no optimum that all rows agree with. Try another solver.")


def _wider(band: Band) -> Band:
    if not band.loss.is_convex:
        return band
    return replace(band, count=3 * band.count if band.loss.breaks else np.inf)


def _mended(band: Band, z: Array, wrong: int, attempt: int) -> Band:
    if not wrong:
        return band
    if not band.loss.breaks or not band.loss.is_convex:  # one more Newton step
        return (
            replace(band, z=z, leniency=min(3 * band.leniency, 300))
            if attempt < 12 or not band.loss.is_convex
            else _wider(band)
        )
    if band.guarding:  # take in the rows that were crossed; or, if they are many, move the band
        is_few = wrong < 0.1 * band.count
        band = replace(band, count=(1.4 + 0.5 * attempt) * band.count)
        return replace(band, tried=(*band.tried, z)) if is_few else replace(band, z=z, tried=())
    if wrong > 2 * band.count + 50:
        return _wider(band)
    band = replace(band, tried=(*band.tried, z))
    return _wider(band) if attempt else band
