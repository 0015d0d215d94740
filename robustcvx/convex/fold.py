"""Folding: rows well inside one piece of the loss become one linear and one quadratic term.

This is the preprocessing of Portnoy and Koenker (Statistical Science, 1997), for any piecewise loss. If
the optimum of the folded problem leaves every folded row on its piece, it is the optimum of the whole,
since the two objectives agree around it and both are convex. A smooth loss has no pieces: its rows fold
into their quadratic model at the pilot, and agree when the solver's step is too short to leave it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import scipy.linalg

from robustcvx.arrays import Array, clip, total, weighted
from robustcvx.convex.newton import curvatures
from robustcvx.convex.pilot import Pilot, is_tall, sample_size
from robustcvx.convex.system import Frame, Part, View, slots
from robustcvx.data.rows import Sums, join, scatter, spread_indices
from robustcvx.errors import SolverError
from robustcvx.running import tick
from robustcvx.terms.losses import Loss

_GUARDS = 0.4  #: their number, next to that of the rows that stay


class Nearer(NamedTuple):
    """No optimum yet, but a better point to fold at."""

    z: Array


@dataclass(frozen=True)
class Band:
    """Which rows of one part stay rows: those near a break at ``z``, and those that a tried answer moved."""

    loss: Loss
    z: Array
    unit: float
    noise: float
    count: float  #: about how many rows should stay
    limit: float = -1.0  #: the greatest distance from a break, over the row's width, that stays
    #: A row's width is the length of its products with these: how far the fit may yet move there.
    directions: Array | None = None
    least_width: float = 0.0
    #: Where very many rows lie on the curve, this frame's dither picks the side that each is folded on.
    dithered: Frame | None = None
    open_side: int = 0  #: if ±1, every row with a residual of this sign stays
    tried: tuple[Array, ...] = ()
    #: A folded row becomes a guard with this chance over its distance; see `robustcvx.convex.tall`.
    guarding: float = 0.0
    #: Reweighting ends when its steps are down to the solver's own noise, which on curved cones is large.
    leniency: float = 1.0
    #: For a system of one view: rows that stay whatever the limit, and the slopes to fold the others with.
    chosen: Array | None = None
    slopes: Array | None = None

    def widths(self, view: View) -> Array | float:
        return (
            1.0
            if self.directions is None
            else np.maximum(view.matrix.lengths(self.directions), self.least_width)
        )

    def residuals(self, view: View, fitted: Array | None = None) -> Array:
        """What decides the piece that each row is folded on."""
        y = view.y if self.dithered is None else self.dithered.y(view.block)
        return y - (view.matrix.dot(self.z) if fitted is None else fitted)

    def scores(self, view: View, r: Array) -> Array:
        """What `limit` applies to."""
        distance = np.maximum(-self.open_side * r, 0) if self.open_side else self.distance(r)
        return distance / self.widths(view)

    def distance(self, r: Array) -> Array:
        breaks = self.loss.breaks
        if not breaks or not self.loss.is_convex:
            return np.full(len(r), np.inf)
        return np.abs(r) if breaks == (0,) else np.minimum.reduce([np.abs(r - place) for place in breaks])

    def model(self, r: Array) -> tuple[Array, Array | None]:
        """The slope and curvature that each row is folded with."""
        if self.loss.slopes is not None:
            return self.loss.slope(r) if self.slopes is None else self.slopes, None
        return self.loss.slope(r), np.maximum(curvatures(self.loss, r, 0 if self.loss.is_convex else 1), 0)

    def wrong_at(self, view: View, r: Array, z: Array) -> Array:
        moved = view.matrix.dot(z - self.z)
        return self.wrong(r, moved, view.residuals(self.z) - moved)

    def wrong(self, r: Array, moved: Array, new: Array) -> Array:
        """The rows that leave their folded model when the fitted values move, to give ``new`` residuals."""
        slope, curvature = self.model(r)
        mismatch = self.loss.slope(new) - (slope if curvature is None else slope - curvature * moved)
        allowed = (
            (1e-7 if self.loss.is_convex else 1e-5 * self.leniency) * self.loss.cost(self.unit) / self.unit
        )
        rows = np.flatnonzero(np.abs(mismatch) > (allowed if curvature is None else allowed + self.noise))
        return rows[self.distance(new[rows]) > 3e-9 * self.unit + self.noise]


def sized(part: Part, band: Band) -> Band:
    """The band with the limit that keeps about ``band.count`` rows, judged on a sample."""
    rows, loss = part.system.rows, part.loss
    if not loss.is_convex or (not loss.breaks and band.count < np.inf):
        return band
    if band.count >= rows.count:
        return replace(band, limit=np.inf, chosen=None, slopes=None)
    is_whole = part.system.is_small and not (
        is_tall(part) and loss.slopes is not None and band.slopes is None
    )
    view = (part.system if is_whole else part.system.sample(sample_size(part))).whole
    if band.directions is not None:
        band = replace(band, least_width=0.8 * float(np.median(view.matrix.lengths(band.directions))))
    scores = band.scores(view, band.residuals(view))
    if band.slopes is not None:
        return replace(band, chosen=_spanning(view, band, scores))
    wanted, order = band.count * len(scores) / rows.count, np.argsort(scores)
    if view.weights is None or rows.held.weights is not None:
        seen = np.arange(1.0, len(scores) + 1)
    else:  # the weights are those of the sampling
        seen = np.cumsum(view.weights[order] / np.mean(view.weights))
    at = min(int(np.searchsorted(seen, max(wanted, 0 if is_whole else 60))), len(scores) - 1)
    limit = float(scores[order[at]]) * min(wanted / seen[at], 1.0)
    if band.directions is None or limit <= 0:
        return replace(band, limit=limit, guarding=0.0)
    inverses = np.diff(seen, prepend=0) / np.maximum(scores[order], limit)
    beyond = float(inverses[min(at, int(wanted)) :].sum())
    return replace(band, limit=limit, guarding=_GUARDS * wanted / beyond)


def _spanning(view: View, band: Band, distance: Array) -> Array:
    """The rows nearest the curve. Where very many lie on it, some whose slopes have room and that span."""
    assert band.slopes is not None and band.loss.slopes is not None
    count, tied = int(band.count), np.flatnonzero(distance <= 1e-5 * band.unit + band.noise)
    if len(tied) <= count:
        return np.argpartition(distance, count)[:count]
    low, high = band.loss.slopes
    room = weighted((high - band.slopes) * (band.slopes - low), view.weights)
    lengths = view.matrix.lengths(np.eye(len(band.z)))
    strong = tied[np.argsort(-(room * lengths)[tied])[: 20 * count]]
    pool = np.union1d(strong, tied[spread_indices(len(tied), 20 * count)])
    pivots = scipy.linalg.qr(view.matrix.take(pool).T * room[pool], mode="r", pivoting=True)[1]
    return np.union1d(pool[pivots[: len(band.z)]], tied[spread_indices(len(tied), count - len(band.z))])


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


def narrow_bands(parts: Sequence[Part], pilot: Pilot, presolve: bool) -> list[Band]:
    """The first bands around a pilot that was run to the end."""
    bands = []
    for at, (part, slot) in enumerate(slots(parts)):
        size, loss = part.system.size, part.loss
        count = (
            np.inf
            if not presolve or loss.is_opaque or not loss.is_sum
            else (2 if pilot.converged else 10) * size + 2
        )
        band = Band(loss, pilot.z[slot], pilot.unit, pilot.noise, count)
        if pilot.slopes is not None:
            r = part.system.whole.residuals(band.z)
            is_on_curve = np.abs(r) <= 1e-5 * pilot.unit + pilot.noise
            band = replace(band, slopes=np.where(is_on_curve, pilot.slopes[at], loss.slope(r)))
        bands.append(band)
    return bands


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
        if isinstance(z, Nearer):
            bands = [
                replace(band, z=z.z[slot], count=(1.4 + 0.5 * attempt) * band.count, tried=())
                for band, (_, slot) in zip(bands, slots(parts), strict=True)
            ]
            continue
        own = [z[slot] for _, slot in slots(parts)]
        checks = list(map(check, parts, folded, bands, own))
        if not any(wrong for wrong, _ in checks):
            return z, [loss for _, loss in checks]
        tick()
        bands = [
            _mended(*each, attempt) for each in zip(bands, own, (wrong for wrong, _ in checks), strict=True)
        ]
    raise SolverError("The solver found no optimum that all rows agree with. Try another solver.")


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
            if attempt < 4 or not band.loss.is_convex
            else _wider(band)
        )
    if band.guarding and wrong > 0.02 * band.count:
        return replace(band, z=z, count=1.4 * band.count, tried=())
    if wrong > 2 * band.count + 50:
        return _wider(band)
    band = replace(band, tried=(*band.tried, z))
    return _wider(band) if attempt else band
