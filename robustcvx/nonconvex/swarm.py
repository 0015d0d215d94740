"""Many starts of a nonlinear model, iterated together as arrays by Levenberg-Marquardt steps."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from robustcvx.arrays import Array, clip, largest, total, weighted
from robustcvx.convex.steps import free_step
from robustcvx.data.rows import Block, spread_indices
from robustcvx.errors import SpecError
from robustcvx.models.design import Term
from robustcvx.models.differences import precision
from robustcvx.models.nonlinear import Nonlinear
from robustcvx.running import tick
from robustcvx.task import Task
from robustcvx.terms.losses import Loss

Rule = Callable[[Array], Loss]  #: gives the loss to use, from the candidates' present residuals


class Swarm:
    """Evaluates a model for many coefficient vectors at once, on a sample of the rows if it allows that."""

    def __init__(self, task: Task) -> None:
        self.design = design = task.design
        self.block = self._sample(task, max(300, 30 * design.size))
        self.nonlinear = [term for term in design.terms if not term.model.is_linear]
        self.fixed = np.zeros((design.size, len(self.block.y)))
        self.is_curved = np.zeros(design.size, bool)
        for term in design.terms:
            if term.model.is_linear:
                self.fixed[term.inner] = term.matrix(self.block.x, None, 0).T
            else:
                self.is_curved[term.inner] = True
        self.per_sigma = 1.0 if self.block.sigma is None else 1 / self.block.sigma
        self.y = self.block.y * self.per_sigma
        self.precision = precision(design.predict(self.block.x, design.start))
        self.broadcasts = all(map(self._broadcasts, self.nonlinear))
        self.check_jacs(design.start)

    def check_jacs(self, coef: Array) -> None:
        for term in self.nonlinear:
            assert isinstance(term.model, Nonlinear)
            term.model.check_jac(term.x(self.block.x), coef[term.inner])

    def _sample(self, task: Task, size: int) -> Block:
        held = task.rows.held
        if len(held.y) <= 2 * size:
            return held
        rows = spread_indices(len(held.y), size)
        whole = self.design.predict(held.x, self.design.start)[rows]
        try:
            some = self.design.predict(held.x[rows], self.design.start)
        except SpecError:
            return held
        return task.rows.sample(size) if np.allclose(some, whole, rtol=1e-6, atol=0, equal_nan=True) else held

    def _broadcasts(self, term: Term) -> bool:
        """Whether the function gives the same for columns of parameters as for one set at a time."""
        assert isinstance(term.model, Nonlinear)
        start, x = self.design.start[term.inner], term.x(self.block.x)
        trials = clip(start + np.outer([0, 0.11, -0.07], np.where(start != 0, start, 1)), *term.model.limits)
        try:
            together = np.asarray(term.model.call(x, list(trials.T[..., None])), float)
        except Exception:  # it was written for single numbers
            return False
        apart = self._one_by_one(term, trials)
        return together.shape == apart.shape and np.allclose(
            together, apart, rtol=1e-6, atol=0, equal_nan=True
        )

    def _one_by_one(self, term: Term, coefs: Array) -> Array:
        assert isinstance(term.model, Nonlinear)
        values = np.full((len(coefs), len(self.block.y)), np.nan)
        for at, coef in enumerate(coefs):
            tick()
            try:
                values[at] = term.model.values(term.x(self.block.x), coef)
            except SpecError:  # a start of our own may lie where the function refuses to go
                continue
        return values

    def fitted(self, coefs: Array) -> Array:
        values = 0.0 if self.is_curved.all() else coefs @ self.fixed
        for term in self.nonlinear:
            assert isinstance(term.model, Nonlinear)
            own = coefs[:, term.inner]
            try:
                together = (
                    term.model.call(term.x(self.block.x), list(own.T[..., None])) if self.broadcasts else None
                )
            except Exception:  # as above; one at a time, only the starts at fault are lost
                together = None
            values = values + (self._one_by_one(term, own) if together is None else np.real(together))
        return np.asarray(values * self.per_sigma, float)

    def linear_parameters(self) -> Array:
        """The mask of a set of parameters in which the model is jointly linear, such as amplitudes."""
        start = self.design.start
        moves = np.where(start != 0, 0.3 * start, 0.3) * (1 + 0.1 * np.arange(len(start)))
        base, mask = start + 0.37 * moves * (start == 0), ~self.is_curved
        for at in np.flatnonzero(self.is_curved):
            trial = mask.copy()
            trial[at] = True
            here, near, far = self.fitted(base + np.outer([0, 1, 2], moves * trial))
            alone = self.fitted(base[None] + moves * (np.arange(len(start)) == at))[0] - here
            bend = np.abs(here - 2 * near + far).max()
            if bend <= 1e3 * self.precision * np.abs(far).max() and np.abs(alone).max() > 1e3 * bend:
                mask = trial
        return mask

    def _jacobian(self, coefs: Array, fitted: Array, steps: Array, moving: Array) -> Array:
        """Forward differences, as candidates × parameters × rows. ``steps`` is adapted for next time."""
        count, curved = len(coefs), np.flatnonzero(self.is_curved & moving)
        jacobian = np.repeat((self.fixed * self.per_sigma * moving[:, None])[None], count, axis=0)
        if not len(curved):
            return jacobian
        own = coefs[:, curved]
        step = np.maximum(steps[:, curved], 1e3 * np.spacing(np.abs(own)))
        step = np.where(own + step > self.design.limits[1, curved], -step, step)
        moved = np.repeat(coefs[:, None], len(curved), axis=1)
        moved[:, np.arange(len(curved)), curved] += step
        change = (
            self.fitted(moved.reshape(-1, coefs.shape[1])).reshape(count, len(curved), -1) - fitted[:, None]
        )
        seen = largest(change)[..., 0] / (largest(fitted) + 1e-300)
        grown = np.abs(step) * clip(np.sqrt(self.precision) / (seen + 1e-300), 1e-2, 1e3)
        steps[:, curved] = np.where(
            seen > 0, np.minimum(grown, np.maximum(np.abs(step), 1e-3 * np.abs(own))), grown
        )
        jacobian[:, curved] = np.nan_to_num(change / step[..., None], nan=0, posinf=0, neginf=0)
        return jacobian

    def iterate(
        self, coefs: Array, rule: Rule, count: int, weights: Array | None = None, moving: Array | None = None
    ) -> Array:
        """Up to ``count`` damped steps of each candidate. Those that have stopped moving are set aside."""
        result, active = coefs.copy(), np.arange(len(coefs))
        weights = self.block.weights if weights is None else weights
        damping = np.full((len(coefs), 1), 1e-2 if moving is None else 1e-9)
        moving = np.ones(coefs.shape[1], bool) if moving is None else moving
        steps = np.sqrt(self.precision) * np.where(coefs != 0, np.abs(coefs), 1.0)
        fitted, lengths = self.fitted(coefs), np.zeros(coefs.shape)
        (low, high), identity = self.design.limits, np.eye(coefs.shape[1])
        for iteration in range(count):
            tick("pilot_iterations")
            r = self.y - fitted
            loss = rule(r)
            row_weights = weighted(loss.weight(r), weights)
            jacobian = self._jacobian(coefs, fitted, steps, moving)
            pulled = jacobian * row_weights[:, None]
            pull, hessian = (pulled @ r[..., None])[..., 0], pulled @ jacobian.transpose(0, 2, 1)
            lengths = np.fmax(0.7 * lengths, np.sqrt(np.diagonal(hessian, axis1=1, axis2=2)))
            is_held = ((coefs <= low) & (pull < 0)) | ((coefs >= high) & (pull > 0))
            units = np.where((lengths > 0) & ~is_held, 1 / lengths, 0)
            scaled = (
                np.nan_to_num(hessian * units[:, None] * units[..., None]) + damping[..., None] * identity
            )
            trial = clip(coefs + units * free_step(scaled)(pull * units), low, high)
            new = self.fitted(trial)
            gain = -total(loss.change(r, fitted - new), weights)
            is_good = gain > 0
            coefs, fitted = np.where(is_good, trial, coefs), np.where(is_good, new, fitted)
            damping = np.where(is_good, np.maximum(damping / 5, 1e-13), np.maximum(damping * 8, 1e-5))
            if iteration % 3 == 2:
                result[active] = coefs
                stake = total(row_weights * np.minimum(r * r, np.square(10 * loss.reach)), None)
                goes_on = (~(is_good & (gain < 1e-5 * stake) & (damping < 1e-2)) & (damping < 1e8))[:, 0]
                if not goes_on.any():
                    break
                active, coefs, fitted, damping = (
                    active[goes_on],
                    coefs[goes_on],
                    fitted[goes_on],
                    damping[goes_on],
                )
                steps, lengths = steps[goes_on], lengths[goes_on]
                weights = weights[goes_on] if weights is not None and weights.ndim == 2 else weights
        else:
            result[active] = coefs
        return result
