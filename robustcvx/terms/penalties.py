"""Penalties: a strength times the sum of squares, or of magnitudes, of some linear functions of the curve."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import ClassVar, Literal

import numpy as np

from robustcvx.arrays import Array, r_factor
from robustcvx.errors import SpecError, real_number, whole_number
from robustcvx.stated import Stated
from robustcvx.terms.curve import MAX_DERIVATIVE, Affine


@dataclass(frozen=True, repr=False)
class Penalty(Stated):
    """The base of the penalties. A new one defines `rows`.

    Parameters
    ----------
    strength : float or "auto"
        ``"auto"`` chooses it by robust cross-validation.
    term : str, optional
        On a sum of models, the term to penalise; by default all.
    """

    strength: float | Literal["auto"]
    term: str | int | None = field(default=None, kw_only=True)

    is_squared: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if not (isinstance(self.strength, str) and self.strength == "auto"):
            self._set(strength=real_number('strength (or "auto")', self.strength))
            if float(self.strength) < 0:
                raise SpecError(f"strength must be 0 or more, not {self.strength:g}.")

    def rows(self, curve: Affine) -> Array:
        """The affine functions to penalise; here the reported coefficients, less their constant part."""
        design, rows = curve.design, curve.coef()
        is_chosen = np.zeros(len(rows), bool)
        for term in design.select(self.term):
            is_chosen[term.reported] = True
        if design.constant is not None:
            unit = design.report_matrix @ design.constant
            rows = rows - np.outer(unit, unit @ rows) / (unit @ unit)
            is_chosen &= (unit == 0) | (np.count_nonzero(unit) > 1)
        return rows[is_chosen]


@dataclass(frozen=True, repr=False)
class Ridge(Penalty):
    """strength × Σc², sparing the constant (for a spline, the coefficients' mean). See `Penalty`."""


@dataclass(frozen=True, repr=False)
class Lasso(Penalty):
    """strength × Σ|c|, sparing the constant (for a spline, the coefficients' mean). See `Penalty`."""

    is_squared: ClassVar[bool] = False


@dataclass(frozen=True, repr=False)
class Roughness(Penalty):
    """strength × ∫(f⁽ᵒʳᵈᵉʳ⁾)² over the domain; for several columns, the sum of theirs. See `Penalty`."""

    order: int = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(order=whole_number("order", self.order, 0, MAX_DERIVATIVE))

    def rows(self, curve: Affine) -> Array:
        terms = curve.design.select(self.term)
        if len({term.columns for term in terms}) == 1:
            return self._rows(curve, self.term)
        return np.vstack([self._rows(curve, at) for at, term in enumerate(terms) if len(term.columns) == 1])

    def _rows(self, curve: Affine, term: str | int | None) -> Array:
        low, high = curve.design.axis(term).domain
        pieces = curve.design.pieces(low, high, term)
        if pieces and pieces.is_exact and len(pieces.breaks) > 2 and self.order > pieces.degree:
            raise SpecError(f"{self!r} needs a spline of degree {self.order} or more. Or lower its order.")
        points, weights = curve.quadrature(low, high, term)
        return r_factor(np.sqrt(weights)[:, None] * curve.along(points, self.order, term))
