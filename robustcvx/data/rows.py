"""The rows of a fit, and passes over them.

Every computation on all rows is ``rows.sum(function)``: the function sees one block at a time and
returns a tuple whose numbers and arrays are added up and whose lists are joined. The same function
therefore runs on threads or as Dask tasks, and no n × p matrix is ever held.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from robustcvx.arrays import Array, frozen
from robustcvx.data.threads import parallel_map
from robustcvx.running import tick

BLOCK = 1 << 15
Sums = tuple[Any, ...]


class Block(NamedTuple):
    """Some rows, in memory. None stands for all ones."""

    x: Array
    y: Array
    sigma: Array | None = None
    weights: Array | None = None

    def take(self, which: Any) -> Block:
        return Block(*(None if field is None else field[which] for field in self))  # type: ignore[arg-type]

    def reweighted(self, factor: Any) -> Block:
        return self._replace(
            weights=(np.ones(len(self.y)) if self.weights is None else self.weights) * factor
        )

    def rescaled(self, factor: Any) -> Block:
        """These rows with their residuals multiplied."""
        return self._replace(sigma=(np.ones(len(self.y)) if self.sigma is None else self.sigma) / factor)

    @property
    def total(self) -> float:
        return float(len(self.y) if self.weights is None else self.weights.sum())

    def split(self, size: int) -> list[Block]:
        count = -(-len(self.y) // size)
        size = -(-len(self.y) // max(count, 1))
        return [self.take(slice(at * size, (at + 1) * size)) for at in range(count)]


def join(blocks: Sequence[Block]) -> Block:
    fields = zip(*blocks, strict=True)
    return Block(*(None if parts[0] is None else np.concatenate(parts) for parts in fields))  # type: ignore[arg-type]


def merge(results: Iterable[Sums]) -> Sums:
    """Add up the results of blocks. A block with no rows gives the empty tuple."""
    columns = zip(*(result for result in results if result), strict=True)
    return tuple(
        [item for part in parts for item in part] if isinstance(parts[0], list) else sum(parts[1:], parts[0])
        for parts in columns
    )


def spread_indices(count: int, size: int) -> Array:
    """``size`` of ``count`` positions, one from each of equal stretches, in no step with any period."""
    if size >= count:
        return np.arange(count)
    edges = np.arange(size + 1) * count // size
    return edges[:-1] + (scatter(size) * np.diff(edges)).astype(int)


def scatter(count: int) -> Array:
    """The first ``count`` of a fixed sequence of uniform-looking numbers in [0, 1)."""
    return _SCATTERED[:count] if count <= BLOCK else _hashed(np.arange(1, count + 1, dtype=np.uint64))


def jitter(x: Array) -> Array:
    """A uniform-looking number in [-1/2, 1/2) that depends only on each row's x."""
    bits = np.ascontiguousarray(x).view(np.uint64)
    return _hashed(bits if x.ndim == 1 else bits @ np.arange(1, 2 * x.shape[1], 2, dtype=np.uint64)) - 0.5


def _hashed(numbers: Array) -> Array:
    bits = numbers * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9)
    return frozen((bits >> np.uint64(11)) * 2.0**-53)


_SCATTERED = _hashed(np.arange(1, BLOCK + 1, dtype=np.uint64))


class Rows:
    """Checked rows of positive weight, held in memory."""

    is_lazy = False

    def __init__(self, held: Block) -> None:
        self.held = held  #: all the rows; for lazy rows, a large sample
        self.count = len(held.y)

    @functools.cached_property
    def total(self) -> float:
        """The sum of the weights."""
        return self.held.total

    @functools.cached_property
    def range(self) -> tuple[Array, Array]:
        """The least and greatest value of each column of x."""
        x = self.held.x.reshape(self.count, -1)
        return x.min(axis=0), x.max(axis=0)

    @property
    def size(self) -> float:
        """The n of degrees of freedom: weights count as copies, but a row never as less than one."""
        return max(self.total, self.count)

    def sum(self, function: Callable[[Block], Sums], block: int = BLOCK) -> Sums:
        tick("passes")
        return merge(parallel_map(function, self.held.split(block)))

    def sample(self, size: int) -> Block:
        """About ``size`` rows, weighted so that they stand for all."""
        if size >= self.count and not self.is_lazy:
            return self.held
        picked = self.held.take(spread_indices(len(self.held.y), size))
        return picked.reweighted(self.total / picked.total)

    def changed(self, change: Callable[[Block], Block]) -> Rows:
        """The rows after a row-by-row change."""
        return Rows(change(self.held))
