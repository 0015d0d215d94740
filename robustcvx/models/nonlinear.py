"""Curves that are not linear in their parameters."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np

from robustcvx.arrays import Array
from robustcvx.errors import SpecError, brief, real_number, unknown, users_code, whole_number
from robustcvx.models.base import Model, Setting
from robustcvx.models.differences import partial, x_derivative
from robustcvx.models.formula import Formula
from robustcvx.stated import FrozenDict


@dataclass(frozen=True, repr=False)
class Nonlinear(Model):
    """Any curve ``f(x, a, b, ...)``.

    Parameters
    ----------
    f : callable or str
        A function, given x as float64; or text such as ``"A*exp(-k*x)"``.
    start : sequence or dict
        First guesses. For text, a dict: the one other name in the text is x.
    bounds : dict, optional
        Maps names to (lower, upper) pairs. One pair applies to every parameter.
    fixed : dict, optional
        Maps names to values that are not fitted.
    jac : callable, optional
        Takes the arguments of ``f`` and returns the (n, p) derivatives in all its parameters.
    starts : int, optional
        How many starts to try around ``start``. 1 searches only from ``start``.

    Examples
    --------
    >>> import numpy as np, robustcvx as rc
    >>> x = np.arange(8.0)
    >>> model = rc.Nonlinear("A*exp(-k*t)", start={"A": 1, "k": 1})
    >>> rc.solve(rc.ProblemSpec(x, 5 * np.exp(-0.7 * x), model=model, loss="l2")).coef.round(6)
    array([5. , 0.7])
    """

    f: Callable[..., Any] | str
    start: Any
    bounds: Any = None
    fixed: Any = None
    jac: Callable[..., Any] | None = None
    starts: int | None = None
    #: For text on several columns of x, the column that each of its variables stands for.
    variables: tuple[int, ...] = field(default=(), kw_only=True, repr=False)

    is_linear: ClassVar[bool] = False
    takes_one_column: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (isinstance(self.f, str) or callable(self.f)):
            raise SpecError(f"Nonlinear needs a function or text, not {brief(self.f)}.")
        if not (self.jac is None or callable(self.jac)):
            raise SpecError(f"jac must be a function, not {brief(self.jac)}.")
        if not isinstance(self.fixed, Mapping | None):
            raise SpecError(f"fixed must map names to values, not {brief(self.fixed)}.")
        fixed = {name: real_number(f"fixed[{name!r}]", value) for name, value in (self.fixed or {}).items()}
        start = {name: real_number(f"start[{name!r}]", v) for name, v in self._named_start(fixed).items()}
        self._set(start=FrozenDict(start), fixed=FrozenDict(fixed) or None)
        if not self.free:
            raise SpecError("Every parameter is fixed, so there is nothing to fit. Give start for one.")
        self._set(bounds=FrozenDict(self._named_bounds()) or None)
        if self.starts is not None:
            self._set(starts=whole_number("starts", self.starts, 1, 10_000))
        if isinstance(self.f, str):
            _ = self._formula

    def _named_start(self, fixed: dict[str, float]) -> dict[str, Any]:
        """A value for every parameter, fixed ones too, in the order in which ``f`` takes them."""
        start = self.start
        if isinstance(self.f, str):
            if not isinstance(start, Mapping) or not all(isinstance(name, str) for name in start):
                raise SpecError('For a model given as text, start must be a dict such as {"A": 1, "k": 0.1}.')
            return {**start, **fixed}
        names, required, takes_more = _signature(self.f)
        if not isinstance(start, Mapping):
            values = list(start) if np.iterable(start) else [start]
            names += [f"p{at}" for at in range(len(names), len(values))] * takes_more
            given = names if len(values) >= required else [name for name in names if name not in fixed]
            if len(values) > len(given):
                raise SpecError(f"start has {len(values)} values, but f takes only: {', '.join(names)}.")
            start = dict(zip(given, values, strict=False))
        start = {**start, **fixed}
        names += [name for name in start if name not in names] * takes_more
        if strange := [name for name in start if name not in names]:
            raise unknown("parameter in start or fixed:", strange[0], names)
        names = names[: max([required, *(names.index(name) + 1 for name in start)])]
        if missing := [name for name in names if name not in start]:
            raise SpecError(f"start has no value for {missing[0]!r}. f takes: {', '.join(names)}.")
        return {name: start[name] for name in names}

    def _named_bounds(self) -> dict[str, tuple[float, float]]:
        given = {} if self.bounds is None else self.bounds
        try:
            if not isinstance(given, Mapping):  # as in SciPy: (lower, upper), for all or for each
                lows, highs = (np.broadcast_to(np.array(end, object), len(self.start)) for end in given)
                given = dict(zip(self.start, zip(lows, highs, strict=True), strict=True))
            bounds = {
                name: (-np.inf if low is None else float(low), np.inf if high is None else float(high))
                for name, (low, high) in given.items()
            }
        except (TypeError, ValueError, OverflowError):
            raise SpecError(f"bounds must map names to (lower, upper), not {brief(self.bounds)}.") from None
        for name, (low, high) in bounds.items():
            if name not in self.start:
                raise unknown("parameter in bounds:", name, self.start)
            if not low < high:
                raise SpecError(f"bounds[{name!r}] needs lower < upper. To hold a value, use fixed=.")
            if not low <= self.start[name] <= high:
                raise SpecError(f"{name} = {self.start[name]:g} is outside its bounds ({low:g}, {high:g}).")
        return bounds

    @functools.cached_property
    def _formula(self) -> Formula:
        return Formula(str(self.f), list(self.start))

    @functools.cached_property
    def free(self) -> list[str]:
        return [name for name in self.start if name not in (self.fixed or ())]

    @functools.cached_property
    def limits(self) -> Array:
        """The lower and upper bounds of the free parameters, as two rows."""
        return np.array([(self.bounds or {}).get(name, (-np.inf, np.inf)) for name in self.free]).T

    def settle(self, setting: Setting) -> Self:
        if not isinstance(self.f, str) or self.variables:
            return self
        names = self._formula.variables
        if len(setting.names) == 1:
            if len(names) > 1:
                raise SpecError(
                    f"The model {brief(self.f)} has the unknown names {', '.join(names)}. "
                    "One may stand for x; "
                    "give the others a value in start."
                )
            return self.replace(variables=(0,) * len(names))
        columns = {f"x{at + 1}": at for at in range(len(setting.names))}
        columns |= {name: at for at, name in enumerate(setting.names)}
        if strange := [name for name in names if name not in columns]:
            raise unknown("name in the model text (x has several columns):", strange[0], columns)
        return self.replace(variables=tuple(columns[name] for name in names))

    def parameter_names(self, size: int) -> list[str]:
        return list(self.start)

    def _arguments(self, free: Sequence[Any]) -> list[Any]:
        return list({**self.start, **dict(zip(self.free, free, strict=True))}.values())

    def call(self, x: Array, free: Sequence[Any]) -> Any:
        """What ``f`` returns, unchecked. The parameters may be arrays."""
        if not isinstance(self.f, str):
            return self.f(x.copy(), *self._arguments(free))
        columns = x.reshape(len(x), -1).T
        named = {name: columns[at] for name, at in zip(self._formula.variables, self.variables, strict=True)}
        return self._formula(named, *self._arguments(free))

    def values(self, x: Array, free: Array, derivative: int = 0) -> Array:
        if derivative:
            return x_derivative(lambda moved: self.values(moved, free), x, derivative)
        with users_code("The model's function"):
            try:
                values = np.asarray(self.call(x, list(free))).astype(float, casting="same_kind", copy=False)
            except ArithmeticError:  # where the math module raises, NumPy would give no number
                return np.full(len(x), np.nan)
        if values.shape not in ((), (len(x),), (len(x), 1)):
            raise SpecError(f"The model's function must return {len(x)} values, not shape {values.shape}.")
        return np.full(len(x), values) if values.ndim == 0 else values.reshape(-1)

    def jacobian(self, x: Array, free: Array, derivative: int = 0, steps: Array | None = None) -> Array:
        """The derivatives in the free parameters. ``steps``, if given, carries good steps between calls."""
        if derivative:
            shared = np.zeros(len(free))
            return x_derivative(
                lambda at: self.jacobian(at, free, 0, shared), x, derivative, lambda at: self.values(at, free)
            )
        if self.jac is not None:
            with users_code("The model's jac"):
                given = np.asarray(self.jac(x.copy(), *self._arguments(list(free))), float)
            if given.shape != (len(x), len(self.start)):
                raise SpecError(f"jac must return shape ({len(x)}, {len(self.start)}), not {given.shape}.")
            return given[:, [name in self.free for name in self.start]]
        return self._differences(x, free, steps)

    def check_jac(self, x: Array, free: Array) -> None:
        """A wrong ``jac`` would give a wrong minimum and wrong errors, so it must match differences."""
        if self.jac is None:
            return
        given, found = self.jacobian(x, free), self._differences(x, free, None)
        noticeable = 1e-2 * np.maximum(np.abs(found), np.abs(given)).max(axis=0)
        off, used = (np.count_nonzero(np.abs(v) > noticeable, axis=0) for v in (given - found, found))
        is_seen = np.abs(found * free).max(axis=0) > 1e-4 * np.abs(self.values(x, free)).max()
        if (is_wrong := is_seen & (off > 1 + used / 4)).any():  # a few rows may sit on a corner of f
            name = self.free[int(np.argmax(is_wrong))]
            raise SpecError(
                f"jac's column for {name!r} is not the derivative of f. Mend it, or leave jac out."
            )

    def _differences(self, x: Array, free: Array, steps: Array | None) -> Array:
        steps = np.zeros(len(free)) if steps is None else steps
        value, columns = self.values(x, free), np.empty((len(free), len(x)))
        for at, here in enumerate(free.tolist()):

            def moved(to: float, at: int = at) -> Array:
                changed = free.copy()
                changed[at] = to
                return self.values(x, changed)

            step = steps[at] or 1e-5 * abs(here) or 1e-5
            columns[at], steps[at] = partial(moved, here, value, step, tuple(self.limits[:, at]))
        return columns.T


def _signature(function: Callable[..., Any]) -> tuple[list[str], int, bool]:
    """The names of the parameters after x, how many are required, and whether it takes any number more."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return [], 0, True
    named = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)][1:]
    takes_more = any(p.kind is p.VAR_POSITIONAL for p in parameters)
    return [p.name for p in named], sum(p.default is p.empty for p in named), takes_more
