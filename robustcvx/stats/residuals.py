"""A fit's residuals and tangent, and the noise that they show."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from robustcvx.arrays import Array, weighted
from robustcvx.convex.autoscale import block_scale, is_sound
from robustcvx.convex.linear import stated
from robustcvx.convex.statement import Statement
from robustcvx.convex.system import Frame, System, View, plain_operator
from robustcvx.convex.whitening import whiten
from robustcvx.data.order import quantile
from robustcvx.data.rows import Rows
from robustcvx.nonconvex.sequential import tangent_statement
from robustcvx.scale import NORMAL_MEDIAN, median_scale, on_curve_limit, rounding
from robustcvx.task import Solution, Task
from robustcvx.terms.losses import L2
from robustcvx.terms.scaled import ScaledLoss

_NONLINEAR_RANK = 2e-8  #: finite differences cannot tell a weaker direction from none


class Residuals:
    """On all rows; or, beyond memory, on a large sample that stands for them."""

    def __init__(self, task: Task, solution: Solution) -> None:
        self.task, self.solution, self.loss = task, solution, solution.loss
        self.block = task.rows.sample(task.rows.count)
        self.weights, self.total = self.block.weights, task.rows.total
        fitted = task.design.predict(self.block.x, solution.coef)
        sigma = 1.0 if self.block.sigma is None else self.block.sigma
        self.r, self.noise = (self.block.y - fitted) / sigma, rounding(fitted / sigma).item()

    def mean(self, values: Array) -> float:
        return float(np.average(values, weights=self.weights))

    @functools.cached_property
    def statement(self) -> Statement | None:
        """The constraints and penalties; for a nonlinear model, in steps from the solution."""
        if self.task.is_plain:
            return None
        return (
            stated([self.task])
            if self.task.design.is_linear
            else tangent_statement(self.task, self.solution.coef)
        )

    @functools.cached_property
    def _tangent(self) -> tuple[Frame, View, Array, Array]:
        """The frame, the view, the directions that the rows leave free, and the units that those are in."""
        design, block = self.task.design, self.block
        if design.is_linear:
            system, free = whiten(Rows(block), design.operator, design.size, design.block)
            return system.frame, system.whole, free[:, :0], np.ones(design.size)
        block = block._replace(
            x=np.nan_to_num(design.matrix(block.x, self.solution.coef), posinf=0, neginf=0)
        )
        scale = 1.0 if block.sigma is None else 1 / block.sigma
        factor = np.linalg.qr(
            (block.x.T * scale * np.sqrt(weighted(np.ones(1), self.weights) / self.total)).T, mode="r"
        )
        lengths = np.linalg.norm(factor, axis=0)
        lengths = np.where(lengths > 0, lengths, 1.0)
        _, stretch, directions = np.linalg.svd(factor / lengths)
        stretch = np.pad(stretch, (0, design.size - len(stretch)))
        is_free = stretch <= _NONLINEAR_RANK * stretch[0]
        basis = directions.T / np.where(is_free, 1.0, stretch) / lengths[:, None]
        system = System(Rows(block), Frame(plain_operator, basis, design.block))
        return system.frame, system.whole, directions.T[:, is_free], lengths

    @property
    def frame(self) -> Frame:
        return self._tangent[0]

    @property
    def view(self) -> View:
        """The derivatives of the fitted values over sigma, in working coefficients."""
        return self._tangent[1]

    def gram(self, factors: Array) -> Array:
        return self.view.matrix.gram(weighted(factors, self.weights))

    @functools.cached_property
    def plain_gram(self) -> Array:
        return self.view.gram()

    @functools.cached_property
    def free(self) -> Array:
        """Directions of the inner coefficients (as columns) that nothing in the problem determines."""
        free = self._tangent[2]
        if free.size and self.statement is not None:
            held = np.r_[self.statement.determining_rows(), np.zeros((1, len(free)))] / self._tangent[3]
            held = held / np.maximum(np.linalg.norm(held, axis=1, keepdims=True), 1e-300)
            _, stretch, directions = np.linalg.svd(held @ free)
            free = free @ directions[int((stretch > 1e-6).sum()) :].T
        return np.where(np.abs(free) > 1e-4, free, 0) / self._tangent[3][:, None]

    @functools.cached_property
    def stiffness(self) -> Array:
        """The Hessian of the quadratic penalties."""
        size = self.task.design.size
        rows = (
            np.empty((0, size))
            if self.statement is None
            else self.statement.squares[:, :-1] @ self.frame.basis
        )
        return 2 * rows.T @ rows

    def inverse(self, hessian: Array) -> Array:
        """The inverse of a Hessian plus the penalties', within the equality constraints."""
        hessian, allowed = hessian + self.stiffness, np.eye(len(hessian))
        equalities = [
            c.rows[:, :-1] for c in (self.statement.conditions if self.statement else ()) if c.is_equality
        ]
        if sum(map(len, equalities)):
            rows = np.vstack(equalities) @ self.frame.basis
            _, stretch, directions = np.linalg.svd(
                rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-300)
            )
            allowed = directions[int((stretch > 1e-10).sum()) :].T
        values, vectors = np.linalg.eigh(allowed.T @ hessian @ allowed)
        vectors = allowed @ vectors
        least = 1e-13 * np.trace(hessian - self.stiffness) + 1e-15 * values.max(initial=0)
        return (vectors / np.where(values > least, values, np.inf)) @ vectors.T

    @functools.cached_property
    def parameters(self) -> float:
        """The effective number of fitted parameters."""
        design = self.task.design
        if self.task.is_plain and design.is_linear:
            return float(design.size)
        unit = max(median_scale(self.r, self.weights).item(), 1e4 * self.noise)
        hessian = self.plain_gram * (2 * self.loss.cost(unit) / unit / unit if self.loss.is_sum else 1 / unit)
        count = float(np.sum(self.inverse(hessian) * hessian))
        if self.statement is not None and self.statement.has_functions:
            count = min(count, int(np.count_nonzero(self.solution.coef)))
        return round(count, 6)

    @functools.cached_property
    def free_weights(self) -> Array:
        """The weights without the rows that a kink, or nearly one, makes the curve pass through."""
        weights = np.ones(len(self.r)) if self.weights is None else self.weights.copy()
        to_drop = min(self.parameters * self.total / self.task.rows.size, 0.99 * self.total)
        on_curve = np.abs(self.r) <= 1e-7 * median_scale(self.r, self.weights) + self.noise
        if (on_weight := weights[on_curve].sum()) > to_drop:  # their order is only rounding
            weights[on_curve] *= 1 - to_drop / on_weight
            return weights
        count = min(int(np.ceil(self.parameters)), len(weights) - 1)
        nearest = np.argpartition(np.abs(self.r), count)[:count]
        nearest = nearest[np.argsort(np.abs(self.r[nearest]))]
        weights[nearest] = np.clip(np.cumsum(weights[nearest]) - to_drop, 0, weights[nearest])
        return weights

    @functools.cached_property
    def is_sharp(self) -> bool:
        """Whether the loss has a kink at zero, or bends within a small part of the noise."""
        if self.loss.slopes is not None or self.loss.is_opaque or not self.loss.is_sum:
            return self.loss.slopes is not None
        return bool(self.loss.is_convex and self.loss.reach < 0.3 * median_scale(self.r, self.weights).item())

    @functools.cached_property
    def centre(self) -> float:
        """The middle of the residuals, which an asymmetric loss moves off zero."""
        is_even = self.loss.level == 0.5 and self.loss.is_sum and not self.loss.is_opaque
        return 0.0 if is_even else quantile(self.r, self.weights).item()

    @functools.cached_property
    def scale(self) -> float:
        """The noise's σ: robust, and corrected for the fitted parameters."""
        if self.solution.is_exact:
            return 0.0
        count, r = self.task.rows.size, self.r - self.centre
        if (self.is_sharp and self.loss.level == 0.5) or 2 * self.parameters > count:
            share = min(0.5 + self.parameters / count / 2, 1)  # the median of the rows off the curve
            scale = quantile(np.abs(r), self.weights, share).item() / NORMAL_MEDIAN
        else:
            scale = median_scale(r, self.weights).item() * np.sqrt(count / max(count - self.parameters, 1))
        if is_sound(self.block, np.array([scale]), self.noise, 1, 0):
            return float(scale)
        return block_scale(self.block, r, int(self.parameters))

    def weigher(self) -> Callable[[Array], Array]:
        """r ↦ a row's weight next to one on the curve; for a kinked loss, next to one a scale away."""
        loss, scale = self.loss, self.scale
        if isinstance(loss, ScaledLoss | L2):
            return lambda r: loss.weight(r) / loss.weight(np.zeros(1))
        if not loss.is_sum:
            return np.ones_like
        if scale == 0:
            on_curve = self.on_curve
            return lambda r: (np.abs(r) <= on_curve).astype(float)

        def weigh(r: Array) -> Array:
            near, far = np.copysign(scale, r), np.copysign(np.maximum(np.abs(r), scale), r)
            return np.nan_to_num(np.minimum(loss.weight(far) / loss.weight(near), 1.0), nan=1.0)

        return weigh

    @property
    def on_curve(self) -> float:
        """Up to this size, a residual is rounding."""
        return on_curve_limit(
            self.block.y if self.block.sigma is None else self.block.y / self.block.sigma, self.noise
        )
