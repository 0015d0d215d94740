"""Cross-validation, scored by a bounded loss at one scale, so that outliers cannot pick the model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from robustcvx.arrays import Array, weighted
from robustcvx.convex.autoscale import block_scale, is_sound
from robustcvx.data.rows import Block, Rows
from robustcvx.errors import SpecError
from robustcvx.refits import refits
from robustcvx.scale import median_scale, rounding
from robustcvx.task import Solution, Task, scaled_residuals
from robustcvx.terms.losses import Loss
from robustcvx.terms.scaled import Tukey

FOLDS = 5
MOST_ROWS = 20_000  #: beyond this many rows, a sample of them is cross-validated


class Folds:
    """Every fifth distinct row in the order of x, so that folds depend on neither row order nor repeats."""

    def __init__(self, rows: Rows, most: int = MOST_ROWS) -> None:
        self.block: Block = rows.sample(most)
        self.rows = Rows(self.block)
        ranks = np.unique(np.c_[self.block.x, self.block.y], axis=0, return_inverse=True)[1].ravel()
        self.fold = ranks % FOLDS
        self.factors = (self.fold != np.arange(self.fold.max() + 1)[:, None]) * (FOLDS / (FOLDS - 1))
        self.noise = rounding(
            np.quantile(np.abs(self.block.y / (1.0 if self.block.sigma is None else self.block.sigma)), [0.7])
        ).item()

    def residuals(self, task: Task, solution: Solution) -> Array:
        """Each row's residual from the refit without its fold; huge where that refit failed."""
        r = np.empty(len(self.fold))
        for fold, coef in enumerate(refits(task.replace(rows=self.rows), solution, self.factors)):
            if np.isfinite(coef).all():
                r[self.fold == fold] = scaled_residuals(task.design, coef, self.block)[self.fold == fold]
            else:
                r[self.fold == fold] = np.nan
        return np.nan_to_num(r, nan=1e150, posinf=1e150, neginf=-1e150)

    def scores(self, residuals: Sequence[Array], loss: Loss) -> tuple[Array, float]:
        """Each candidate's mean loss, and the common scale. Quantiles are judged by their own loss."""
        r, weights = np.array(residuals), self.block.weights
        scales = median_scale(r, weights)[:, 0]
        best, scale = r[np.argmin(scales)], float(scales.min())
        if not is_sound(self.block, np.array([scale]), self.noise, 1, 0):
            scale = max(block_scale(self.block, best, 0), 1e5 * self.noise)
        if loss.level != 0.5:
            values = (
                loss.change(best, r - best) + loss.value(np.clip(best, -10 * scale, 10 * scale))
            ) / scale
        else:
            values = Tukey(Tukey.customary).value(r / scale)
        return weighted(values, weights).sum(axis=1) / self.block.total, scale


def rank(fitted: Sequence[tuple[Task, Solution]]) -> tuple[Array, float]:
    """The cross-validated score of each fit, and the scale that they share."""
    first = fitted[0][0]
    for at, (task, _) in enumerate(fitted):
        pairs = zip(first.rows.held[1:], task.rows.held[1:], strict=True)
        if not all(one is other or np.array_equal(one, other) for one, other in pairs):  # type: ignore[arg-type]
            raise SpecError(
                f"select compares fits of the same data, but spec {at} has other y, sigma or weights."
            )
    folds, found = Folds(first.rows), []
    for task, solution in fitted:
        folds.block = task.rows.sample(MOST_ROWS)  # the specs may use different columns of x
        folds.rows = Rows(folds.block)
        found.append(folds.residuals(task, solution))
    is_one_level = len({task.loss.level for task, _ in fitted}) == 1
    return folds.scores(found, first.loss if is_one_level else Tukey())


@dataclass(frozen=True, repr=False)
class Selection:
    """The result of `select`. ``fits`` and ``scores`` are in the order of the specs; lower is better."""

    fits: list[Any]
    scores: Array
    scale: float

    @property
    def best(self) -> Any:
        """The `Fit` with the lowest score; of equal ones, the first."""
        return self.fits[first_best(self.scores)]

    def __repr__(self) -> str:
        lines = [f"Cross-validation in {FOLDS} folds, at scale {self.scale:.4g}", "rank  spec     score  fit"]
        for place, at in enumerate(np.argsort(self.scores.round(9), kind="stable"), 1):
            spec = self.fits[at].spec
            stated = ", ".join(map(repr, (spec.model, spec.loss, *spec.constraints, *spec.penalties)))
            lines.append(f"{place:>4}  {at:>4}  {self.scores[at]:8.5f}  {stated}")
        return "\n".join(lines)


def first_best(scores: Array) -> int:
    return int(np.argmax(scores <= scores.min() + 1e-9))
