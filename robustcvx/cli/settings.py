"""From the options of ``fit`` to the fields of a spec, so that a mistyped one is refused before reading."""

from __future__ import annotations

import argparse
import re
from collections.abc import Callable, Sequence
from typing import Any

from robustcvx import shortform
from robustcvx.errors import SpecError, brief
from robustcvx.models.nonlinear import Nonlinear


def settings_of(options: argparse.Namespace) -> dict[str, Any]:
    """Every field but the data; the model too, if the user chose one."""
    settings = {
        "loss": shortform.parse("loss", options.loss),
        "constraints": [shortform.parse("constraint", text) for text in options.constraint],
        "penalties": [shortform.parse("penalty", text) for text in options.penalty],
        "nan_policy": "omit",
        **{name: getattr(options, name) for name in ("solver", "covariance", "seed", "time_limit")},
    }
    is_formula = bool(options.start or options.bounds or options.fixed)
    name = re.split("[:+]", options.model or "legendre")[0].strip().lower()
    if is_formula and name in shortform.FORMS["model"]:
        raise SpecError('--start, --bounds and --fixed go with a formula, such as --model "A*exp(-k*x)".')
    if is_formula:
        settings["model"] = Nonlinear(
            options.model,
            _assignments("--start", options.start, float, "A=100,k=0.1"),
            bounds=_assignments("--bounds", options.bounds, _limits, "k=0..1,A=0.."),
            fixed=_assignments("--fixed", options.fixed, float, "c=0"),
        )
    elif options.model is not None:
        settings["model"] = shortform.parse("model", options.model)
    return settings


def _assignments(
    option: str, texts: Sequence[str], read: Callable[[str], Any], example: str
) -> dict[str, Any]:
    found = {}
    for item in (item for text in texts for item in text.split(",")):
        name, _, value = (part.strip() for part in item.partition("="))
        if name in found:
            raise SpecError(f"{option} names {brief(name)} twice.")
        try:
            found[name] = read(value)
        except ValueError:
            raise SpecError(f"Cannot read {brief(item)}. Write it as in {option} {example}.") from None
    return found


def _limits(text: str) -> tuple[float | None, float | None]:
    low, high = (float(end) if end.strip() else None for end in text.split(".."))
    return low, high
