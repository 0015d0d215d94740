"""Exact order statistics of rows that are seen only one block at a time."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from robustcvx.arrays import Array, total
from robustcvx.data.rows import Rows, Sums

Values = tuple[Array, Array | None]


def quantile(values: Array, weights: Array | None, share: float = 0.5) -> Array:
    """The quantile over the last axis (kept), with weights as copies; the midpoint where it is not unique."""
    count = values.shape[-1]
    if weights is None:
        high = min(int(share * count + 1e-9), count - 1)
        ordered = np.partition(values, high, axis=-1)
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


def value_at(
    sweep: Callable[[Callable[[Any], Sums]], Sums],
    read: Callable[[Any], Values],
    sample: Values,
    share: float,
) -> float:
    """The quantile of ``read(block)`` over all blocks. The sample brackets it, and a pass collects that."""
    margin = 2.5 / np.sqrt(len(sample[0]))
    while True:
        low = quantile(*sample, share - margin).item() if share > margin else -np.inf
        high = quantile(*sample, share + margin).item() if share + margin < 1 else np.inf

        def collect(block: Any, low: float = low, high: float = high) -> Sums:
            values, weights = read(block)
            inside = np.flatnonzero((values > low) & (values < high))
            masks = (values < low, values <= low, values >= high, values > high)
            counts = [np.count_nonzero(m) if weights is None else total(m, weights).item() for m in masks]
            kept = np.ones(len(inside)) if weights is None else weights[inside]
            return np.array(counts, float), [values[inside]], [kept]

        (under, up_to, from_high, over), inner, inner_weights = sweep(collect)
        at_high = from_high - over if high > low else 0.0  # ties at the ends are counted, not collected
        values = np.concatenate([[-np.inf, low, high, np.inf], *inner])
        weights = np.concatenate([[under, up_to - under, at_high, over], *inner_weights])
        found = quantile(values[weights > 0], weights[weights > 0], share).item()
        if np.isfinite(found) or margin > 1:
            return float(found)
        margin *= 4


def distinct_quantiles(rows: Rows, column: int, shares: Array) -> Array:
    """Quantiles of the distinct values in one column of x.

    Beyond memory, values are taken to be all distinct when nearly all of the sample's are.
    """

    def read(block: Any) -> Values:
        return block.x.reshape(len(block.y), -1)[:, column], None

    sample = read(rows.held)[0]
    distinct = np.unique(sample)
    if len(sample) == rows.count:
        return np.quantile(distinct, shares)
    if len(distinct) < 0.99 * len(sample):
        (parts,) = rows.sum(lambda block: ([np.unique(read(block)[0])],))
        return np.quantile(np.unique(np.concatenate(parts)), shares)
    margin = 3 / np.sqrt(len(sample))
    lows = np.where(shares > margin, np.quantile(sample, np.clip(shares - margin, 0, 1)), -np.inf)
    highs = np.where(shares < 1 - margin, np.quantile(sample, np.clip(shares + margin, 0, 1)), np.inf)

    def collect(block: Any) -> Sums:
        ordered = np.sort(read(block)[0])
        first, last = np.searchsorted(ordered, lows), np.searchsorted(ordered, highs, "right")
        return first, *([ordered[a:b].copy()] for a, b in zip(first, last, strict=True))

    before, *brackets = rows.sum(collect)
    inside = [np.sort(np.concatenate(parts)) for parts in brackets]
    ranks = shares * (rows.count - 1) - before
    return np.array([np.interp(k, np.arange(len(v)), v) for k, v in zip(ranks, inside, strict=True)])
