"""Fits of nonlinear models: the search, the automatic scale, and the choice among minima."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from robustcvx.arrays import Array
from robustcvx.convex.autoscale import block_scale, bracketed_fixed_point, is_sound
from robustcvx.convex.solvers import Solver
from robustcvx.convex.start import ABOVE_ROUNDING
from robustcvx.data.order import median_of, quantile
from robustcvx.data.rows import Block, Rows, Sums
from robustcvx.errors import SolverError
from robustcvx.nonconvex.descent import Surface, descend
from robustcvx.nonconvex.scipy_fit import LeastSquares
from robustcvx.nonconvex.search import CLEARLY, Search
from robustcvx.nonconvex.sequential import Point, Sequence, explain_failure
from robustcvx.scale import BISQUARE_HALF, NORMAL_MEDIAN, bisquare_sums, median_scale, solve_m_scale
from robustcvx.task import Solution, Task
from robustcvx.terms.losses import L1, L2, Loss
from robustcvx.terms.scaled import ScaledLoss, SoftL1, Tukey

_HIDDEN = LeastSquares()
_FEW = 3000


def is_smooth(loss: Loss) -> bool:
    return loss.slopes is None and loss.is_sum and not loss.is_opaque


class Nonlinear:
    """The search on one task. It looks wider if the first minimum seems to miss the data."""

    def __init__(self, task: Task) -> None:
        self.task, self.surface = task, Surface(task)
        self.search = Search(task)
        self.candidates = self.search.found
        if self.search.count > 1 and self._seems_lost():
            wider = Search(task.replace(seed=task.seed + 1), decades=3.5)
            self.candidates = self.search.found = np.vstack([self.search.found, wider.found[1:]])

    def _seems_lost(self) -> bool:
        """Whether even the best residuals are far larger than the differences between neighbours' are."""
        search, x = self.search, self.search.swarm.block.x
        r = search.residuals(self.candidates)
        scales = median_scale(r, search.weights)[:, 0]
        best = r[np.argmin(scales)][np.argsort(x.reshape(len(x), -1)[:, 0], kind="stable")]
        if scales.min() <= search.floor or len(best) < 3:
            return False
        spread = median_scale(search.swarm.y - np.median(search.swarm.y), None).item()
        return bool(scales.min() > min(1.5 * median_scale(np.diff(best), None).item(), 0.7 * spread))

    def _margin(self, loss: Loss, coefs: Array) -> float:
        r = self.search.residuals(coefs)
        unit = max(float(median_scale(r, self.search.weights).min()), self.search.floor)
        share = self.task.rows.total / min(self.task.rows.size, len(r[0]))
        return CLEARLY * loss.cost(unit) * share if loss.is_sum else 0.02 * unit

    def _ranked(self, coefs: Array, scores: Array, margin: float, count: int) -> list[Array]:
        """The choice among the candidates, then those worth a closer look: the best, and the user's own."""
        order = [
            self.search.choose(coefs, scores, margin),
            int(np.argmin(scores)),
            0,
            *np.argsort(scores)[1:3],
        ]
        kept: list[Array] = []
        for coef in coefs[order]:
            if all((np.abs(coef - other) > 1e-2 * (np.abs(coef) + np.abs(other))).any() for other in kept):
                kept.append(coef)
        return kept[:count]

    def _mild_choice(self) -> Array:
        coefs = self.candidates
        loss = SoftL1().at(
            max(float(median_scale(self.search.residuals(coefs), None).min()), self.search.floor)
        )
        scores = self.search.without_runaways(coefs, self.search.costs(coefs, loss), loss)
        return coefs[self.search.choose(coefs, scores, self._margin(loss, coefs))]

    def _median_scale(self, coef: Array) -> float:
        def read(block: Block) -> tuple[Array, Array | None]:
            return np.abs(self.surface.residuals(block, coef)), block.weights

        rows = self.task.rows
        median = quantile(*read(rows.held)).item()
        if rows.is_lazy:
            median = median_of(lambda collect: rows.sum(lambda b: collect(*read(b))), median, 0.01 * median)
        return median / NORMAL_MEDIAN

    def _m_scale(self, coef: Array) -> float:
        surface, scale = self.surface, self.surface.scale(coef)
        if not self.task.rows.is_lazy:
            r = surface.residuals(self.task.rows.held, coef)

        def sums(s: Array) -> Sums:
            if self.task.rows.is_lazy:
                return surface.sum(
                    lambda block: bisquare_sums(surface.residuals(block, coef), block.weights, s)
                )
            return bisquare_sums(r, self.task.rows.held.weights, s)

        return solve_m_scale(
            sums, self.search.level, np.array([scale.unit]), self.search.floor / 10, 100
        ).item()

    def scale(self, loss: ScaledLoss) -> tuple[Array, float]:
        """A fit, and the automatic scale: zero if that fit is exact."""
        if loss.is_convex:
            coef, measure, refit_loss = self._mild_choice(), self._median_scale, loss
            constant = loss.tuning
        else:
            found = self.search.s_candidates()
            self.candidates = np.vstack([self.candidates, found])
            scales = np.log(self.search.m_scales(found))
            coef, measure = found[self.search.choose(found, scales, 1e-2)], self._m_scale
            refit_loss, constant = Tukey(), BISQUARE_HALF

        def refit(scale: float) -> float:
            nonlocal coef
            with suppress(SolverError):  # the scale of a fit that still creeps is good enough
                coef = descend(self.surface, refit_loss.at(constant * scale), coef, _HIDDEN, is_near=True)
            return measure(coef)

        scale = self._settle(refit, measure(coef), loss.is_convex)
        held, size, count = self.task.rows.held, self.task.design.size, self.task.rows.size
        if scale is not None and is_sound(
            held, np.array([scale]), self.search.floor / ABOVE_ROUNDING, count, size
        ):
            self.candidates = np.vstack([self.candidates, coef])
            return coef, scale
        plain = Sequence(Surface(self.task.replace(constraints=(), penalties=())), L1())
        if measure(coef) > 10 * self.search.floor and (point := plain.minimum(coef)) is not None:
            coef = point.coef
        if len((exact := self.task.on_curve(coef)).rows.held.y) > size:
            coef = descend(Surface(exact), L2(), coef, _HIDDEN)
        return coef, self.fallback_scale(coef)

    def fallback_scale(self, coef: Array) -> float:
        held = self.task.rows.held
        return block_scale(held, self.surface.residuals(held, coef), self.task.design.size)

    def _settle(self, refit: Callable[[float], float], scale: float, is_median: bool) -> float | None:
        change = np.inf
        for _ in range(100):
            if scale <= self.search.floor:
                return None
            previous, scale = scale, refit(scale)
            is_quick, change = abs(scale - previous) < 0.1 * change, abs(scale - previous)
            if change <= (1e-9 if is_median else 1e-5) * scale:
                break
            if is_median and scale > 0.7 * previous and not is_quick:
                return bracketed_fixed_point(refit, scale)
        return scale

    def solve(self, loss: Loss, solver: LeastSquares | Solver | None, by_scale: bool) -> Solution:
        """The best minimum; by the M-scale if ``by_scale``, else by the objective."""
        search, task = self.search, self.task
        coefs = (
            search.under(loss, self.candidates)
            if is_smooth(loss) and not isinstance(loss, L2)
            else self.candidates
        )
        margin = (
            CLEARLY / 2 / min(task.rows.size, len(search.swarm.y)) if by_scale else self._margin(loss, coefs)
        )
        scores = np.log(search.m_scales(coefs)) if by_scale else search.costs(coefs, loss)
        starts = self._ranked(coefs, search.without_runaways(coefs, scores, loss), margin, 3)
        if not task.is_plain:  # the search did not know the constraints, which may prefer the user's start
            starts.append(np.where(search.swarm.is_curved, search.start, coefs[0]))
        sequence, direct = Sequence(self.surface, loss), None
        if is_smooth(loss) and task.is_plain and not isinstance(solver, Solver):
            direct = solver or _HIDDEN
        if not direct and task.rows.count > 4 * _FEW and len(search.swarm.y) < task.rows.count:
            few = Sequence(Surface(task.replace(rows=Rows(task.rows.sample(_FEW)))), loss)
            with suppress(SolverError):  # most of the way is cheaper on a sample
                starts = [coef for coef, _ in self._minima(starts, few, None, by_scale, margin)]
        found = self._minima(starts, sequence, direct, by_scale, margin)
        if direct and loss.is_convex and not isinstance(loss, L2):
            with suppress(SolverError):
                if (rival := search.rival(found[0][0], coefs, scores, margin)) is not None:
                    found.append((descend(self.surface, loss, rival, direct), None))
        coefs = np.array([coef for coef, _ in found])
        if by_scale and len(found) > 1:
            scores = np.log([self._m_scale(coef) for coef in coefs])
        else:
            scores = np.array(
                [self.surface.change(loss, coefs[0], c) + (p.penalty if p else 0) for c, p in found]
            )
            margin = min(margin, self._margin(loss, coefs))
        coef, point = found[search.choose(coefs, search.without_runaways(coefs, scores, loss), margin)]
        if task.is_plain and not np.array_equal(twin := search.nearest_twin(coef), coef):
            coef, point = twin, point and sequence.minimum(twin)
        self._refuse_plateau(coef)
        search.swarm.check_jacs(coef)
        if point is not None:
            assert not isinstance(solver, LeastSquares)
            return sequence.finish(point, solver)
        return Solution(coef, loss, self.surface.objective(loss, coef), (solver or _HIDDEN).name, "converged")

    def _minima(
        self,
        starts: list[Array],
        sequence: Sequence,
        direct: LeastSquares | None,
        by_scale: bool,
        margin: float,
    ) -> list[tuple[Array, Point | None]]:
        """The minima below those starts that may win: by SciPy if ``direct``, else by the sequence."""
        loss, failure, first = sequence.loss, None, None
        found: list[tuple[Array, Point | None]] = []
        for start in starts:
            if found and self.task.is_plain and not self._may_win(start, found[0][0], loss, by_scale, margin):
                continue
            # Constraints and penalties can only add to what a free minimum costs.
            is_free_minimum = not (self.task.is_plain or by_scale or start is starts[-1])
            if (
                first
                and is_free_minimum
                and sequence.surface.change(loss, first.coef, start) > first.penalty + margin
            ):
                continue
            try:
                if direct:
                    found.append((descend(self.surface, loss, start, direct), None))
                elif (point := sequence.minimum(start, first)) is not None:
                    found.append((point.coef, point))
                    first = first or point
            except SolverError as error:
                failure = failure or error
                if not found and self._is_far_ahead(start, starts, loss, by_scale, margin):
                    raise
        if not found:
            raise failure or explain_failure(self.surface, starts)
        return found

    def _lead(self, coef: Array, other: Array, loss: Loss, by_scale: bool) -> float:
        """How much better ``coef`` scores than ``other`` on the swarm's rows."""
        pair = np.array([coef, other])
        scores = np.log(self.search.m_scales(pair)) if by_scale else self.search.costs(pair, loss)
        return float(scores[1] - scores[0])

    def _may_win(self, start: Array, found: Array, loss: Loss, by_scale: bool, margin: float) -> bool:
        """Whether a start deserves a descent of its own: it is ahead already, or the search was cut short."""
        is_unsettled = self._seems_lost() or len(self.search.swarm.y) < self.task.rows.count
        return self._lead(start, found, loss, by_scale) > (-100 * margin if is_unsettled else margin / 100)

    def _is_far_ahead(
        self, start: Array, starts: list[Array], loss: Loss, by_scale: bool, margin: float
    ) -> bool:
        return all(
            other is start or self._lead(start, other, loss, by_scale) > 30 * margin for other in starts
        )

    def _refuse_plateau(self, coef: Array) -> None:
        """A point where a parameter has no effect, and the curve misses the data, is no minimum."""
        block = self.search.swarm.block
        is_idle = ~Surface(self.task).jacobian(block, coef).any(axis=0)
        self.candidates = coef[None]
        if is_idle.any() and self.task.is_plain and self._seems_lost():
            names = np.array(self.task.design.names)[self.task.design.report_matrix @ is_idle != 0]
            raise SolverError(
                f"The fit is stuck where {', '.join(names)} has no effect on the curve "
                f"({self.surface.describe(coef)}). Start nearer, or fix what the data cannot tell."
            )
