"""A fit's covariance, of the kind that was asked for or that the fit calls for."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from robustcvx.arrays import Array, r_factor
from robustcvx.errors import SpecError, real_number
from robustcvx.stats import bootstrap
from robustcvx.stats.covariance import moments
from robustcvx.stats.diagnosis import fitting_kind
from robustcvx.stats.residuals import Residuals
from robustcvx.terms.losses import L2


class Uncertainty(NamedTuple):
    """The inner coefficients' covariance is factor · factorᵀ, which loses no digits when transformed."""

    kind: str
    factor: Array
    freedom: float
    free: Array  #: directions (as columns) that nothing determines
    noise: float  #: the standard deviation of a new reading about the curve, in the units of y
    offset: float  #: the middle of such readings, less the curve

    def multiplier(self, level: float) -> float:
        return float(stdtrit(self.freedom, 0.5 + real_number("level", level, above=0, below=1) / 2))


def uncertainty(residuals: Residuals, kind: str | None) -> Uncertainty:
    loss, statement = residuals.loss, residuals.statement
    if not loss.is_sum:
        raise SpecError("Linf has no valid intervals: its fit rests on a few extreme rows. Use another loss.")
    if residuals.total <= residuals.parameters * (1 + 1e-9):
        raise SpecError(
            f"No interval is valid: the weights (or rows) sum to {residuals.total:g}, and "
            f"{residuals.parameters:g} parameters were fitted. "
            "Weights are frequencies; for relative error bars, use sigma."
        )
    basis, asked = residuals.frame.basis, kind
    is_held = statement is not None and statement.needs_bootstrap
    if kind in (None, "bootstrap"):
        # Least squares keeps its classical errors, which are what every other tool and table reports.
        kind = "iid" if isinstance(loss, L2) and asked is None else fitting_kind(residuals)
        kind = "sandwich" if kind == "iid" and (loss.level != 0.5 or asked) else kind
    sigma = 1.0 if residuals.block.sigma is None else float(np.median(residuals.block.sigma))
    noise = residuals.scale
    if isinstance(loss, L2):
        noise = np.sqrt(
            residuals.mean(residuals.r**2) * residuals.total / (residuals.total - residuals.parameters)
        )
    rest = residuals.free, float(noise * sigma), residuals.centre * sigma
    if noise == 0:
        return Uncertainty(asked or "iid", np.zeros((len(basis), 1)), residuals.total, *rest)
    found = moments(residuals, kind)
    if asked == "bootstrap" or (asked is None and is_held):
        is_refitted = asked == "bootstrap" and not is_held
        steps = bootstrap.by_refits(residuals) if is_refitted else bootstrap.by_model(residuals, found)
        freedom = residuals.total - residuals.parameters if is_refitted else found.freedom
        return Uncertainty("bootstrap", r_factor(steps).T / np.sqrt(len(steps)), freedom, *rest)
    values, vectors = np.linalg.eigh(found.variance)
    factor = basis @ (residuals.inverse(found.hessian) @ (vectors * np.sqrt(np.maximum(values, 0))))
    return Uncertainty(kind, factor, found.freedom, *rest)
