"""Lists of specs: what they share is worked out once, and small native fits are iterated as stacks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from robustcvx.arrays import Array, total
from robustcvx.convex.linear import system_of
from robustcvx.convex.stack import STACK_ENTRIES, fit_stack, is_stackable
from robustcvx.convex.system import System
from robustcvx.data.threads import parallel_map
from robustcvx.errors import RobustCvxError
from robustcvx.models.design import Design
from robustcvx.running import running
from robustcvx.solver_names import NATIVE
from robustcvx.spec import ProblemSpec, has_auto
from robustcvx.task import Solution, Task
from robustcvx.terms.scaled import ScaledLoss


class Family:
    """Specs on one linear model with the same x, sigma and weights: they have one design matrix."""

    def __init__(self, specs: Sequence[ProblemSpec], members: list[int]) -> None:
        self.specs, self.members = specs, members
        self.design: Design = specs[members[0]].design
        self.system = system_of(Task.of(specs[members[0]]), None)[0]

    def task(self, at: int) -> Task:
        spec = self.specs[at]
        return Task(spec.data, spec.data.rows, self.design, spec.loss, (), (), spec.seed)

    def system_for(self, at: int) -> System:
        rows = self.specs[at].data.rows
        return self.system if _same(rows.held.y, self.system.rows.held.y) else self.system.over(rows)

    def stacked(self) -> Iterator[tuple[int, Solution]]:
        """The solutions of the native members that converge in a stack."""
        groups = defaultdict(list)
        for at in self.members:
            spec = self.specs[at]
            if spec.solver == NATIVE and spec.solver_options is None and spec.time_limit is None:
                groups[spec.loss.identity].append(at)
        for members in groups.values():
            loss = self.specs[members[0]].loss
            if len(members) > 1 and loss.is_convex and is_stackable(self.system, loss, None):
                size = max(STACK_ENTRIES // self.system.rows.count, 1)
                _ = self.system.whole
                for found in parallel_map(
                    self._stack, [members[at : at + size] for at in range(0, len(members), size)]
                ):
                    yield from found

    def _stack(self, members: list[int]) -> list[tuple[int, Solution]]:
        with running() as run:
            system = self.system.stacked(y=np.array([self.specs[at].data.rows.held.y for at in members]))
            asked, view = self.specs[members[0]].loss, system.whole
            z, loss, converged = fit_stack(system, asked, None, None, 1e-11)
            objectives = total(loss.value(view.residuals(z)), view.weights)[:, 0].tolist()
        coefs, stats, losses = z @ system.frame.basis.T, run.stats(), [asked] * len(members)
        if isinstance(asked, ScaledLoss) and asked.needs_scale:
            losses = [asked.at(f_scale) for f_scale in loss.reach[:, 0].tolist()]
        each = zip(members, coefs, losses, objectives, converged.tolist(), strict=True)
        return [(at, Solution(c, own, value, NATIVE, stats=stats)) for at, c, own, value, ok in each if ok]


def families(specs: Sequence[Any]) -> Iterator[Family]:
    """The families of two or more plain specs. Entries that are no specs are passed over."""
    groups: dict[Any, list[list[int]]] = defaultdict(list)
    models: dict[int, Any] = {}
    for at, spec in enumerate(specs):
        if not isinstance(spec, ProblemSpec) or spec.constraints or spec.penalties or spec.data.rows.is_lazy:
            continue
        if id(spec.model) not in models:
            terms = spec.model.terms
            is_shared = all(term.is_linear and not has_auto(term) for term in terms)
            models[id(spec.model)] = tuple(term.identity for term in terms) if is_shared else None
        if (model := models[id(spec.model)]) is None:
            continue
        held = spec.data.rows.held
        alike = groups[model, spec.data.x.names, held.x.shape, held.x[:4].tobytes()]
        for members in alike[-8:]:
            other = specs[members[0]].data.rows.held
            if (
                _same(held.x, other.x)
                and _same(held.sigma, other.sigma)
                and _same(held.weights, other.weights)
            ):
                members.append(at)
                break
        else:
            alike.append([at])
    for alike in groups.values():
        for members in alike:
            if len(members) > 1:
                try:
                    yield Family(specs, members)
                except RobustCvxError:  # each member will raise it for itself
                    continue


def _same(one: Array | None, other: Array | None) -> bool:
    if one is other or one is None or other is None:
        return one is other
    return one.tobytes() == other.tobytes() if one.size < 5000 else bool((one == other).all())
