"""Losses that are least squares near zero, and leave it at a residual of ``f_scale``."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np

from robustcvx.arrays import Array, clip
from robustcvx.errors import SpecError, brief, real_number, users_code
from robustcvx.running import CVXPY_LOCK
from robustcvx.terms.losses import Loss, weighted_sum

_PROBES = np.array([0.23, 0.71, 1.37, 3.1])


@dataclass(frozen=True, repr=False)
class ScaledLoss(Loss):
    """C²·rho(r / C), where C is ``f_scale`` and rho(u) is even, and u²/2 near 0.

    A new loss defines `rho`, `psi` and `psi_prime`. A convex one also defines `atom`; one that is
    not sets ``is_convex = False``.

    Parameters
    ----------
    f_scale : float, optional
        The residual at which the loss leaves least squares. By default it follows the noise.
    efficiency : float
        With the automatic ``f_scale``, the efficiency at normal noise. Lower is more resistant.
    """

    f_scale: float | None = None
    efficiency: float = field(default=0.95, kw_only=True)

    #: The customary rounded constant for 95% efficiency, where there is one.
    customary: ClassVar[float | None] = None
    #: Where the linear and quadratic pieces of rho meet, if it is made of such pieces.
    joints: ClassVar[tuple[float, ...] | None] = None

    def __post_init__(self) -> None:
        self._set(efficiency=real_number("efficiency", self.efficiency, above=0, below=1))
        if self.f_scale is not None:
            self._set(f_scale=real_number("f_scale", self.f_scale, above=0))
            real_number("f_scale", self.f_scale, above=1e-140, below=1e140)  # its square must be a float too
            if self.efficiency != 0.95:
                raise SpecError(
                    "Give f_scale or efficiency, not both: efficiency sets the automatic f_scale."
                )
        elif self.efficiency != 0.95:
            _ = self.tuning

    def rho(self, u: Array) -> Array:
        raise NotImplementedError

    def psi(self, u: Array) -> Array:
        """The derivative of `rho`."""
        raise NotImplementedError

    def psi_prime(self, u: Array) -> Array:
        """The second derivative of `rho`."""
        raise NotImplementedError

    def atom(self, u: Any) -> Any:
        """`rho` as an elementwise cvxpy expression."""
        raise SpecError(f"{self!r} is convex, so it must define atom(u); or set is_convex = False.")

    def check(self) -> None:
        if self.is_builtin:
            return
        with users_code(f"The loss {self!r}, which needs rho, psi and psi_prime,"), CVXPY_LOCK:
            if order := self._broken_derivative():
                lower, upper = ("rho", "psi", "psi_prime")[order - 1 : order + 1]
                raise SpecError(f"The {upper} of {self!r} is not the derivative of its {lower}.")
            if not np.allclose(self.rho(_PROBES), self.rho(-_PROBES)):
                raise SpecError(f"The rho of {self!r} must be even. ConvexLoss takes other losses.")
            if self.is_convex:
                import cvxpy as cp

                if not np.allclose(self.atom(cp.Constant(_PROBES)).value, self.rho(_PROBES)):
                    raise SpecError(f"The atom of {self!r} has other values than its rho.")

    def _broken_derivative(self) -> int:
        """1 if `psi` is not the derivative of `rho`, 2 if `psi_prime` is not that of `psi`, and else 0."""
        for order, (lower, upper) in enumerate([(self.rho, self.psi), (self.psi, self.psi_prime)], 1):
            slopes = (lower(_PROBES + 1e-6) - lower(_PROBES - 1e-6)) / 2e-6
            if not np.allclose(slopes, upper(_PROBES), rtol=1e-3, atol=1e-6):
                return order
        return 0

    @property
    def needs_scale(self) -> bool:
        return self.f_scale is None

    @property
    def reach(self) -> Any:
        return self.f_scale

    @property
    def breaks(self) -> tuple[float, ...] | None:
        return None if self.joints is None else tuple(joint * self.reach for joint in self.joints)

    @functools.cached_property
    def tuning(self) -> float:
        """``f_scale``, in units of the noise, that gives the efficiency asked for."""
        if self.customary is not None and self.efficiency == 0.95:
            return self.customary
        noise = (np.arange(4000) + 0.5) * (9 / 4000)
        density = np.exp(-0.5 * noise**2)
        density /= density.sum()

        def efficiency(constant: float) -> float:
            slopes = self.psi(noise / constant)
            return float((density @ (noise * slopes)) ** 2 / (density @ slopes**2))

        low, high = 0.01, 1000.0
        if not efficiency(low) < self.efficiency < efficiency(high):
            raise SpecError(
                f"efficiency of {type(self).__name__} must be between {efficiency(low):.3f} and 1, "
                f"not {self.efficiency:g}. Or give f_scale."
            )
        for _ in range(45):
            middle = (low * high) ** 0.5
            low, high = (middle, high) if efficiency(middle) < self.efficiency else (low, middle)
        return float(middle)

    def at(self, f_scale: Any) -> Self:
        """This loss with a given ``f_scale``, which may be a column of them for stacked fits."""
        other = object.__new__(type(self))
        other.__dict__.update(self.__dict__, f_scale=f_scale, efficiency=0.95)
        return other

    def _unit(self, r: Array) -> Array:
        return clip(r * (1 / self.reach), -1e70, 1e70)  # beyond, the fourth power would overflow

    def value(self, r: Array) -> Array:
        u = self._unit(r)
        values = self.reach * self.reach * self.rho(u)
        if self.is_convex and np.abs(u).max(initial=0) == 1e70:
            values = values + np.where(np.abs(u) == 1e70, r - u * self.reach, 0) * self.slope(r)
        return values

    def slope(self, r: Array) -> Array:
        return self.reach * self.psi(self._unit(r))

    def curvature(self, r: Array) -> Array:
        return self.psi_prime(self._unit(r))

    def weight(self, r: Array) -> Array:
        u = clip(np.abs(r) * (1 / self.reach), 1e-9, 1e70)
        return self.psi(u) / u

    def expression(self, r: Any, weights: Array | None, unit: float = 1.0, cost: float = 1.0) -> Any:
        return self.reach * self.reach / cost * weighted_sum(self.atom(unit / self.reach * r), weights)


@dataclass(frozen=True, repr=False)
class Huber(ScaledLoss):
    """Least squares up to ``f_scale``, and linear beyond. See `ScaledLoss` for the parameters."""

    customary: ClassVar[float] = 1.345
    joints: ClassVar[tuple[float, ...]] = (-1.0, 1.0)

    def rho(self, u: Array) -> Array:
        held = self.psi(u)
        return held * (u - 0.5 * held)

    def psi(self, u: Array) -> Array:
        return clip(u, -1.0, 1.0)

    def psi_prime(self, u: Array) -> Array:
        return (np.abs(u) <= 1).astype(float)

    def atom(self, u: Any) -> Any:
        import cvxpy as cp

        return cp.huber(u, 1) / 2

    def value(self, r: Array) -> Array:
        held = self.slope(r)
        return held * (r - 0.5 * held)

    def slope(self, r: Array) -> Array:
        return clip(r, -self.reach, self.reach)

    def curvature(self, r: Array) -> Array:
        return (np.abs(r) <= self.reach).astype(float)

    def weight(self, r: Array) -> Array:
        return self.reach / np.maximum(np.abs(r), self.reach)

    def expression(self, r: Any, weights: Array | None, unit: float = 1.0, cost: float = 1.0) -> Any:
        import cvxpy as cp

        return 0.5 * unit * unit / cost * weighted_sum(cp.huber(r, self.reach / unit), weights)


@dataclass(frozen=True, repr=False)
class SoftL1(ScaledLoss):
    """A smooth Huber, with rho = √(1 + u²) − 1. See `ScaledLoss` for the parameters."""

    def rho(self, u: Array) -> Array:
        squared = u * u
        return squared / (np.sqrt(1 + squared) + 1)

    def psi(self, u: Array) -> Array:
        return u / np.sqrt(1 + u * u)

    def psi_prime(self, u: Array) -> Array:
        grown = 1 + u * u
        return 1 / (grown * np.sqrt(grown))

    def atom(self, u: Any) -> Any:
        import cvxpy as cp

        return cp.norm(cp.vstack([np.ones(u.shape), u]), 2, axis=0) - 1


@dataclass(frozen=True, repr=False)
class Cauchy(ScaledLoss):
    """rho = ln(1 + u²)/2: far rows pull less and less. See `ScaledLoss` for the parameters."""

    is_convex: ClassVar[bool] = False

    def rho(self, u: Array) -> Array:
        return 0.5 * np.log1p(u * u)

    def psi(self, u: Array) -> Array:
        return u / (1 + u * u)

    def psi_prime(self, u: Array) -> Array:
        weight = 1 / (1 + u * u)
        return weight * (2 * weight - 1)


@dataclass(frozen=True, repr=False)
class Arctan(ScaledLoss):
    """rho = arctan(u²)/2: no row costs more than a fixed amount. See `ScaledLoss` for the parameters."""

    is_convex: ClassVar[bool] = False

    def rho(self, u: Array) -> Array:
        return 0.5 * np.arctan(u * u)

    def psi(self, u: Array) -> Array:
        return u / (1 + np.square(u * u))

    def psi_prime(self, u: Array) -> Array:
        weight = 1 / (1 + np.square(u * u))
        return weight * (4 * weight - 3)


@dataclass(frozen=True, repr=False)
class Tukey(ScaledLoss):
    """The bisquare, which ignores rows beyond ``f_scale``. With the automatic scale, the MM estimator."""

    is_convex: ClassVar[bool] = False
    customary: ClassVar[float] = 4.685061

    def rho(self, u: Array) -> Array:
        z = np.minimum(u * u, 1.0)
        return z * (0.5 + z * (z / 6 - 0.5))

    def psi(self, u: Array) -> Array:
        return u * np.square(np.maximum(1 - u * u, 0.0))

    def psi_prime(self, u: Array) -> Array:
        rest = np.maximum(1 - u * u, 0.0)
        return rest * (5 * rest - 4)


@dataclass(frozen=True, repr=False, init=False)
class SmoothLoss(ScaledLoss):
    """Any smooth loss, convex or not, written as for `scipy.optimize.least_squares`.

    Parameters
    ----------
    rho : callable
        Maps z = (r / f_scale)², a vector, to three rows: ρ(z), ρ′(z) and ρ″(z).
    f_scale, efficiency
        As for `ScaledLoss`.
    """

    function: Callable[[Array], Any] = field(kw_only=True)

    is_convex: ClassVar[bool] = False

    def __init__(
        self, rho: Callable[[Array], Any], f_scale: float | None = None, *, efficiency: float = 0.95
    ):
        if not callable(rho):
            raise SpecError(f"SmoothLoss needs a function of z, not {brief(rho)}.")
        self._set(function=rho, f_scale=f_scale, efficiency=efficiency)
        self.__post_init__()
        if order := self._broken_derivative():
            raise SpecError(
                f"Row {order} of the rho of {self!r} is not the derivative in z of the row before."
            )

    def _rows(self, u: Array) -> Array:
        with users_code(f"The rho of {self!r}"):
            rows = np.asarray(self.function(np.square(u).ravel()), float)
        if rows.shape != (3, u.size):
            raise SpecError(f"The rho of {self!r} must return shape (3, len(z)), not {rows.shape}.")
        return rows.reshape(3, *u.shape)

    def rho(self, u: Array) -> Array:
        return 0.5 * self._rows(u)[0]

    def psi(self, u: Array) -> Array:
        return u * self._rows(u)[1]

    def psi_prime(self, u: Array) -> Array:
        rows = self._rows(u)
        return rows[1] + 2 * u * u * rows[2]
