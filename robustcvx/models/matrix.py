"""Design matrices as operators, so that each model can use its structure.

Coefficients and per-row vectors may have leading axes, one entry for each of several stacked fits.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.linalg

from robustcvx.arrays import Array
from robustcvx.data.threads import parallel_map


class Matrix:
    """An n × p matrix X."""

    shape: tuple[int, int]

    def dot(self, coef: Array) -> Array:
        """X c."""
        raise NotImplementedError

    def tdot(self, values: Array) -> Array:
        """Xᵀ v."""
        raise NotImplementedError

    def gram(self, weights: Array) -> Array:
        """Xᵀ diag(w) X."""
        raise NotImplementedError

    def take(self, which: Any) -> Array:
        """Some rows, as a plain array."""
        raise NotImplementedError

    def times(self, factors: Array) -> Matrix:
        """X diag(factors)."""
        return (
            Dense(self.dense().T * factors[:, None]) if self.shape[0] < 2000 else ColumnScaled(self, factors)
        )

    def mixed(self, basis: Array) -> Matrix:
        """X · basis, multiplied out, so that its normal equations are as well conditioned as it is."""
        return Dense(self.dot(basis.T))

    def dense(self) -> Array:
        return self.take(slice(None))

    def lengths(self, directions: Array) -> Array:
        """For each row, the length of its products with the rows of ``directions``."""
        products = self.dot(directions)
        return np.sqrt(np.einsum("ij,ij->j", products, products))


class Dense(Matrix):
    def __init__(self, columns: Array) -> None:
        self.columns = columns  #: p × n
        self.shape = columns.shape[::-1]

    def dot(self, coef: Array) -> Array:
        return coef @ self.columns

    def tdot(self, values: Array) -> Array:
        return values @ self.columns.T

    def gram(self, weights: Array) -> Array:
        count, size = self.shape
        if weights.ndim == 1:
            if count < 500 or size < 16 or weights.min() < 0:
                return (self.columns * weights) @ self.columns.T
            if 2 * np.count_nonzero(weights) < count:
                used = np.flatnonzero(weights)
                rooted = self.columns[:, used] * np.sqrt(weights[used])
            else:
                rooted = self.columns * np.sqrt(weights)
            return rooted @ rooted.T  # BLAS does half the work for a product with its own transpose
        if count * size * size > 1 << 23:
            return np.stack([self.gram(row) for row in weights])
        products, where = self._products
        return (weights @ products.T)[..., where]

    @functools.cached_property
    def _products(self) -> tuple[Array, Array]:
        size = self.shape[1]
        first, second = np.triu_indices(size)
        where = np.empty((size, size), int)
        where[first, second] = where[second, first] = np.arange(len(first))
        return self.columns[first] * self.columns[second], where

    def take(self, which: Any) -> Array:
        return self.columns[:, which].T


class WithOnes(Matrix):
    """A column of ones, then X."""

    def __init__(self, inner: Matrix) -> None:
        self.inner, self.shape = inner, (inner.shape[0], inner.shape[1] + 1)

    def dot(self, coef: Array) -> Array:
        values = self.inner.dot(coef[..., 1:])
        values += coef[..., :1]
        return values

    def tdot(self, values: Array) -> Array:
        return np.concatenate([values.sum(axis=-1, keepdims=True), self.inner.tdot(values)], axis=-1)

    def gram(self, weights: Array) -> Array:
        gram = np.empty((*weights.shape[:-1], self.shape[1], self.shape[1]))
        gram[..., 0, :] = gram[..., :, 0] = self.tdot(weights)
        gram[..., 1:, 1:] = self.inner.gram(weights)
        return gram

    def take(self, which: Any) -> Array:
        return np.insert(self.inner.take(which), 0, 1.0, axis=1)


class ColumnScaled(Matrix):
    """X diag(factors)."""

    def __init__(self, inner: Matrix, factors: Array) -> None:
        self.inner, self.factors, self.shape = inner, factors, inner.shape

    def dot(self, coef: Array) -> Array:
        return self.inner.dot(coef * self.factors)

    def tdot(self, values: Array) -> Array:
        return self.inner.tdot(values) * self.factors

    def gram(self, weights: Array) -> Array:
        return self.inner.gram(weights) * self.factors * self.factors[:, None]

    def take(self, which: Any) -> Array:
        return self.inner.take(which) * self.factors


class RowScaled(Matrix):
    """diag(factors) X."""

    def __init__(self, inner: Matrix, factors: Array) -> None:
        self.inner, self.factors, self.shape = inner, factors, inner.shape

    def dot(self, coef: Array) -> Array:
        return self.inner.dot(coef) * self.factors

    def tdot(self, values: Array) -> Array:
        return self.inner.tdot(values * self.factors)

    def gram(self, weights: Array) -> Array:
        return self.inner.gram(weights * self.factors * self.factors)

    def take(self, which: Any) -> Array:
        return self.inner.take(which) * self.factors[which, None]


class Diagonal(Matrix):
    """Several matrices down a diagonal: the rows of several fits, each with its own coefficients."""

    def __init__(self, parts: Sequence[Matrix]) -> None:
        self.parts = parts
        self.rows = slices([part.shape[0] for part in parts])
        self.coefs = slices([part.shape[1] for part in parts])
        self.shape = self.rows[-1].stop, self.coefs[-1].stop

    def dot(self, coef: Array) -> Array:
        return np.concatenate([part.dot(coef[at]) for part, at in zip(self.parts, self.coefs, strict=True)])

    def tdot(self, values: Array) -> Array:
        return np.concatenate([part.tdot(values[at]) for part, at in zip(self.parts, self.rows, strict=True)])

    def gram(self, weights: Array) -> Array:
        return diagonal([part.gram(weights[at]) for part, at in zip(self.parts, self.rows, strict=True)])


class Rebuilt(Matrix):
    """A tall matrix whose blocks are built again for each product, so that it is never held whole."""

    def __init__(self, build: Callable[[Any], Matrix], shape: tuple[int, int], block: int) -> None:
        self.build, self.shape = build, shape
        self.blocks = [slice(at, at + block) for at in range(0, shape[0], block)]

    def _each(self, function: Callable[[Matrix, slice], Array]) -> list[Array]:
        return parallel_map(lambda at: function(self.build(at), at), self.blocks)

    def dot(self, coef: Array) -> Array:
        return np.concatenate(self._each(lambda part, _: part.dot(coef)), axis=-1)

    def tdot(self, values: Array) -> Array:
        return np.sum(self._each(lambda part, at: part.tdot(values[..., at])), axis=0)

    def gram(self, weights: Array) -> Array:
        return np.sum(self._each(lambda part, at: part.gram(weights[..., at])), axis=0)

    def take(self, which: Any) -> Array:
        return self.build(which).dense()

    def lengths(self, directions: Array) -> Array:
        return np.concatenate(self._each(lambda part, _: part.lengths(directions)))


def slices(sizes: Sequence[int]) -> list[slice]:
    """Consecutive slices of the given lengths."""
    found, at = [], 0
    for size in sizes:
        found.append(slice(at, at + size))
        at += size
    return found


def diagonal(blocks: Sequence[Array]) -> Array:
    return blocks[0] if len(blocks) == 1 else scipy.linalg.block_diag(*blocks)
