"""The errors that robustcvx raises, and the checks of single arguments that raise them."""

from __future__ import annotations

import difflib
import importlib
import math
import numbers
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from types import ModuleType
from typing import Any


class RobustCvxError(Exception):
    """The base of every error that robustcvx raises."""


class SpecError(RobustCvxError, ValueError):
    """The fit, as stated, makes no sense. The message names the field at fault."""


class InfeasibleError(RobustCvxError):
    """The constraints cannot all hold. The message names a smallest set that clashes."""


class SolverError(RobustCvxError):
    """No verified answer was reached. ``stats`` tells how far the work got."""

    def __init__(self, message: str, stats: Mapping[str, Any] | None = None) -> None:
        super().__init__(message)
        self.stats = dict(stats or {})


class MissingExtraError(RobustCvxError, ImportError):
    """An optional feature needs a package that is not installed."""


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"This needs {module.partition('.')[0]}, which the '{extra}' extra installs: "
            f'run pip install ".[{extra}]" in the robustcvx source folder.'
        ) from error


def brief(value: object) -> str:
    """A value's repr, short enough for a message."""
    text = "a huge number" if isinstance(value, int) and value.bit_length() > 200 else repr(value)
    return text if len(text) <= 60 else text[:57] + "..."


def unknown(what: str, name: object, choices: Iterable[str]) -> SpecError:
    """The error for a name that is not among ``choices``."""
    by_lower = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(str(name)[:100].lower(), by_lower, n=1)
    hint = f" Did you mean {by_lower[close[0]]!r}?" if close else ""
    listed = ", ".join(list(by_lower.values())[:40]) or "(there are none)"
    return SpecError(f"Unknown {what} {brief(name)}.{hint} Choose from: {listed}.")


def whole_number(field: str, value: Any, low: int, high: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not low <= int(value) <= high:
        raise SpecError(f"{field} must be a whole number from {low} to {high:,}, not {brief(value)}.")
    return int(value)


def real_number(field: str, value: Any, above: float = -math.inf, below: float = math.inf) -> float:
    """A finite number strictly between two limits."""
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (is_number and abs(value) < 1e300 and above < value < below):
        limits = [f" above {above:g}"] * (above > -math.inf) + [f" below {below:g}"] * (below < math.inf)
        raise SpecError(f"{field} must be a finite number{' and'.join(limits)}, not {brief(value)}.")
    return float(value)


@contextmanager
def users_code(what: str) -> Iterator[None]:
    """Report an exception from a function of the user's as a `SpecError` that says which."""
    try:
        yield
    except RobustCvxError:
        raise
    except Exception as error:
        raise SpecError(f"{what} raised {type(error).__name__}: {error}") from error
