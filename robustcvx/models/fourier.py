"""Periodic curves."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from robustcvx.arrays import Array
from robustcvx.data.columns import position
from robustcvx.errors import SpecError, real_number, whole_number
from robustcvx.models.base import Model, Pieces

MAX_HARMONICS = 500
_MAX_PIECES = 20_000


@dataclass(frozen=True, repr=False)
class Fourier(Model):
    """A constant, then cos(2πkx / period) and sin(2πkx / period) for k = 1 to ``harmonics``.

    Parameters
    ----------
    harmonics : int
    period : float
        In the units of x; in days if x holds dates.
    """

    harmonics: int
    period: float

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(
            harmonics=whole_number("harmonics", self.harmonics, 1, MAX_HARMONICS),
            period=real_number("period", position("period", self.period), above=0),
        )

    def size(self, columns: int) -> int:
        return 2 * self.harmonics + 1

    def matrix(self, x: Array, derivative: int = 0) -> Array:
        turn = np.exp(2j * np.pi * (np.fmod(x, self.period) / self.period))
        columns = np.empty((2 * self.harmonics + 1, len(x)))
        columns[0] = derivative == 0
        wave = turn
        for k in range(1, self.harmonics + 1):
            value = wave * np.complex128(2j * np.pi * k / self.period) ** derivative if derivative else wave
            columns[2 * k - 1], columns[2 * k] = value.real, value.imag
            wave = wave * turn
        return columns.T

    def parameter_names(self, size: int) -> list[str]:
        return ["constant"] + [f"{wave}{k + 1}" for k in range(self.harmonics) for wave in ("cos", "sin")]

    def constant(self, sample: Array) -> Array:
        return np.eye(1, sample.shape[1])[0]

    def pieces(self, low: float, high: float) -> Pieces:
        count = np.ceil((high - low) / self.period * self.harmonics)  # one wave of the fastest per piece
        if count > _MAX_PIECES:
            raise SpecError(f"{self!r} has too many waves on ({low:g}, {high:g}). Give on= one period.")
        return Pieces(np.linspace(low, high, int(count) + 1)[1:-1], 20, is_exact=False)

    def explain_rank(self, distinct: int, free: Array) -> str:
        return "x falls on too few phases of the period: use fewer harmonics"
