"""What every model is, and sums of models."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from robustcvx.arrays import Array
from robustcvx.data.order import distinct_quantiles
from robustcvx.data.rows import Rows
from robustcvx.errors import SpecError, brief
from robustcvx.models.matrix import Dense, Matrix
from robustcvx.stated import Stated

MAX_COEFFICIENTS = 2000


class Setting(NamedTuple):
    """What a model may know of the data when it settles its defaults."""

    rows: Rows
    columns: tuple[int, ...]  #: the columns of x that the model sees
    names: tuple[str, ...]  #: their names
    domain: tuple[float, float]  #: covers the first of them, and every x that a constraint names

    def quantiles(self, shares: Array) -> Array:
        return distinct_quantiles(self.rows, self.columns[0], shares)


class Pieces(NamedTuple):
    """Between ``breaks``, a curve is a polynomial of ``degree``, or equals one to rounding error."""

    breaks: Array
    degree: int
    is_exact: bool = True


@dataclass(frozen=True, repr=False)
class Model(Stated):
    """A curve that is linear in its coefficients. A new model defines `matrix`; the rest is optional.

    Parameters
    ----------
    name : str, optional
        What ``term=`` calls this model in a sum.
    column : int or str, optional
        The column of x that it is a function of.
    """

    name: str | None = field(default=None, kw_only=True)
    column: int | str | None = field(default=None, kw_only=True)

    is_linear: ClassVar[bool] = True
    takes_one_column: ClassVar[bool] = True  #: if so, x arrives with shape (n,)

    def __post_init__(self) -> None:
        if self.name is not None and (not isinstance(self.name, str) or self.name in ("", "all")):
            raise SpecError(f"A model's name must be text other than 'all', not {brief(self.name)}.")
        if isinstance(self.column, bool) or not isinstance(self.column, int | np.integer | str | None):
            raise SpecError(f"A model's column must be a position or a name, not {brief(self.column)}.")

    def matrix(self, x: Array, derivative: int = 0) -> Array:
        """The basis functions, or their derivatives, at x: one row per x, one column per coefficient."""
        raise NotImplementedError(f"{type(self).__name__} must define matrix(x, derivative)")

    def size(self, columns: int) -> int | None:
        """The number of coefficients, if it is known without calling `matrix`."""
        return None

    def settle(self, setting: Setting) -> Self:
        """This model with every default that depends on the data filled in."""
        return self

    def operator(self, x: Array) -> Matrix:
        """`matrix` in the form that multiplies fastest."""
        return Dense(np.ascontiguousarray(np.asarray(self.matrix(x, 0), float).T))

    def parameter_names(self, size: int) -> list[str]:
        return [f"c{at}" for at in range(size)]

    def report(self) -> Array | None:
        """The matrix that turns coefficients of `matrix` into the reported ones, if they differ."""
        return None

    def constant(self, sample: Array) -> Array | None:
        """The coefficients of the curve f = 1, if any. ``sample`` is `matrix` at some rows, or at none."""
        if len(sample) < 2:
            return None
        flat = np.flatnonzero((sample == sample[0]).all(axis=0) & (sample[0] != 0))
        return np.eye(sample.shape[1])[flat[0]] / sample[0, flat[0]] if len(flat) else None

    def pieces(self, low: float, high: float) -> Pieces | None:
        """The polynomial pieces on an interval. Without them, shapes can hold only at given points."""
        return None

    def to_numpy(self, coef: Array) -> Any:
        raise SpecError(f"{self!r} has no NumPy or SciPy form. Use fit.predict, or fit.coef.")

    def explain_rank(self, distinct: int, free: Array) -> str | None:
        """Advice for when the data do not determine the coefficients marked in ``free``."""
        return None

    @property
    def terms(self) -> tuple[Model, ...]:
        return (self,)

    def __add__(self, other: Model) -> Sum:
        return Sum((*self.terms, *other.terms)) if isinstance(other, Model) else NotImplemented

    def replace(self, **fields: Any) -> Self:
        return dataclasses.replace(self, **fields)


@dataclass(frozen=True, repr=False)
class Sum(Model):
    """Models added together, as ``a + b`` makes them."""

    parts: tuple[Model, ...]

    def __post_init__(self) -> None:
        self._set(parts=tuple(self.parts))
        names = [part.name for part in self.parts if part.name is not None]
        if len(set(names)) < len(names):
            raise SpecError(f"The terms of a model need distinct names, not {names}.")

    @property
    def terms(self) -> tuple[Model, ...]:
        return self.parts

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.parts))
