"""A straight line, or a plane."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import ClassVar, Self

import numpy as np

from robustcvx.arrays import Array
from robustcvx.errors import SpecError, brief
from robustcvx.models.base import Model, Pieces, Setting
from robustcvx.models.matrix import Dense, Matrix, WithOnes


@dataclass(frozen=True, repr=False)
class Linear(Model):
    """The intercept, then one coefficient per column of x.

    Parameters
    ----------
    intercept : bool
        False makes the fit pass through the origin.
    """

    intercept: bool = True
    #: Columns far from zero are centred inside, so that a large offset costs no accuracy.
    centres: tuple[float, ...] = field(default=(), kw_only=True, repr=False)
    labels: tuple[str, ...] = field(default=(), kw_only=True, repr=False)

    takes_one_column: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.intercept not in (True, False):
            raise SpecError(f"intercept must be True or False, not {brief(self.intercept)}.")
        self._set(intercept=bool(self.intercept))

    def size(self, columns: int) -> int:
        return self.intercept + columns

    def settle(self, setting: Setting) -> Self:
        if self.centres:
            return self
        x = setting.rows.sample(101).x
        x = np.sort(x.reshape(len(x), -1)[:, setting.columns], axis=0)
        low, middle, high = x[[len(x) // 4, len(x) // 2, 3 * len(x) // 4]]
        is_offset = self.intercept & (np.abs(middle) > high - low)
        return self.replace(centres=tuple(np.where(is_offset, middle, 0.0).tolist()), labels=setting.names)

    def operator(self, x: Array) -> Matrix:
        if len(self.centres) < 12 or len(x) < 2000:
            return super().operator(x)
        columns = Dense((x - self.centres if any(self.centres) else x).T)  # a transposed copy would cost more
        return WithOnes(columns) if self.intercept else columns

    def matrix(self, x: Array, derivative: int = 0) -> Array:
        width = len(self.centres)
        columns = np.empty((self.intercept + width, len(x)))
        columns[: self.intercept] = derivative == 0
        if derivative == 0:
            np.subtract(x.reshape(-1, width).T, np.array(self.centres)[:, None], out=columns[-width:])
        else:
            columns[-width:] = derivative == 1
        return columns.T

    def parameter_names(self, size: int) -> list[str]:
        return ["intercept"] * self.intercept + list(self.labels)

    def report(self) -> Array | None:
        if not self.intercept:
            return None
        report = np.eye(len(self.centres) + 1)
        report[0, 1:] = np.negative(self.centres)
        return report

    def constant(self, sample: Array) -> Array | None:
        return np.eye(1, sample.shape[1])[0] if self.intercept else None

    def pieces(self, low: float, high: float) -> Pieces:
        return Pieces(np.empty(0), 1)
