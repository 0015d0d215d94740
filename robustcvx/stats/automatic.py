"""``degree="auto"`` and ``strength="auto"``: the values with the best robust cross-validation."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from robustcvx import fitting
from robustcvx.arrays import Array, weighted
from robustcvx.data.rows import Block, Rows
from robustcvx.errors import InfeasibleError, RobustCvxError, SpecError
from robustcvx.models.base import Sum
from robustcvx.running import progress, tick
from robustcvx.scale import median_scale
from robustcvx.spec import ProblemSpec, has_auto, with_strength
from robustcvx.stats.selection import Folds, first_best
from robustcvx.task import Solution, Task
from robustcvx.terms.constraints import Bounded, Shape
from robustcvx.terms.curve import Affine
from robustcvx.terms.scaled import Tukey

_DEGREES = (*range(9), 10, 12, 14, 16, 18, 20, 23, 26, 30, 35, 40, 46, 53, 60)
_DEGREE_ROWS = 4000  #: degrees are cross-validated on this many rows; with more, a score test may raise them


def with_choices(spec: ProblemSpec) -> ProblemSpec:
    """The spec with every automatic degree and strength chosen, one after the other."""
    degrees = [at for at, term in enumerate(spec.model.terms) if has_auto(term)]
    strengths = [at for at, penalty in enumerate(spec.penalties) if has_auto(penalty)]
    if not degrees and not strengths:
        return spec
    for at in degrees:
        spec = _with_degree(spec, at, min(3, _highest_degree(spec, at)))
    for at in strengths:
        spec = _with_strength(spec, at, 0.0)
    for at in degrees * min(len(degrees), 2):
        spec = _best_degree(spec, at)
    for at in strengths:
        spec = _with_strength(spec, at, float(np.median(_strengths(spec, at))))
    for at in strengths * min(len(strengths), 2):
        spec = _best_strength(spec, at)
    return spec


def _with_degree(spec: ProblemSpec, at: int, degree: int) -> ProblemSpec:
    terms = [
        term.replace(degree=degree) if place == at else term for place, term in enumerate(spec.model.terms)
    ]
    return spec.replace(model=terms[0] if len(terms) == 1 else Sum(tuple(terms)))


def _with_strength(spec: ProblemSpec, at: int, strength: float) -> ProblemSpec:
    penalties = list(spec.penalties)
    penalties[at] = with_strength(penalties[at], strength)
    return spec.replace(penalties=penalties)


def _highest_degree(spec: ProblemSpec, at: int) -> int:
    held, term = spec.data.rows.sample(_DEGREE_ROWS), spec.design.terms[at]
    others = spec.design.size - term.size
    rows = len(np.unique(np.c_[held.x, held.y], axis=0)) - others
    return max(min(len(np.unique(term.x(held.x))) - 1, max(rows // 4, min(rows - 3, 3), min(rows - 1, 1))), 0)


class _Trials:
    """The out-of-fold residuals of each value tried so far."""

    def __init__(self, folds: Folds, spec: ProblemSpec, fit: Callable[[Any], tuple[Task, Solution]]) -> None:
        self.folds, self.loss, self.fit = folds, spec.loss, fit
        self.found: dict[Any, Array] = {}
        self.error: RobustCvxError | None = None

    def add(self, value: Any) -> None:
        try:
            if value not in self.found:
                self.found[value] = self.folds.residuals(*self.fit(value))
        except (
            RobustCvxError
        ) as error:  # a degree may be too high for the data, or too low for the constraints
            tick()
            self.error = error if isinstance(error, InfeasibleError) else self.error or error

    def best(self, simplest_first: Callable[[Any], Any], slack: float = 0.0) -> Any:
        """The simplest value whose score is within a share ``slack`` of the lowest."""
        if not self.found:
            raise self.error or SpecError("There are too few rows to choose a degree or a strength.")
        values = sorted(self.found, key=simplest_first)
        scores = self.folds.scores([self.found[value] for value in values], self.loss)[0]
        return values[first_best(np.maximum(scores, scores.min() + slack * abs(scores.min())))]


def _best_degree(spec: ProblemSpec, at: int) -> ProblemSpec:
    folds, highest = Folds(spec.data.rows, _DEGREE_ROWS), _highest_degree(spec, at)

    def fit(degree: int) -> tuple[Task, Solution]:
        task = Task.of(_with_degree(spec, at, degree)).replace(rows=folds.rows)
        return task, fitting.fit(task, None)

    trials, degrees = _Trials(folds, spec, fit), [degree for degree in _DEGREES if degree <= highest]
    order = np.argsort(spec.design.terms[at].x(folds.block.x), kind="stable")
    is_shaped = any(isinstance(each, Shape) and not isinstance(each, Bounded) for each in spec.constraints)
    with progress(len(degrees), "degrees") as bar:
        for place, degree in enumerate(degrees):
            trials.add(degree)
            bar.update()
            if trials.found and place >= degrees.index(best := trials.best(int, 0.02 * is_shaped)) + 5:
                signs = np.sign(trials.found[best] - np.median(trials.found[best]))[order]
                # No pattern is left for more to find, or a shape forbids following it.
                if is_shaped or signs[1:] @ signs[:-1] < 2.5 * np.sqrt(len(signs)):
                    break
    best = trials.best(int)
    for degree in range(max(best - 1, 0), min(best + 1, highest) + 1):
        trials.add(degree)
    best = trials.best(int)
    if spec.data.rows.count > 2 * _DEGREE_ROWS and spec.design.is_linear and spec.loss.level == 0.5:
        best = _raised(spec, at, fit(best), min(highest, best + 20, _DEGREES[-1]), trials.found[best], folds)
    return _with_degree(spec, at, best)


def _raised(
    spec: ProblemSpec, at: int, fitted: tuple[Task, Solution], top: int, r: Array, folds: Folds
) -> int:
    """The degree that all rows support: one bisquare step on them tests each further term."""
    (small, solution), scale = fitted, median_scale(r, folds.block.weights).item()
    degree, large = int(small.design.terms[at].size - 1), _with_degree(spec, at, top).design
    if top <= degree or scale <= 1e5 * folds.noise or not small.is_plain:
        return degree
    loss = Tukey(Tukey.customary * scale)

    def each(block: Block) -> tuple[Any, ...]:
        sigma = 1.0 if block.sigma is None else block.sigma
        r, matrix = (block.y - small.design.predict(block.x, solution.coef)) / sigma, large.operator(block.x)
        slopes = loss.slope(r)
        pull, gram = (
            matrix.tdot(weighted(slopes / sigma, block.weights)),
            matrix.gram(weighted(np.square(slopes / sigma), block.weights)),
        )
        return pull, gram

    pull, gram = spec.data.rows.sum(each, large.block)
    extra = np.arange(large.terms[at].inner.stop - (top - degree), large.terms[at].inner.stop)
    order = np.r_[np.setdiff1d(np.arange(large.size), extra), extra]
    factor = np.linalg.cholesky(gram[np.ix_(order, order)] + 1e-9 * np.diag(gram.diagonal()[order] + 1e-300))
    gains = np.square(np.linalg.solve(factor, pull[order]))[-len(extra) :]
    return degree + int(np.argmax(np.r_[0, np.cumsum(gains - 4)]))


def _strengths(spec: ProblemSpec, at: int) -> Sequence[float]:
    """Strengths, a factor of about ten apart, from one that changes little to one that leaves little."""
    task = Task.of(spec).replace(rows=Rows(spec.data.rows.sample(_DEGREE_ROWS)), constraints=(), penalties=())
    design, held, penalty = task.design, task.rows.held, spec.penalties[at]
    coef = None if design.is_linear else design.start
    scaling = np.sqrt(weighted(np.ones(len(held.y)), held.weights)) / (
        1.0 if held.sigma is None else held.sigma
    )
    matrix = design.matrix(held.x, coef) * scaling[:, None]
    lengths = np.linalg.norm(matrix, axis=0)
    lengths = np.where(lengths > 0, lengths, lengths.max())
    _, stretch, directions = np.linalg.svd(
        np.vstack([matrix / lengths, 1e-2 * np.eye(design.size)]), full_matrices=False
    )
    rows = penalty.rows(Affine(design, task.data, coef))[:, :-1] / lengths @ directions.T / stretch
    stiffness = np.linalg.svd(rows, compute_uv=False) if rows.any() else np.ones(1)
    stiffness = stiffness[stiffness > 1e-9 * stiffness[0]]
    y = held.y if held.sigma is None else held.y / held.sigma
    spread = median_scale(y - np.median(y), held.weights).item() or float(np.std(y)) or 1.0
    curvature = 1 / spread if spec.loss.slopes else 1 / spread / held.total if not spec.loss.is_sum else 1.0
    if penalty.is_squared:
        low, high = 1e-3 * curvature / stiffness[0] ** 2, 100 * curvature / stiffness[-1] ** 2
    else:
        high = curvature * spread * np.sqrt(held.total) / stiffness[-1]
        low = 1e-4 * curvature * spread / stiffness[0]
    return np.geomspace(low, high, int(np.clip(np.log10(high / low), 4, 18)) + 1).tolist()


def _best_strength(spec: ProblemSpec, at: int) -> ProblemSpec:
    folds, strengths = Folds(spec.data.rows), _strengths(spec, at)
    # One fit gives the scale and the start of all; a gentle penalty keeps it close to the data.
    solution = fitting.fit(
        Task.of(_with_strength(spec, at, strengths[len(strengths) // 4])).replace(rows=folds.rows), None
    )
    trials = _Trials(folds, spec, lambda strength: (Task.of(_with_strength(spec, at, strength)), solution))
    with progress(len(strengths), "strengths") as bar:
        for strength in strengths:
            trials.add(strength)
            bar.update()
    step = strengths[1] / strengths[0]
    for power in (0.5, 0.25):
        best = trials.best(np.negative)
        trials.add(best * step**power)
        trials.add(best / step**power)
    return _with_strength(spec, at, trials.best(np.negative))
