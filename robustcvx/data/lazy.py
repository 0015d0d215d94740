"""Rows that stay in a memory map or a Dask array, and are read one block at a time."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from robustcvx.arrays import Array
from robustcvx.data.checks import usable_rows
from robustcvx.data.columns import to_floats
from robustcvx.data.rows import BLOCK, Block, Rows, Sums, join, merge, spread_indices
from robustcvx.data.threads import parallel_map
from robustcvx.errors import SpecError, require
from robustcvx.running import running, tick

SAMPLE = 200_000
_STRETCH = 100  #: the sample comes in runs of neighbours, so that correlated noise shows in it
_MAPPED_CHUNK = 1 << 17


class LazyRows(Rows):
    """One pass at the start checks every row, and brings back the counts, ranges and a sample."""

    is_lazy = True

    def __init__(self, fields: Sequence[Any], omit: bool) -> None:
        self.fields = _aligned(fields)
        self.omit = omit
        self.changes: tuple[Callable[[Block], Block], ...] = ()
        share = SAMPLE / max(len(self.fields[1]), 1)
        survey = self.sum(functools.partial(_survey, share), 8 * BLOCK)
        if not survey:
            raise SpecError("No rows are left to fit: every row is missing or has weight 0.")
        self.count, self.total, lows, highs, sample = survey
        self.range = np.min(lows, axis=0), np.max(highs, axis=0)
        self.held = join(sample)

    def sum(self, function: Callable[[Block], Sums], block: int = BLOCK) -> Sums:
        tick("passes")
        task = functools.partial(_chunk_sum, function, block, self.omit, self.changes)
        y = self.fields[1]
        if not _is_dask(y):
            starts = range(0, len(y), _MAPPED_CHUNK)
            return merge(parallel_map(lambda at: task(at, *self._slices(at)), starts))
        dask = require("dask", "dask")
        offsets = np.cumsum((0, *y.chunks[0][:-1])).tolist()
        run = dask.delayed(task, pure=False)
        tasks = [run(*arguments) for arguments in zip(offsets, *self._chunks(), strict=True)]
        return merge(dask.compute(*tasks))

    def _slices(self, start: int) -> list[Any]:
        return [None if field is None else field[start : start + _MAPPED_CHUNK] for field in self.fields]

    def _chunks(self) -> list[Any]:
        """Optimised one by one, columns with a common source would each compute it."""
        count = len(self.fields[1].chunks[0])
        return [
            [None] * count if field is None else field.to_delayed(optimize_graph=False).ravel()
            for field in self.fields
        ]

    def changed(self, change: Callable[[Block], Block]) -> Rows:
        other = copy.copy(self)
        other.changes = (*self.changes, change)
        other.held = change(self.held)
        return other

    def per_row(self, function: Callable[[Block], Array], fill: Any) -> Any:
        """One value for each row of the input, as a Dask array if the input is one."""
        task = functools.partial(_chunk_values, function, fill)
        y = self.fields[1]
        if not _is_dask(y):
            starts = range(0, len(y), _MAPPED_CHUNK)
            return np.concatenate([task(*self._slices(at)) for at in starts])
        arguments = [part for field in self.fields for part in (field, _axes(field))]
        blockwise = require("dask.array", "dask").blockwise
        return blockwise(task, "i", *arguments, concatenate=True, meta=np.full(0, fill))


def _axes(field: Any) -> str | None:
    return None if field is None else "ij"[: field.ndim]


def _is_dask(field: Any) -> bool:
    return hasattr(field, "dask")


def _aligned(fields: Sequence[Any]) -> list[Any]:
    """If any field is a Dask array, all become Dask arrays with the same chunks of whole rows."""
    leader = next((field for field in fields if _is_dask(field)), None)
    if leader is None:
        return list(fields)
    array = require("dask.array", "dask")

    def chunked(field: Any) -> Any:
        chunks = (leader.chunks[0], *field.shape[1:])
        return field.rechunk(chunks) if _is_dask(field) else array.from_array(field, chunks, name=False)

    return [None if field is None else chunked(field) for field in fields]


def _read(fields: Sequence[Any]) -> tuple[Block, Array | None]:
    """A chunk as float64, and the rows of it that a mask hides."""
    masks = [np.ma.getmaskarray(field) for field in fields if np.ma.is_masked(field)]
    masked = np.any([mask.reshape(len(mask), -1).any(axis=1) for mask in masks], axis=0) if masks else None
    plain = [None if field is None else np.asarray(field) for field in fields]
    floats = [field if field is None or field.dtype == float else to_floats(field) for field in plain]
    return Block(*floats), masked  # type: ignore[arg-type]


def _chunk_sum(
    function: Callable[[Block], Sums],
    size: int,
    omit: bool,
    changes: Sequence[Callable[[Block], Block]],
    offset: int,
    *fields: Any,
) -> Sums:
    with running():
        chunk, masked = _read(fields)
        used = usable_rows(chunk, masked, omit, offset)
        chunk = chunk if used is None else chunk.take(used)
        for change in changes:
            chunk = change(chunk)
        return merge(function(block) for block in chunk.split(size))


def _chunk_values(function: Callable[[Block], Array], fill: Any, *fields: Any) -> Array:
    with running():
        chunk, masked = _read(fields)
        return fill_rows(function, chunk, masked, fill)


def fill_rows(function: Callable[[Block], Array], rows: Block, masked: Array | None, fill: Any) -> Array:
    """``function`` of the rows with nothing missing, and ``fill`` at the others."""
    whole = np.isfinite(rows.y) if masked is None else np.isfinite(rows.y) & ~masked
    for field in (rows.x, rows.sigma, rows.weights):
        if field is not None:
            whole &= np.isfinite(field) if field.ndim == 1 else np.isfinite(field).all(axis=1)
    if len(whole) and whole.all():
        return function(rows)
    values = np.full(len(whole), fill)
    if whole.any():
        values[whole] = function(rows.take(whole))
    return values


def _survey(share: float, block: Block) -> Sums:
    count = len(block.y)
    x = block.x.reshape(count, -1)
    wanted = min(int(np.ceil(count * share)), count)
    stretches = -(-wanted // _STRETCH)
    length = wanted // stretches
    firsts = length * spread_indices(count // length, stretches)
    sample = block.take(
        np.arange(count) if wanted == count else (firsts[:, None] + np.arange(length)).ravel()
    )
    return count, block.total, [x.min(axis=0)], [x.max(axis=0)], [sample]
