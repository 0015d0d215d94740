"""The band of rows that stay rows when the others are folded, and what they are folded into."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy.linalg

from robustcvx.arrays import Array, weighted
from robustcvx.convex.newton import curvatures
from robustcvx.convex.pilot import Pilot, is_tall, sample_size
from robustcvx.convex.system import Frame, Part, View, slots
from robustcvx.data.rows import spread_indices
from robustcvx.terms.losses import Loss

_GUARDS = 0.4  #: their number, next to that of the rows that stay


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
    #: A folded row becomes a guard with this chance over its distance; see `robustcvx.convex.guards`.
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
            (1e-7 if self.loss.is_convex else 1e-5) * self.leniency * self.loss.cost(self.unit) / self.unit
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
