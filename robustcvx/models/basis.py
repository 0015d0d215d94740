"""A linear model on the user's own basis functions."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from robustcvx.arrays import Array
from robustcvx.errors import SpecError, brief, users_code
from robustcvx.models.base import Model, Setting
from robustcvx.models.differences import x_derivative


@dataclass(frozen=True, repr=False)
class Basis(Model):
    """One coefficient per column of ``fn(x)``.

    Parameters
    ----------
    fn : callable
        Takes x and returns an (n, p) array. Each row must depend on its own x alone.
    """

    fn: Callable[[Array], Any]

    takes_one_column: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if not callable(self.fn):
            raise SpecError(f"Basis needs a function of x, not {brief(self.fn)}. For a matrix, use Linear.")

    def settle(self, setting: Setting) -> Self:
        x = setting.rows.sample(64).x
        x = x if self.column is None else x.reshape(len(x), -1)[:, setting.columns[0]]
        whole, part = self.matrix(x), slice(len(x) // 3, None if len(x) < 4 else -1)
        some = self.matrix(x[part])
        if some.shape != whole[part].shape or (abs(some - whole[part]) > 1e-6 * abs(whole).max(axis=0)).any():
            raise SpecError(
                f"Each row of {self!r} must depend on its own x alone, or predictions would be wrong. "
                "Compute means, ranges and the like outside the function."
            )
        return self

    def matrix(self, x: Array, derivative: int = 0) -> Array:
        if derivative:
            return x_derivative(self.matrix, x, derivative)
        with users_code(f"The function of {self!r}"):
            values = np.asarray(self.fn(x.copy()))
            values = values.astype(float, casting="same_kind", copy=False)
        if values.ndim not in (1, 2) or len(values) != len(x):
            raise SpecError(f"{self!r} must return one row per x, ({len(x)}, p), not shape {values.shape}.")
        return values if values.ndim == 2 else values[:, None]
