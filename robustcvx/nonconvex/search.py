"""The search for a nonlinear model's minimum: many starts, from a mild loss to the requested one."""

from __future__ import annotations

import functools
import itertools

import numpy as np

from robustcvx.arrays import Array, clip, largest, total
from robustcvx.convex.start import ABOVE_ROUNDING
from robustcvx.errors import SpecError
from robustcvx.models.nonlinear import Nonlinear
from robustcvx.nonconvex.s_estimate import target
from robustcvx.nonconvex.swarm import Swarm
from robustcvx.scale import BISQUARE_HALF, m_scale, rounding, working_scale
from robustcvx.task import Task
from robustcvx.terms.losses import L2, Loss
from robustcvx.terms.scaled import ScaledLoss, SoftL1, Tukey

#: A distant minimum replaces a near one only if it is better by this many typical rows' losses. Symmetries
#: and aliases fit equally well, and a near-alias may win by chance.
CLEARLY = 3.0
_FAR = 15.0  #: a squared log distance: one parameter fifty times farther from its start


class Search:
    """``found`` holds the candidates after the mild loss. The first came straight from the user's start."""

    def __init__(self, task: Task, decades: float = 1.0) -> None:
        self.task, self.start = task, task.design.start
        _check_start(task)
        self.swarm = swarm = Swarm(task)
        self.weights = swarm.block.weights
        self.floor = ABOVE_ROUNDING * rounding(np.quantile(np.abs(swarm.y), [0.7])).item()
        self.level = target(task.rows, task.design.size)
        asked = [term.model.starts for term in swarm.nonlinear if isinstance(term.model, Nonlinear)]
        self.count = max((count for count in asked if count), default=96 if swarm.broadcasts else 24)
        self.is_linear = swarm.linear_parameters()
        rng = np.random.default_rng(task.seed)
        coefs, rule = self._scatter(rng, decades), self._mild
        solved = np.arange(len(coefs)) % 2 == 1
        if self.is_linear.any() and solved.any():
            coefs[solved] = swarm.iterate(coefs[solved], rule, 3, moving=self.is_linear)
        if not swarm.is_curved.all():
            coefs[~solved] = swarm.iterate(coefs[~solved], rule, 3, moving=~swarm.is_curved)
        if not task.loss.is_convex and self.count > 8:  # some see only a few rows, which may all be good ones
            few = coefs[2::4]
            chosen = rng.random((len(few), len(swarm.y))) < min(0.5, 3 * task.design.size / len(swarm.y))
            coefs[2::4] = swarm.iterate(few, rule, 9, chosen.astype(float))
            coefs[2::4] = swarm.iterate(coefs[2::4], self._bisquare, 6)
            others = np.arange(len(coefs)) % 4 != 2
            coefs[others] = swarm.iterate(coefs[others], rule, 27)
        else:
            coefs = swarm.iterate(coefs, rule, 30)
        self.found = self._promising(coefs)

    def _scatter(self, rng: np.random.Generator, decades: float) -> Array:
        """The start twice, then a Latin hypercube of multiples of it. A start of 0 also gets either sign."""
        size, (low, high) = len(self.start), self.task.design.limits
        spread = (rng.permuted(np.tile(np.arange(self.count), (size, 1)), axis=1).T + 0.5) / self.count
        factors = 10 ** (decades * (2 * spread - 1))
        x = self.swarm.block.x
        reach = np.where(
            rng.random(spread.shape) < 0.5, 1.0, np.abs(x).max() ** rng.choice([-1.0, 1.0], spread.shape)
        )
        coefs = np.where(
            self.start != 0,
            self.start * factors,
            np.nan_to_num(reach) * factors * rng.choice([-1, 1], spread.shape) / 3,
        )
        is_place = (self.start > x.min()) & (self.start < x.max()) & ~self.is_linear
        coefs[3::5] = np.where(
            is_place & (rng.random(spread.shape) < 0.6), x.min() + spread * np.ptp(x), coefs
        )[3::5]
        inside = np.where(
            np.isfinite(high - low), low + spread * (high - low), 2 * clip(coefs, low, high) - coefs
        )
        coefs = np.where((coefs < low) | (coefs > high), inside, coefs)
        coefs[:2] = self.start
        return np.where(self.swarm.is_curved, coefs, 0.0)

    def _mild(self, r: Array) -> Loss:
        loss = self.task.loss
        if isinstance(loss, L2) or not loss.is_sum:
            return L2()
        given = loss.reach if isinstance(loss, ScaledLoss) and loss.f_scale else 0.0
        return SoftL1().at(working_scale(r, self.weights, max(given, self.floor)))

    def _bisquare(self, r: Array) -> Loss:
        return Tukey().at(BISQUARE_HALF * m_scale(r, self.weights, self.level, self.floor, 2))

    def residuals(self, coefs: Array) -> Array:
        return np.nan_to_num(self.swarm.y - self.swarm.fitted(coefs), nan=1e150, posinf=1e150, neginf=-1e150)

    def m_scales(self, coefs: Array) -> Array:
        return m_scale(self.residuals(coefs), self.weights, self.level, self.floor)[:, 0]

    def costs(self, coefs: Array, loss: Loss) -> Array:
        """Objectives on the swarm's rows, less a constant, so that no wild row drowns their differences."""
        fitted = np.nan_to_num(self.swarm.fitted(coefs), nan=1e150, posinf=1e150, neginf=-1e150)
        if not loss.is_sum:
            return np.abs(self.swarm.y - fitted).max(axis=1)
        base = fitted[np.argmin(working_scale(self.swarm.y - fitted, self.weights, 0.0))]
        return np.nan_to_num(
            total(loss.change(self.swarm.y - base, base - fitted), self.weights)[:, 0], nan=np.inf
        )

    def without_runaways(self, coefs: Array, scores: Array, loss: Loss) -> Array:
        """The scores, made infinite for far-off candidates whose lead is within its standard error.

        A convex loss gains much by running off after a single outlier, which is no reason to follow it.
        """
        distances, best = self._distances(coefs), np.argmin(scores)
        near = np.where(distances < distances[best] - _FAR, scores, np.inf)
        if not loss.is_convex or not loss.is_sum or isinstance(loss, L2) or np.isinf(near).all():
            return scores
        r = self.residuals(coefs[[best, np.argmin(near)]])
        lags = loss.change(r[0], r[1] - r[0])
        share = self.task.rows.total / min(self.task.rows.size, len(lags))
        return (
            near if near.min() - scores[best] < np.sqrt(share * total(lags * lags, self.weights)) else scores
        )

    def rival(self, coef: Array, coefs: Array, scores: Array, margin: float) -> Array | None:
        """If ``coef`` has run far from the start, the choice among candidates with another curve."""
        r = self.residuals(np.vstack([coef, coefs]))
        is_other = largest(r[1:] - r[0])[:, 0] > 3 * working_scale(r[0], self.weights, self.floor)
        if not is_other.any():
            return None
        other = coefs[is_other][self.choose(coefs[is_other], scores[is_other], margin)]
        far, near = self._distances(np.array([coef, other]))
        return other if far > near + _FAR else None

    def _promising(self, coefs: Array) -> Array:
        """The first candidate, and the better ones of the rest without their twins."""
        scales = working_scale(self.residuals(coefs), self.weights, self.floor)[:, 0]
        costs = self.costs(coefs, self._mild(self.residuals(coefs[[np.argmin(scales)]])))
        ranks = np.minimum(np.argsort(np.argsort(scales)), np.argsort(np.argsort(costs)))
        coefs = coefs[np.r_[0, np.argsort(ranks, kind="stable")]]
        return coefs[~np.tril(self._gaps(coefs, coefs) < 1e-2, -1).any(axis=1)][:32]

    def _gaps(self, these: Array, those: Array) -> Array:
        """The largest relative difference in any parameter, between each of these and each of those."""
        a, b = these[:, None], those[None]
        return (np.abs(a - b) / (np.abs(a) + np.abs(b) + 1e-300)).max(axis=-1)

    def under(self, loss: Loss, coefs: Array) -> Array:
        """The candidates carried on under a smooth loss."""
        return self.swarm.iterate(coefs, lambda r: loss, 21)

    def s_candidates(self) -> Array:
        return self.swarm.iterate(self.found, self._bisquare, 15)

    def _distances(self, coefs: Array) -> Array:
        """From the start: the sum of squared log ratios, with a change of sign counted as a factor of e²."""
        sizes = np.abs(coefs) + 1e-3 * np.abs(self.start)
        ratios = np.where(self.start != 0, np.log(sizes / np.abs(self.start)), np.log1p(sizes))
        heed = (
            np.where(self.is_linear, 0.2, 1.0) * self.swarm.is_curved
        )  # amplitudes are guessed with less care
        return np.square(np.abs(ratios) + 2 * (coefs * self.start < 0)) @ heed

    def nearest_twin(self, coef: Array) -> Array:
        """Of the same curve with terms relabelled or signs flipped, the form that is nearest the start."""
        orders, signs = _symmetries(len(coef))
        fitted, (low, high) = self.swarm.fitted(coef[None]), self.task.design.limits
        for _ in range(10):
            twins = coef[orders] * signs
            twins = twins[self._distances(twins) < self._distances(coef[None]) - 1e-9]
            twins = twins[((twins >= low) & (twins <= high)).all(axis=1)]
            if len(twins):
                twins = twins[largest(self.swarm.fitted(twins) - fitted)[:, 0] <= rounding(fitted).item()]
            if not len(twins):
                break
            coef = twins[np.argmin(self._distances(twins))]
        return coef

    def choose(self, coefs: Array, scores: Array, margin: float) -> int:
        """The best around the candidate nearest the start, of those within ``margin`` of the best score."""
        pool = np.flatnonzero(scores <= scores.min() + margin)
        curved = self.swarm.is_curved
        anchor = pool[np.argmin(self._distances(coefs[pool]))]
        shaping = curved & ~self.is_linear if (curved & ~self.is_linear).any() else curved
        near = pool[self._gaps(coefs[pool][:, shaping], coefs[[anchor]][:, shaping])[:, 0] < 0.3]
        best = near[np.argmin(scores[near])]
        return int(best if scores[best] < scores[anchor] - 1e-6 * margin else anchor)


@functools.lru_cache(maxsize=16)
def _symmetries(size: int) -> tuple[Array, Array]:
    """Orders and signs to try: swaps of two runs of parameters or of two pairs, and one or two sign flips."""
    places, pairs = range(min(size, 12)), list(itertools.combinations(range(min(size, 12)), 2))
    swaps = [
        [(i + k, j + k) for k in range(run)] for i, j in pairs for run in range(1, min(j - i, size - j) + 1)
    ]
    swaps += [
        [a, b] for a, b in itertools.combinations(pairs, 2) if a[1] - a[0] == b[1] - b[0] and not {*a} & {*b}
    ]
    flips = [[at] for at in places] + [list(pair) for pair in pairs]
    orders, signs = (
        np.tile(np.arange(size), (len(swaps) + len(flips), 1)),
        np.ones((len(swaps) + len(flips), size)),
    )
    for order, swap in zip(orders, swaps, strict=False):
        for i, j in swap:
            order[[i, j]] = j, i
    for sign, flip in zip(signs[len(swaps) :], flips, strict=True):
        sign[flip] = -1
    return orders, signs


def _check_start(task: Task) -> None:
    x = task.rows.held.x
    is_finite = np.isfinite(task.design.predict(x, task.design.start))
    if not is_finite.all():
        raise SpecError(
            f"The model is not finite (NaN or infinite) at start, at x = {x[np.argmin(is_finite)]}. "
            "Choose a start where it is."
        )
