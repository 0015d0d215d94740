"""`scipy.optimize.least_squares` on a problem of any height.

With t = sign(r)·√(2·w·loss(r)), the objective is ‖t‖²/2. The triangular factor of the columns [t, ∂t/∂z]
has p + 1 rows and gives the same cost, gradient and Gauss-Newton matrix, so SciPy gets only that.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from robustcvx.arrays import Array, r_factor, weighted
from robustcvx.convex.engine import Optimum
from robustcvx.convex.newton import joint_model, objective_change
from robustcvx.convex.steps import cholesky
from robustcvx.convex.system import Part
from robustcvx.errors import SolverError, SpecError, unknown
from robustcvx.running import tick
from robustcvx.terms.losses import Loss

OPTIONS = ("ftol", "xtol", "gtol", "max_nfev", "verbose", "x_scale", "tr_solver", "tr_options")


@dataclass(frozen=True)
class LeastSquares:
    name: str = "trf"
    options: Mapping[str, Any] | None = None

    def run(
        self, cost: Callable[[Array], float], factor: Callable[[Array], Array], start: Array, **settings: Any
    ) -> tuple[Array, bool]:
        """Where SciPy stops, and whether it thinks that it converged. Both functions are normalised."""
        from scipy.optimize import least_squares

        if strange := [name for name in self.options or () if name not in OPTIONS]:
            raise unknown(f"entry in solver_options for {self.name}:", strange[0], OPTIONS)

        def residuals(z: Array) -> Array:
            tick("iterations")
            value = 2 * cost(z)
            return np.sqrt(max(value, 0) if np.isfinite(value) else 1e300) * np.eye(1, len(z) + 1)[0]

        try:
            found = least_squares(
                residuals, start, factor, method=self.name, **settings | dict(self.options or {})
            )
        except (ValueError, TypeError, np.linalg.LinAlgError) as error:
            if isinstance(error, SpecError):
                raise
            kind = SpecError if self.options else SolverError
            raise kind(f"least_squares failed with solver_options {self.options}: {error}") from error
        tick("rounds")
        if found.status == 0 and "max_nfev" in (self.options or ()):
            raise SolverError(f"{self.name} used up max_nfev in solver_options before it converged.")
        return found.x, found.status > 0


def rooted(loss: Loss, r: Array, weights: Array | None) -> tuple[Array, Array]:
    """t, and its derivative in r."""
    root = np.copysign(np.sqrt(2 * np.maximum(loss.value(r) - loss.value(np.zeros(1)), 0)), r)
    is_tiny = np.abs(r) <= 1e-7 * loss.reach if np.isfinite(loss.reach) else root == 0
    slope = np.where(is_tiny, np.sqrt(loss.weight(np.zeros(1))), loss.slope(r) / root)
    scale = None if weights is None else np.sqrt(weights)
    return weighted(root, scale), weighted(slope, scale)


def triangle(blocks: list[Array]) -> Array:
    """The Jacobian to go with the residuals (‖t‖, 0, ..., 0), from the blocks' factors of [t, ∂t/∂z]."""
    factor = r_factor(np.vstack(blocks)) if len(blocks) > 1 else blocks[0]
    square = np.zeros((factor.shape[1], factor.shape[1]))
    square[: len(factor)] = factor
    square[0] *= np.copysign(1, square[0, 0])
    return square[:, 1:]


def finish_linear(part: Part, pilot: Optimum, solver: LeastSquares) -> Optimum:
    """The final answer for a linear model, from the pilot's minimum, by the normal equations' factor."""
    unit = min(pilot.unit, part.loss.reach)
    size = part.system.rows.total * unit * unit

    def change(step: Array) -> float:
        return objective_change([part], pilot.z, unit * step).item() if step.any() else 0.0

    def factor(step: Array) -> Array:
        pull, hessian = joint_model([part], pilot.z + unit * step, 1)
        first = -pull * unit / size / np.sqrt(1 + 2 * change(step) / size)
        rest = cholesky(hessian * unit * unit / size - np.outer(first, first) + 1e-10 * np.eye(len(pull)))
        return np.vstack([first, np.eye(len(pull)) if rest is None else np.tril(rest).T])

    start = np.zeros(len(pilot.z))
    step, _ = solver.run(
        lambda step: 0.5 + change(step) / size, factor, start, gtol=1e-8, ftol=1e-12, xtol=1e-9
    )
    return Optimum(pilot.z + unit * step, [pilot.losses[0] + change(step)], pilot.unit)
