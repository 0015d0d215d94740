"""One verified local minimum of a smooth loss on a nonlinear model, within the parameters' bounds."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from robustcvx.arrays import EPS, Array, clip, r_factor, total, weighted
from robustcvx.convex.newton import curvatures
from robustcvx.convex.start import ABOVE_ROUNDING
from robustcvx.data.rows import Block, Sums
from robustcvx.errors import SolverError
from robustcvx.models.differences import precision
from robustcvx.nonconvex.scipy_fit import LeastSquares, rooted, triangle
from robustcvx.scale import median_scale, rounding
from robustcvx.task import Task, scaled_residuals
from robustcvx.terms.losses import Loss

_FAR = 1e6  #: SciPy compares whole costs, so it sees no residual on a tail beyond this many f_scale


class Scale(NamedTuple):
    unit: float  #: a typical residual, never zero
    noise: float  #: the rounding error of a residual


class Surface:
    """The residuals of a task as a function of its coefficients."""

    def __init__(self, task: Task) -> None:
        self.task, self.design = task, task.design
        self.steps = np.zeros(task.design.size)

    def sum(self, function: Callable[[Block], Sums]) -> Sums:
        """Rows in memory go to the user's function all at once, since it may couple them."""
        rows = self.task.rows
        return rows.sum(function) if rows.is_lazy else function(rows.held)

    def residuals(self, block: Block, coef: Array) -> Array:
        return scaled_residuals(self.design, coef, block)

    def jacobian(self, block: Block, coef: Array) -> Array:
        """The derivatives of the fitted values over sigma."""
        matrix = self.design.matrix(block.x, coef, steps=self.steps)
        if not np.isfinite(matrix).all():
            raise SolverError(f"The model's derivatives are not finite at {self.describe(coef)}. Add bounds.")
        return matrix if block.sigma is None else matrix / block.sigma[:, None]

    def describe(self, coef: Array) -> str:
        named = zip(self.design.names, self.design.report(coef), strict=True)
        return ", ".join(f"{name} = {value:.6g}" for name, value in named)

    def scale(self, coef: Array) -> Scale:
        block = self.task.rows.held
        fitted = self.design.predict(block.x, coef)
        sigma = 1.0 if block.sigma is None else block.sigma
        noise = rounding(fitted / sigma).item()
        unit = max(median_scale((block.y - fitted) / sigma, block.weights).item(), ABOVE_ROUNDING * noise)
        return Scale(unit, noise if precision(fitted) == EPS else noise * precision(fitted) / EPS / 32)

    def objective(self, loss: Loss, coef: Array) -> float:
        def each(block: Block) -> Sums:
            values = loss.value(self.residuals(block, coef))
            return ([total(values, block.weights).item() if loss.is_sum else values.max()],)

        return float((np.sum if loss.is_sum else np.max)(self.sum(each)[0]))

    def change(self, loss: Loss, coef: Array, new: Array) -> float:
        """The objective at ``new`` less that at ``coef``, added up row by row; infinite where not finite."""

        def each(block: Block) -> Sums:
            before, after = self.design.predict(block.x, coef), self.design.predict(block.x, new)
            sigma = 1.0 if block.sigma is None else block.sigma
            return (
                total(
                    loss.change((block.y - before) / sigma, (before - after) / sigma), block.weights
                ).item(),
            )

        change = self.sum(each)[0] if loss.is_sum else self.objective(loss, new) - self.objective(loss, coef)
        return float(change) if np.isfinite(change) else np.inf


def descend(surface: Surface, loss: Loss, coef: Array, solver: LeastSquares, is_near: bool = False) -> Array:
    """SciPy's minimum, sharpened by Newton steps. It is accepted only if no step along ours lowers it.

    From a start that ``is_near``, the Newton steps are first tried alone.
    """
    if is_near:
        scale = surface.scale(coef)
        coef, _, size = _sharpen(surface, loss, coef, scale)
        if size <= 1e-6 * scale.unit + scale.noise:
            return coef
    for _ in range(6):
        coef = _scipy(surface, loss, coef, solver)
        scale = surface.scale(coef)
        coef, delta, size = _sharpen(surface, loss, coef, scale)
        if size <= 1e-6 * scale.unit + scale.noise:
            return coef
        trials = [clip(coef + delta / 4**power, *surface.design.limits) for power in range(14)]
        changes = [surface.change(loss, coef, trial) for trial in trials]
        slack = (1e-10 + scale.noise / scale.unit) * loss.cost(scale.unit) * surface.task.rows.total
        if min(changes) > -slack:
            return coef
        coef = trials[int(np.argmin(changes))]
    raise SolverError(
        f"No minimum was reached: the objective still falls at {surface.describe(coef)}. "
        "The best fit may lie at infinity: add bounds, fix a parameter, or start nearer."
    )


def _scipy(surface: Surface, loss: Loss, start: Array, solver: LeastSquares) -> Array:
    """Runs on steps from ``start``, each in units that change the fit by about a typical residual."""
    scale, size = surface.scale(start), surface.task.rows.total
    far = _FAR * max(scale.unit, loss.reach)
    norm = np.sqrt(2 * size * loss.cost(scale.unit))

    def residuals(block: Block, coef: Array) -> Array:
        r = surface.residuals(block, coef)
        if np.abs(r).max() > far:
            first = surface.residuals(block, start)
            moved = surface.design.predict(block.x, start) - surface.design.predict(block.x, coef)
            moved = moved if block.sigma is None else moved / block.sigma
            r = np.where(np.abs(first) > far, np.copysign(far, first) + moved, r)
        return r

    def factor(coef: Array) -> Array:
        def each(block: Block) -> Sums:
            root, slope = rooted(loss, residuals(block, coef), block.weights)
            columns = np.vstack([root, surface.jacobian(block, coef).T * -slope]).T
            return ([r_factor(columns)],)

        return triangle(surface.sum(each)[0]) / norm

    first = factor(start)
    lengths = np.linalg.norm(first, axis=0)
    units = np.where(lengths > 1e-150, 1 / lengths, np.where(start != 0, np.abs(start), 1.0))
    limits = surface.design.limits

    def at(z: Array) -> Array:
        return clip(start + units * z, *limits)

    def cost(z: Array) -> float:
        coef, zero = at(z), loss.value(np.zeros(1))
        (value,) = surface.sum(lambda b: (total(loss.value(residuals(b, coef)) - zero, b.weights).item(),))
        return float(value / norm / norm)

    def jacobian(z: Array) -> Array:
        return (factor(at(z)) if z.any() else first) * units

    settings = {"ftol": 1e-10, "xtol": 1e-13, "gtol": 1e-13, "x_scale": "jac", "max_nfev": 1500}
    z, _ = solver.run(cost, jacobian, np.zeros(len(start)), bounds=(limits - start) / units, **settings)
    coef = at(z)
    return coef if surface.change(loss, start, coef) <= 0 else start


def _sharpen(surface: Surface, loss: Loss, coef: Array, scale: Scale) -> tuple[Array, Array, float]:
    """Gauss-Newton steps while they shrink. Also the next step, and how far it would move the fit."""
    delta, size = _newton_step(surface, loss, coef, scale.unit)
    slack = (1e-12 + scale.noise / scale.unit) * loss.cost(scale.unit) * surface.task.rows.total
    for _ in range(30):
        trial = clip(coef + delta, *surface.design.limits)
        if surface.change(loss, coef, trial) > slack:
            break
        if size <= 1e-8 * scale.unit + scale.noise / 64:
            return trial, delta, size
        new_delta, new_size = _newton_step(surface, loss, trial, scale.unit)
        if new_size >= size:
            break
        coef, delta, size = trial, new_delta, new_size
    return coef, delta, size


def _newton_step(surface: Surface, loss: Loss, coef: Array, unit: float) -> tuple[Array, float]:
    """The step with the loss's own curvature where that is positive, landing exactly on bounds that hold."""

    def each(block: Block) -> Sums:
        r, matrix = surface.residuals(block, coef), surface.jacobian(block, coef)
        weights = weighted(np.maximum(curvatures(loss, r, 1), loss.weight(r)), block.weights)
        factor = r_factor((matrix.T * np.sqrt(weights)).T)
        missing = weights - weighted(curvatures(loss, r, 1e-3), block.weights)
        return weighted(loss.slope(r), block.weights) @ matrix, [factor], (matrix.T * missing) @ matrix

    pull, factors, missing = surface.sum(each)
    factor, (low, high) = np.vstack(factors), surface.design.limits
    lengths = np.linalg.norm(factor, axis=0)
    close = 1e-5 * unit * np.sqrt(surface.task.rows.total) / lengths
    bound = np.where(pull < 0, low, high)
    is_held = np.abs(bound - coef) <= np.where(lengths > 0, close, 0)
    delta = np.where(is_held & np.isfinite(bound), bound - coef, 0.0)
    free = ~is_held & (lengths > 0)
    if not free.any():
        return delta, 0.0
    _, stretch, directions = np.linalg.svd(factor[:, free] / lengths[free], full_matrices=False)
    kept = stretch > 1e-9 * stretch[0]
    whitening = directions[kept].T / stretch[kept] / lengths[free, None]
    values, vectors = np.linalg.eigh(
        np.eye(kept.sum()) - whitening.T @ missing[np.ix_(free, free)] @ whitening
    )
    gradient = whitening.T @ pull[free]
    delta[free] = whitening @ vectors @ (vectors.T @ gradient / np.where(values > 1e-3, values, 1.0))
    return delta, float(np.linalg.norm(gradient) / np.sqrt(surface.task.rows.total))
