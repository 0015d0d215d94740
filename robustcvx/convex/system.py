"""The rows of a linear fit as the engines see them: r = y − X z, with sigma divided out.

The working coefficients z give the model's as c = basis · z. The basis makes XᵀWX close to a multiple
of the identity (see `whitening`), so that z is in the units of the residuals.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from robustcvx.arrays import Array, total
from robustcvx.data.rows import Block, Rows, Sums, jitter, join, merge, scatter
from robustcvx.data.threads import parallel_map
from robustcvx.models.matrix import Dense, Matrix, Rebuilt, RowScaled, slices
from robustcvx.running import tick
from robustcvx.terms.losses import Loss

_HELD_ENTRIES = 5_000_000  #: a matrix up to this size is built once and kept


class View(NamedTuple):
    """One block of a system. For stacked fits, y or the weights have a leading axis."""

    matrix: Matrix
    y: Array
    weights: Array | None
    block: Block

    def residuals(self, z: Array) -> Array:
        return self.y - self.matrix.dot(z)

    @property
    def total(self) -> Any:
        return self.y.shape[-1] if self.weights is None else total(self.weights, None)

    def gram(self) -> Array:
        return self.matrix.gram(np.ones(self.matrix.shape[0]) if self.weights is None else self.weights)


@dataclass(frozen=True)
class Frame:
    """Turns blocks of rows into views. It holds no rows, so it can be sent to a worker."""

    operator: Callable[[Array], Matrix]
    basis: Array
    block: int
    #: Whether a plain sample of the rows may miss some that decide a coefficient.
    is_uneven: bool = False
    #: The root mean square of each column of X, where the basis leaves them uneven.
    lengths: Any = 1.0
    dither: float = 0.0  #: y is moved by up to half of this, to break ties

    @functools.cached_property
    def _factors(self) -> Array | None:
        factors = np.diagonal(self.basis)
        return factors if np.count_nonzero(self.basis) == np.count_nonzero(factors) else None

    def view(self, block: Block) -> View:
        matrix = self.operator(block.x)
        if self._factors is None:
            matrix = matrix.mixed(self.basis)
        elif (self._factors != 1).any():
            matrix = matrix.times(self._factors)
        matrix = matrix if block.sigma is None else RowScaled(matrix, 1 / block.sigma)
        return View(matrix, self.y(block), block.weights, block)

    def y(self, block: Block) -> Array:
        y = block.y + self.dither * jitter(block.x) if self.dither else block.y
        return y if block.sigma is None else y / block.sigma


class System:
    def __init__(self, rows: Rows, frame: Frame, views: list[View] | None = None) -> None:
        self.rows, self.frame, self.size = rows, frame, len(frame.basis)
        self._views = views
        self._samples: dict[int, System] = {}
        #: The level and z of the latest free quantile fit, from which a batch's next one may start.
        self.latest: tuple[float, Array] | None = None

    def on(self, block: Block) -> System:
        """The same model and basis on other rows."""
        return System(Rows(block), self.frame)

    def over(self, rows: Rows) -> System:
        return System(rows, self.frame)

    def stacked(self, y: Array | None = None, weights: Array | None = None) -> System:
        """Several fits on these rows, which differ in y or in their weights. It has one view."""
        view = self.whole
        if y is not None:
            sigma = view.block.sigma
            view = view._replace(y=y if sigma is None else y / sigma, block=view.block._replace(y=y))
        return System(self.rows, self.frame, [view if weights is None else view._replace(weights=weights)])

    @property
    def is_small(self) -> bool:
        return not self.rows.is_lazy and (self.rows.count <= self.frame.block or len(self._views or ()) == 1)

    def sum(self, function: Callable[[View], Sums]) -> Sums:
        """One pass over all rows; see `robustcvx.data.rows`."""
        frame, rows = self.frame, self.rows
        if self._views is None:
            if rows.is_lazy or rows.count * self.size > _HELD_ENTRIES and not self.is_small:
                return rows.sum(lambda block: function(frame.view(block)), frame.block)
            self._views = parallel_map(frame.view, rows.held.split(frame.block))
        tick("passes")
        return (
            function(self._views[0]) if len(self._views) == 1 else merge(parallel_map(function, self._views))
        )

    @functools.cached_property
    def whole(self) -> View:
        """All rows that are in memory as one view."""
        held, frame = self.rows.held, self.frame
        if self.is_small:
            self._views = self._views or [frame.view(held)]
            return self._views[0]
        if len(held.y) * self.size <= _HELD_ENTRIES:
            return frame.view(held)
        matrix = Rebuilt(lambda at: frame.view(held.take(at)).matrix, (len(held.y), self.size), frame.block)
        return View(matrix, frame.y(held), held.weights, held)

    def sample(self, size: int) -> System:
        """About ``size`` rows that are weighted to stand for all, with more of those of high leverage."""
        if size >= self.rows.count and not self.rows.is_lazy:
            return self
        if size not in self._samples:
            is_whole = self.frame.is_uneven or (self.rows.count <= 8 * size and not self.rows.is_lazy)
            pool = self if is_whole else self.on(self.rows.sample(5 * size))
            self._samples[size] = self.on(pool._by_leverage(size))
        return self._samples[size]

    def _by_leverage(self, size: int) -> Block:
        share, mean_weight = size / self.rows.count, self.rows.total / self.rows.count
        directions = sketch(self.size) / np.sqrt(self.size) / self.frame.lengths

        def pick(view: View) -> Sums:
            leverage = view.matrix.lengths(directions) ** 2
            if view.weights is not None:
                leverage = leverage * view.weights / mean_weight
            chance = np.minimum(share * (0.5 + 0.6 * leverage), 1.0)
            picked = np.flatnonzero(scatter(len(chance)) < chance)
            return ([view.block.take(picked).reweighted(1 / chance[picked])],)

        return join(self.sum(pick)[0])


@functools.lru_cache(maxsize=32)
def sketch(size: int) -> Array:
    """A few fixed directions, whose products with a vector have about its length."""
    count = min(size, 8)
    gaussian = np.random.default_rng(0).standard_normal((size, count))
    return np.linalg.qr(gaussian)[0].T * np.sqrt(size / count)


def plain_operator(x: Array) -> Matrix:
    """For rows whose x is already the design matrix."""
    return Dense(np.ascontiguousarray(x.T))


@dataclass(frozen=True)
class Part:
    """One fit's share of an objective: Σ w·loss(r) over its rows, and what rows that were folded add.

    Folded rows add −pull·δ + δᵀ·hessian·δ/2, where δ is the step from the point of folding.
    """

    system: System
    loss: Loss
    pull: Array | None = None
    hessian: Array | None = None
    #: A sample of the folded rows, each scaled to stand for the unsampled ones near it.
    guards: Block | None = None
    below: float | None = None  #: about the share of the rows that will lie below the curve

    def on(self, system: System) -> Part:
        return replace(self, system=system)


def slots(parts: Sequence[Part]) -> list[tuple[Part, slice]]:
    """Each part with the slice of the coefficients that is its own."""
    return list(zip(parts, slices([part.system.size for part in parts]), strict=True))
