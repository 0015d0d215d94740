"""Model text such as ``A*exp(-k*x)``, read into a small set of array operations. Nothing is executed."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from robustcvx.arrays import Array
from robustcvx.errors import SpecError, brief, unknown

MAX_LENGTH = 5000
MAX_DEPTH = 50


def _erf(values: Any) -> Any:
    from scipy.special import erf

    return erf(values)


_ONE_ARGUMENT = "exp expm1 log log10 log2 log1p sqrt abs sign sin cos tan arcsin arccos arctan sinh cosh tanh"
FUNCTIONS: dict[str, tuple[Callable[..., Any], int]] = {
    **{name: (getattr(np, name), 1) for name in _ONE_ARGUMENT.split()},
    **{name: (getattr(np, name), 2) for name in ("minimum", "maximum", "arctan2", "power")},
    "ln": (np.log, 1),
    "asin": (np.arcsin, 1),
    "acos": (np.arccos, 1),
    "atan": (np.arctan, 1),
    "erf": (_erf, 1),
}
CONSTANTS = {"pi": np.pi, "e": np.e}
_OPERATORS: dict[str, Any] = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide}
_TOKEN = re.compile(r"\s*((?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?|[^\W\d]\w*|\*\*|\S)")


class Formula:
    """A function f(x, *parameters), held as a list of steps for a stack machine."""

    def __init__(self, text: str, parameters: Sequence[str]) -> None:
        if len(text) > MAX_LENGTH:
            raise SpecError(f"The model text has {len(text):,} characters; the limit is {MAX_LENGTH:,}.")
        self.parameters = tuple(parameters)
        self.steps = _Parser(text).steps
        names = dict.fromkeys(step for step in self.steps if isinstance(step, str))
        if unused := [name for name in parameters if name not in names]:
            raise SpecError(
                f"start or fixed names {unused[0]!r}, which the model {brief(text)} does not use."
            )
        self.variables = tuple(name for name in names if name not in parameters and name not in CONSTANTS)

    def __call__(self, x: dict[str, Array], *parameters: Any) -> Any:
        known = {**CONSTANTS, **x, **dict(zip(self.parameters, parameters, strict=True))}
        stack: list[Any] = []
        for step in self.steps:
            if isinstance(step, tuple):
                function, count = step
                stack[-count:] = [function(*stack[-count:])]
            else:
                stack.append(known[step] if isinstance(step, str) else step)
        return stack[0]


class _Parser:
    """Recursive descent with Python's precedence; ``^`` also means a power."""

    def __init__(self, text: str) -> None:
        self.text, self.tokens = text, ["", *reversed(_TOKEN.findall(text.strip()))]
        self.steps: list[Any] = []
        self.sum(0)
        self.expect("")

    def refuse(self, wanted: str) -> SpecError:
        found = repr(self.tokens[-1][:20]) if self.tokens[-1] else "the end"
        return SpecError(
            f"Cannot read the model {brief(self.text)}: expected {wanted}, but found {found}. "
            "It may hold numbers, names, + - * / **, brackets and functions such as exp(x)."
        )

    def accept(self, *symbols: str) -> str | None:
        return self.tokens.pop() if self.tokens[-1] in symbols else None

    def expect(self, symbol: str) -> None:
        if self.accept(symbol) is None:
            raise self.refuse(repr(symbol) if symbol else "an operator")

    def sum(self, depth: int) -> None:
        self.product(depth)
        while symbol := self.accept("+", "-"):
            self.product(depth)
            self.steps.append((_OPERATORS[symbol], 2))

    def product(self, depth: int) -> None:
        self.power(depth)
        while symbol := self.accept("*", "/"):
            self.power(depth)
            self.steps.append((_OPERATORS[symbol], 2))

    def power(self, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise SpecError(f"The model text is nested more than {MAX_DEPTH} deep.")
        if sign := self.accept("+", "-"):
            self.power(depth + 1)
            self.steps += [(np.negative, 1)] * (sign == "-")
            return
        self.atom(depth + 1)
        if self.accept("**", "^"):
            self.power(depth + 1)
            self.steps.append((np.power, 2))

    def atom(self, depth: int) -> None:
        token = self.tokens[-1]
        if self.accept("("):
            self.sum(depth)
            self.expect(")")
        elif re.match(r"\.?[0-9]", token):
            self.steps.append(float(self.tokens.pop()))
        elif not token.isidentifier():
            raise self.refuse("a number, a name or '('")
        elif self.tokens[-2] == "(":
            if token not in FUNCTIONS:
                raise unknown("function in the model text:", token, FUNCTIONS)
            del self.tokens[-2:]
            for left in reversed(range(FUNCTIONS[token][1])):
                self.sum(depth)
                self.expect("," if left else ")")
            self.steps.append(FUNCTIONS[token])
        else:
            self.steps.append(self.tokens.pop())
