"""What a saved fit holds: the spec, the settled model, the solution, and the results that are costly."""

from __future__ import annotations

from typing import Any

import numpy as np

from robustcvx.arrays import Array
from robustcvx.errors import RobustCvxError, SpecError
from robustcvx.models.base import Model
from robustcvx.models.design import Design
from robustcvx.result import Fit
from robustcvx.spec import ProblemSpec
from robustcvx.stats.uncertainty import Uncertainty
from robustcvx.storage.handback import Wanted, match
from robustcvx.storage.rows import labelled, read_data, rows_in_memory, write_data
from robustcvx.storage.values import Writer, read, read_array, typed, write_array
from robustcvx.task import Solution, Task
from robustcvx.terms.losses import Loss

_PROBES = 16


class _NoUncertainty:
    """Gives, whatever is asked of it, the reason why the fit that was saved had no intervals."""

    def __init__(self, reason: str) -> None:
        self.reason = reason

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        raise SpecError(self.reason)


def write_fit(fit: Fit) -> dict[str, Any]:
    spec, design, solution, writer = fit.spec, fit._task.design, fit._solution, Writer()
    rows, outliers = rows_in_memory(fit)
    settings = spec.settings
    if len(rows.y) < spec.data.rows.count:
        settings["model"] = design.model  # a sample would give other knots and another domain
    saved = {
        "params": {name: writer.write(value) for name, value in fit.params.items()},  # for people to read
        "spec": {name: writer.write(value, name) for name, value in settings.items()},
        "model": writer.write(design.model, "model"),
        "domains": writer.write(tuple(term.domain for term in design.terms)),
        "solution": {
            "coef": write_array(solution.coef),
            "loss": writer.write(solution.loss, "loss"),
            "objective": writer.write(fit.objective),
            "solver": solution.solver,
            "status": solution.status,
            "is_exact": bool(solution.is_exact),
            "duals": writer.write(tuple(solution.duals)),
            "stats": writer.write(solution.stats),
        },
        "scale": writer.write(fit.scale),
        "uncertainty": _write_uncertainty(fit, writer),
        "probes": write_array(_probes(fit)),
        "outliers": write_array(outliers),
        "data": write_data(spec.data, rows),
    }
    return {"functions": [each._asdict() for each in writer.wanted.values()], **saved}


def read_fit(saved: Any, functions: Any) -> Fit:
    wanted = [Wanted(typed(each["name"], str), typed(each["field"], str)) for each in saved["functions"]]
    handed = match(wanted, functions)
    settings = {name: read(value, handed) for name, value in saved["spec"].items()}
    # A solver's name is not checked: the fit must open where that solver is not installed.
    name = settings.pop("solver") if isinstance(settings["solver"], str) else None
    spec = ProblemSpec(**read_data(saved["data"]), **settings)
    spec.__dict__["solver"] = name or spec.solver
    data = spec.data
    design = Design(typed(read(saved["model"], handed), Model), data)
    for term, (low, high) in zip(design.terms, read(saved["domains"], {}), strict=True):
        term.domain = typed(low, float), typed(high, float)
    task = Task(data, data.rows, design, spec.loss, spec.constraints, spec.penalties, spec.seed)
    fit = Fit(spec, task, _read_solution(saved["solution"], design.size, handed))
    _check_probes(fit, read_array(saved["probes"], float, (_PROBES,)), wanted)
    outliers = read_array(saved["outliers"], bool, (len(spec.y),))
    fit._known.update(
        scale=typed(read(saved["scale"], {}), float),
        outliers=labelled(outliers, data.index, "outliers"),
        _uncertainty=_read_uncertainty(saved["uncertainty"], design.size),
    )
    fit._residuals.scale = fit.scale  # so that robust_weights needs no constraint's function
    fit.summary()  # it reads every part, so whatever is unsound in the file shows now
    return fit


def _read_solution(saved: Any, size: int, handed: dict[str, Any]) -> Solution:
    return Solution(
        coef=read_array(saved["coef"], float, (size,)),
        loss=typed(read(saved["loss"], handed), Loss),
        objective=typed(read(saved["objective"], {}), float),
        solver=typed(saved["solver"], str),
        status=typed(saved["status"], str),
        is_exact=typed(saved["is_exact"], bool),
        duals=typed(read(saved["duals"], {}), tuple),
        stats=typed(read(saved["stats"], {}), dict),
    )


def _write_uncertainty(fit: Fit, writer: Writer) -> dict[str, Any]:
    try:
        found = fit._uncertainty
        numbers = {name: writer.write(float(getattr(found, name))) for name in ("freedom", "noise", "offset")}
    except RobustCvxError as error:
        return {"refused": str(error)}
    return {
        "kind": found.kind,
        "factor": write_array(found.factor),
        "free": write_array(found.free),
        **numbers,
    }


def _read_uncertainty(saved: Any, size: int) -> Uncertainty | _NoUncertainty:
    if "refused" in saved:
        return _NoUncertainty(typed(saved["refused"], str))
    return Uncertainty(
        kind=typed(saved["kind"], str),
        **{name: read_array(saved[name], float, (size, None)) for name in ("factor", "free")},  # type: ignore[arg-type]
        **{name: typed(read(saved[name], {}), float) for name in ("freedom", "noise", "offset")},
    )


def _probes(fit: Fit) -> Array:
    """The curve at a few rows, from the first to the last."""
    x = fit._task.rows.held.x
    return fit._task.design.predict(x, fit._solution.coef)[np.arange(_PROBES) * (len(x) - 1) // (_PROBES - 1)]


def _check_probes(fit: Fit, saved: Array, wanted: list[Wanted]) -> None:
    slack = 1e-6 * np.ptp(saved) + 1e-9 * np.abs(saved).max()
    if not (np.abs(_probes(fit) - saved) <= slack).all():
        if names := ", ".join(repr(each.name) for each in wanted if each.field == "model"):
            raise SpecError(
                f"what was handed back for {names} does not give the predictions that were saved. "
                "Pass the code that was fitted."
            )
        raise ValueError("its model does not give the predictions that were saved")
