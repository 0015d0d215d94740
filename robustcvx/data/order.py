"""Exact order statistics of rows that are seen only one block at a time."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from robustcvx.arrays import Array
from robustcvx.data.rows import Rows, Sums


def quantile(values: Array, weights: Array | None, share: float = 0.5) -> Array:
    """The quantile over the last axis (kept), with weights as copies; the midpoint where it is not unique."""
    count = values.shape[-1]
    if weights is None:
        high = min(int(share * count + 1e-9), count - 1)
        ordered = values.copy()
        ordered.partition(high)
        above = ordered[..., high : high + 1]
        if high == 0 or abs(share * count - high) > 1e-9:
            return above
        return 0.5 * np.maximum.reduce(ordered[..., :high], axis=-1, keepdims=True) + 0.5 * above
    values, weights = np.broadcast_arrays(values, weights)
    order = np.argsort(values, axis=-1)
    reached = np.cumsum(np.take_along_axis(weights, order, -1), axis=-1)
    target, slack = share * reached[..., -1:], 1e-12 * reached[..., -1:]
    ends = [
        np.minimum((reached < target + side).sum(-1, keepdims=True), count - 1) for side in (-slack, slack)
    ]
    low, above = (np.take_along_axis(values, np.take_along_axis(order, end, -1), -1) for end in ends)
    return 0.5 * low + 0.5 * above


def median_of(
    sweep: Callable[[Callable[[Array, Array | None], Sums]], Sums], guess: float, margin: float
) -> float:
    """The median of values that ``sweep`` shows, with their weights, one block at a time.

    A pass counts the values outside guess ± margin, and collects those inside. A miss widens the margin.
    """
    while True:
        low, high = guess - margin, guess + margin

        def collect(values: Array, weights: Array | None, low: float = low, high: float = high) -> Sums:
            under, over = values < low, values > high
            inside = np.flatnonzero(~(under | over))
            if weights is None:
                return np.array([np.count_nonzero(under), np.count_nonzero(over)]), [values[inside]], []
            return np.array([weights @ under, weights @ over]), [values[inside]], [weights[inside]]

        (under, over), inner, inner_weights = sweep(collect)
        values = np.concatenate(inner)
        weights = np.concatenate(inner_weights) if inner_weights else None
        between = len(values) if weights is None else weights.sum()
        share = (over + between - under) / 2 / max(between, 1e-300)
        if 1e-9 < share < 1 - 1e-9:
            return quantile(values, weights, share).item()
        if not margin < np.inf:
            return np.nan
        margin = 8 * margin if 0 < margin < 100 * guess else np.inf


def distinct_quantiles(rows: Rows, column: int, shares: Array) -> Array:
    """Quantiles of the distinct values in one column of x.

    Beyond memory, values are taken to be all distinct when nearly all of the sample's are.
    """

    def read(block: Any) -> Array:
        return block.x.reshape(len(block.y), -1)[:, column]

    sample = read(rows.held)
    distinct = np.unique(sample)
    if len(sample) == rows.count:
        return np.quantile(distinct, shares)
    if len(distinct) < 0.99 * len(sample):
        (parts,) = rows.sum(lambda block: ([np.unique(read(block))],))
        return np.quantile(np.unique(np.concatenate(parts)), shares)
    margin = 3 / np.sqrt(len(sample))
    lows = np.where(shares > margin, np.quantile(sample, np.clip(shares - margin, 0, 1)), -np.inf)
    highs = np.where(shares < 1 - margin, np.quantile(sample, np.clip(shares + margin, 0, 1)), np.inf)

    def collect(block: Any) -> Sums:
        ordered = np.sort(read(block))
        first, last = np.searchsorted(ordered, lows), np.searchsorted(ordered, highs, "right")
        return first, *([ordered[a:b].copy()] for a, b in zip(first, last, strict=True))

    before, *brackets = rows.sum(collect)
    inside = [np.sort(np.concatenate(parts)) for parts in brackets]
    ranks = shares * (rows.count - 1) - before
    return np.array([np.interp(k, np.arange(len(v)), v) for k, v in zip(ranks, inside, strict=True)])
