"""The largest residual: solve on a few rows, add the ones that then lie farther out, and repeat."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from robustcvx.arrays import Array
from robustcvx.convex.pilot import Pilot
from robustcvx.convex.system import Part, View
from robustcvx.data.rows import Block, Sums, join
from robustcvx.errors import SolverError


def exchange(
    part: Part, pilot: Pilot, solve: Callable[[Part, Array, float], Array | None]
) -> tuple[Array, float]:
    """The optimum and its largest residual. ``solve`` takes the kept rows, a centre and a unit."""
    system, z = part.system, pilot.z
    batch = 3 * system.size + 3
    kept = [] if pilot.converged else [system.rows.sample(batch)._replace(weights=None)]
    level = 0.999 * _farther(part, z, np.inf, batch)[0] if pilot.converged else -1.0
    for attempt in range(200):
        worst, farther = _farther(part, z, level, batch)
        if attempt and farther is None:
            return z, worst
        kept.append((system.rows.sample(batch) if farther is None else farther)._replace(weights=None))
        few, unit = part.on(system.on(join(kept))), max(worst, pilot.unit)
        found = solve(few, z, unit)
        if found is None:
            break
        z, reached = found, float(np.abs(few.system.whole.residuals(found)).max())
        is_accurate = max(reached, pilot.unit) > 1e-2 * unit
        level = reached * (1 + 1e-9) + pilot.noise if is_accurate else -1.0
        pilot = pilot._replace(noise=max(pilot.noise, 1e-14 * float(np.abs(z).max())))
    raise SolverError("The solver found no optimum that all rows agree with. Try another solver.")


def _farther(part: Part, z: Array, level: float, count: int) -> tuple[float, Block | None]:
    """The largest residual, and about ``count`` rows beyond ``level``: the worst, and each stretch's."""

    def pick(distance: Array) -> Array:
        beyond = np.flatnonzero(distance > level)
        if len(beyond) <= count:
            return beyond
        stretches = np.array_split(beyond, 2 * count // 3)
        worst = beyond[np.argpartition(-distance[beyond], count // 3)[: count // 3]]
        return np.union1d(worst, [rows[np.argmax(distance[rows])] for rows in stretches])

    def each(view: View) -> Sums:
        distance = np.abs(view.residuals(z))
        rows = pick(distance)
        return [distance.max()], [distance[rows]], [view.block.take(rows)]

    worst, distances, blocks = part.system.sum(each)
    rows = pick(np.concatenate(distances))
    return float(max(worst)), join(blocks).take(rows) if len(rows) else None


def native_minimax(part: Part, z: Array, unit: float) -> Array | None:
    """The same small linear program without cvxpy."""
    from scipy.optimize import linprog

    view = part.system.whole
    matrix, r = view.matrix.dense(), view.residuals(z) / unit
    rows = np.c_[np.vstack([-matrix, matrix]), -np.ones(2 * len(r))]
    options = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}
    found = linprog(np.eye(len(z) + 1)[-1], rows, np.r_[-r, r], bounds=(None, None), options=options)
    return z + unit * found.x[:-1] if found.success else None
