"""Short forms such as ``"quantile:0.9"`` and ``"bspline:20+fourier:3,365.25"``.

A form is a name, then optionally a colon and arguments. An argument is a number, a word, a date, a range
``a..b``, or nothing (None); ``key=value`` names it.
"""

from __future__ import annotations

import functools
import inspect
import operator
import re
from collections.abc import Callable
from typing import Any

from robustcvx.errors import SpecError, brief, unknown
from robustcvx.models.bspline import BSpline
from robustcvx.models.fourier import Fourier
from robustcvx.models.legendre import Legendre, Polynomial
from robustcvx.models.linear import Linear
from robustcvx.terms import constraints, losses, penalties, scaled

MAX_LENGTH = 1000


def _by_name(*classes: type) -> dict[str, Callable[..., Any]]:
    return {each.__name__.lower(): each for each in classes}


FORMS = {
    "model": _by_name(Legendre, Polynomial, Linear, BSpline, Fourier),
    "loss": _by_name(losses.L2, losses.L1, losses.Quantile, losses.Linf, scaled.Huber)
    | {"soft_l1": scaled.SoftL1}
    | _by_name(scaled.Cauchy, scaled.Arctan, scaled.Tukey)
    | {"mm": scaled.Tukey, "linear": losses.L2},
    "constraint": _by_name(
        constraints.Increasing,
        constraints.Decreasing,
        constraints.Convex,
        constraints.Concave,
        constraints.Bounded,
        constraints.Through,
        constraints.Ordered,
    ),
    "penalty": _by_name(penalties.Ridge, penalties.Lasso, penalties.Roughness),
}
_WORDS = {"": None, "none": None, "true": True, "false": False, "auto": "auto"}


@functools.lru_cache(maxsize=256)
def parse(kind: str, text: str) -> Any:
    """The model, loss, constraint or penalty that ``text`` stands for."""
    if len(text) > MAX_LENGTH:
        raise SpecError(f"The {kind} has {len(text):,} characters; a short form has at most {MAX_LENGTH:,}.")
    if kind != "model":
        return _one(kind, text)
    if re.search(r"[*(/^]", text):
        raise SpecError(
            f"The model {brief(text)} is no short form. A formula needs a start: "
            'Nonlinear("A*exp(-k*x)", start={"A": 1, "k": 1}).'
        )
    return functools.reduce(operator.add, [_one(kind, part) for part in re.split(r"\+(?!\d)", text)])


def _one(kind: str, text: str) -> Any:
    name, _, rest = (part.strip() for part in text.partition(":"))
    make = FORMS[kind].get(name.lower())
    if make is None:
        raise unknown(kind, name, FORMS[kind])
    positional: list[Any] = []
    named: dict[str, Any] = {}
    for argument in rest.split(",") if rest else ():
        key, is_named, value = (part.strip() for part in argument.rpartition("="))
        if is_named:
            named[key] = value if key in ("name", "term") else _value(value)
        else:
            positional.append(_value(value))
    signature = inspect.signature(make)
    try:
        if hidden := named.keys() & {"centres", "labels"}:
            raise TypeError(f"got an unexpected keyword argument {hidden.pop()!r}")
        signature.bind(*positional, **named)
    except TypeError as error:
        wanted = [key for key, each in signature.parameters.items() if each.kind is not each.KEYWORD_ONLY]
        form = f"{name.lower()}:{','.join(wanted)}".rstrip(":")
        raise SpecError(f"Cannot read the {kind} {brief(text)} ({error}). The form is {form!r}.") from None
    return make(*positional, **named)


def _value(text: str) -> Any:
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if ".." in text:
        return tuple(_value(end.strip()) for end in text.split(".."))
    for number in (int, float):
        try:
            return number(text)
        except ValueError:
            continue
    return text
