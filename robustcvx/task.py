"""What the engines take and what they give back."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from robustcvx.arrays import Array
from robustcvx.data.intake import Data
from robustcvx.data.rows import Block, Rows
from robustcvx.models.design import Design
from robustcvx.scale import on_curve_limit, rounding
from robustcvx.spec import ProblemSpec
from robustcvx.terms.losses import Loss


def scaled_residuals(design: Design, coef: Array, block: Block) -> Array:
    r = block.y - design.predict(block.x, coef)
    return r if block.sigma is None else r / block.sigma


@dataclass(frozen=True)
class Task:
    """A spec with its degree and strengths chosen. Refits change its rows or its loss."""

    data: Data
    rows: Rows
    design: Design
    loss: Loss
    constraints: tuple[Any, ...] = ()
    penalties: tuple[Any, ...] = ()
    seed: int = 0

    @classmethod
    def of(cls, spec: ProblemSpec) -> Task:
        return cls(
            spec.data, spec.data.rows, spec.design, spec.loss, spec.constraints, spec.penalties, spec.seed
        )

    @property
    def is_plain(self) -> bool:
        return not (self.constraints or self.penalties)

    def replace(self, **fields: Any) -> Task:
        return replace(self, **fields)

    def on_curve(self, coef: Array) -> Task:
        """This task with only the rows that lie on the curve, to rounding."""
        design, sample = self.design, self.rows.sample(5000)
        limit = on_curve_limit(sample.y, 100 * rounding(design.predict(sample.x, coef)).item())

        def keep(block: Block) -> Block:
            return block.take(np.abs(block.y - design.predict(block.x, coef)) <= limit)

        return self.replace(rows=self.rows.changed(keep))


@dataclass(slots=True)
class Solution:
    coef: Array  #: the design's inner coefficients
    loss: Loss  #: with the f_scale that was used; L1 stands in where that is zero
    objective: float
    solver: str
    status: str = "optimal"
    is_exact: bool = False  #: whether the automatic scale is zero
    duals: tuple[Any, ...] = ()
    values: Mapping[int, Array] = field(default_factory=dict)  #: of the user's cvxpy variables, by id
    stats: Mapping[str, Any] = field(default_factory=dict)
