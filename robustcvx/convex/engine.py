"""Minimise a sum of parts under a side: pilot, recentre, fold, solve, check."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from robustcvx.arrays import Array
from robustcvx.convex.band import Band, narrow_bands
from robustcvx.convex.final import solve_folded
from robustcvx.convex.fold import Disagreement, Nearer, presolved, summed_loss
from robustcvx.convex.guards import guarded_pilot
from robustcvx.convex.minimax import exchange, native_minimax
from robustcvx.convex.pilot import Pilot, find_pilot, is_tall
from robustcvx.convex.side import Side
from robustcvx.convex.solvers import Solver
from robustcvx.convex.system import Part, slots
from robustcvx.convex.tall import approach
from robustcvx.convex.ties import dithered
from robustcvx.errors import SolverError
from robustcvx.solver_names import DEFAULT, NATIVE


class Optimum(NamedTuple):
    z: Array
    losses: list[float]  #: each part's summed loss
    unit: float  #: a typical residual, never zero


def minimise(
    parts: Sequence[Part], side: Side | None, solver: Solver | None, z: Array | Pilot | None = None
) -> Optimum:
    """The optimum, from the solver in force; for a nonconvex loss, the minimum below ``z``.

    With no solver, as for refits that the user never sees, the pilot's answer serves if it converged.
    """
    if isinstance(z, Pilot):
        return _finish(parts, side, solver, z)
    presolve = solver is None or solver.presolve or solver.name == NATIVE
    if all(part.loss.slopes is not None for part in parts) and any(map(is_tall, parts)):
        pilot, bands = approach(parts, side, z)
        if not bands:  # too many rows lie on the curve to keep them all
            pilot, bands = _through_ties(parts, side, pilot)

        def solve_kept(kept: list[Part], centre: Array) -> Array | Nearer | None:
            inner = guarded_pilot(kept, side, centre)
            if not isinstance(inner, Pilot):
                return inner
            try:
                return _finish(kept, side, solver if presolve else None, inner, False).z
            except Disagreement:
                return None

        z, losses = presolved(parts, bands, solve_kept)
        if side is None and len(parts) == 1:
            parts[0].system.latest = parts[0].loss.level, z
        return (
            Optimum(z, losses, pilot.unit)
            if presolve
            else _finish(parts, side, solver, pilot._replace(z=z, slopes=None))
        )
    return _finish(parts, side, solver, find_pilot(parts, side, z, solver is None or solver.name == NATIVE))


def _through_ties(parts: Sequence[Part], side: Side | None, pilot: Pilot) -> tuple[Pilot, list[Band]]:
    """Bands about the optimum for a dithered y; see `robustcvx.convex.ties`."""
    moved = [dithered(part, pilot.z[slot], pilot) for part, slot in slots(parts)]
    z = minimise(moved, side, None, pilot.z).z
    return pilot._replace(z=z), [
        Band(part.loss, z[slot], pilot.unit, pilot.noise, 50 * part.system.size, dithered=part.system.frame)
        for part, slot in slots(moved)
    ]


def _finish(
    parts: Sequence[Part], side: Side | None, solver: Solver | None, pilot: Pilot, needs_losses: bool = True
) -> Optimum:
    is_native = solver is not None and solver.name == NATIVE
    if pilot.converged and (solver is None or is_native):
        losses = [summed_loss(part, pilot.z[slot]) for part, slot in slots(parts) if needs_losses]
        return Optimum(pilot.z, losses, pilot.unit)
    if not parts[0].loss.is_sum and len(parts) == 1 and (solver is None or solver.presolve or is_native):
        return _minimax(parts[0], side, solver or Solver(), pilot)
    if is_native:
        raise SolverError('The native solver did not converge on these data. Leave out solver="native".')
    if not pilot.converged and not all(part.loss.is_convex for part in parts):
        raise SolverError("Reweighting did not converge. Try a larger f_scale, or a convex loss.")
    final = solver or Solver()
    if side is not None:
        side.narrow(pilot.z, pilot.unit)
    if pilot.slopes is not None:
        parts = [part.on(part.system.stacked()) for part in parts]
    unit = pilot.unit if all(part.loss.is_sum for part in parts) else _widest(parts, pilot)

    def solve(folded: list[Part], centre: Array) -> Array | None:
        return solve_folded(folded, side, final, centre, unit, pilot.converged)

    z, losses = presolved(parts, narrow_bands(parts, pilot, final.presolve), solve)
    return Optimum(z, losses, pilot.unit)


def _widest(parts: Sequence[Part], pilot: Pilot) -> float:
    return max(
        pilot.unit, *(summed_loss(part, pilot.z[slot]) for part, slot in slots(parts) if not part.loss.is_sum)
    )


def _minimax(part: Part, side: Side | None, solver: Solver, pilot: Pilot) -> Optimum:
    def on(chosen: Solver) -> Callable[[Part, Array, float], Array | None]:
        if chosen.name == NATIVE:
            return native_minimax
        return lambda kept, centre, unit: solve_folded([kept], side, chosen, centre, unit, False)

    if side is not None:
        side.narrow(pilot.z, pilot.unit)
    if solver.name not in (DEFAULT, NATIVE):  # first-order solvers need to start at the answer
        pilot = pilot._replace(z=exchange(part, pilot, on(Solver()))[0], converged=True)
        if side is not None:
            side.narrow(pilot.z, pilot.unit)
    z, worst = exchange(part, pilot, on(solver))
    return Optimum(z, [worst], float(np.maximum(pilot.unit, worst)))
