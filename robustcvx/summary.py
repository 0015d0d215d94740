"""Fits as text."""

from __future__ import annotations

import html
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from robustcvx.errors import SpecError
from robustcvx.stated import show


class Text(str):
    """Text that shows as it is at the prompt and in a notebook, where none of it becomes markup."""

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return f'<pre class="tex2jax_ignore mathjax_ignore">{html.escape(self)}</pre>'


def printable(text: object) -> str:
    """A name from the user's data, with no character that would steer a terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", str(text))


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip() for row in rows
    ]


def _number(value: float, stderr: float) -> str:
    """Six digits, or as many as it takes to show the standard error."""
    needed = np.log10(abs(value) / stderr) + 3 if value and 0 < stderr < np.inf else 0
    return f"{value:.{int(min(max(needed, 6), 15))}g}"


def _outliers(fit: Any) -> str:
    flags = fit.outliers
    if not isinstance(flags, np.ndarray) and hasattr(flags, "dask"):
        return f"{int(flags.sum()):,}"
    rows = np.flatnonzero(np.asarray(flags))
    labels = rows[:8] if fit.spec.data.index is None else fit.spec.data.index[rows[:8]]
    listed = ", ".join(map(str, labels)) + (", ..." if len(rows) > 8 else "")
    return f"{len(rows):,}" + (f" (row{'s' * (len(rows) > 1)} {listed})" if len(rows) else "")


def _is_binding(dual: Any, fit: Any) -> bool:
    if isinstance(dual, list | tuple):
        return any(_is_binding(each, fit) for each in dual)
    return bool(np.any(np.abs(dual) > 0))


def describe(fit: Any) -> Text:
    spec, rows = fit.spec, fit.spec.data.rows
    left_out = len(spec.y) - rows.count
    facts = {
        "Model": repr(spec.model),
        "Loss": repr(spec.loss)
        + (f", f_scale {fit.f_scale:.6g} (automatic)" if spec.loss.needs_scale else ""),
        "Penalties": ", ".join(map(show, spec.penalties)),
        "Rows": f"{rows.count:,}" + (f" ({left_out:,} left out)" if left_out else ""),
        "Objective": f"{fit.objective:.9g}",
        "Scale": f"{fit.scale:.6g}",
        "Outliers": _outliers(fit),
        "Solver": f"{fit.solver} ({fit.status})",
    }
    lines = [f"{name:<11}{printable(fact)}" for name, fact in facts.items() if fact]
    for constraint, dual in zip(spec.constraints, fit.duals, strict=False):
        state = "binding" if _is_binding(dual, fit) else "not binding"
        lines.append(f"{'Constraint':<11}{printable(show(constraint))}: {state}")
    try:
        limits, errors = fit.conf_int(), fit.stderr
    except SpecError as error:
        table = [["parameter", "estimate"], *([name, f"{value:.6g}"] for name, value in fit.params.items())]
        return Text("\n".join([*lines, "", *_aligned(table), "", str(error)]))
    table = [["parameter", "estimate", "stderr", "95% lower", "95% upper"]]
    for (name, value), stderr, ends in zip(fit.params.items(), errors, limits, strict=True):
        table.append([name, _number(value, stderr), f"{stderr:.4g}", *(_number(end, stderr) for end in ends)])
    lines += [f"{'Covariance':<11}{fit.covariance}", "", *_aligned(table)]
    if fit.covariance == "iid" and not spec.covariance and (kind := fit._called_for) != "iid":
        seen = "correlated" if kind == "hac" else "of uneven size"
        lines += [
            "",
            f"These errors ignore that the residuals are {seen}. Try the covariance {kind}.",
        ]
    if names := [printable(name) for name in fit.unidentified]:
        several = f"{', '.join(names[:-1])} and {names[-1]} cannot be told apart"
        lines += ["", f"{several if len(names) > 1 else f'{names[0]} has no effect'} on these data."]
    return Text("\n".join(lines))


def table(fits: Iterable[Any] | Mapping[Any, Any]) -> Text:
    """Several fits side by side: estimates with standard errors, objective, scale and outliers.

    Parameters
    ----------
    fits : list of Fit, or mapping of labels to them
    """
    labels = list(fits) if isinstance(fits, Mapping) else None
    listed = list(fits.values() if isinstance(fits, Mapping) else fits if isinstance(fits, Iterable) else ())
    if not listed or not all(hasattr(fit, "params") for fit in listed):
        raise SpecError("table needs a list of fits, or a mapping of labels to fits.")
    cells = [_estimates(fit) for fit in listed]
    rows = [
        ["", *map(str, labels or range(len(listed)))],
        ["model", *(repr(fit.spec.model) for fit in listed)],
        ["loss", *(repr(fit.spec.loss) for fit in listed)],
        *(
            [name, *(own.get(name, "") for own in cells)]
            for name in dict.fromkeys(n for own in cells for n in own)
        ),
        ["objective", *(f"{fit.objective:.6g}" for fit in listed)],
        ["scale", *(f"{fit.scale:.4g}" for fit in listed)],
        ["outliers", *(f"{int(fit.outliers.sum()):,}" for fit in listed)],
        ["solver", *(fit.solver for fit in listed)],
    ]
    return Text("\n".join(_aligned(rows)))


def _estimates(fit: Any) -> dict[str, str]:
    try:
        pairs = zip(fit.params.items(), fit.stderr, strict=True)
    except SpecError:
        return {name: f"{value:.6g}" for name, value in fit.params.items()}
    return {name: f"{_number(value, stderr)} ± {stderr:.2g}" for (name, value), stderr in pairs}
