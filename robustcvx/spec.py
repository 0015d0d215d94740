"""What the user states: one fit, or several that are tied together."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from robustcvx import shortform
from robustcvx.data.columns import Day
from robustcvx.data.intake import Data
from robustcvx.errors import SpecError, brief, real_number, unknown, whole_number
from robustcvx.models.base import Model, Sum
from robustcvx.models.design import Design
from robustcvx.solver_names import check_solver
from robustcvx.stated import FrozenDict
from robustcvx.terms.constraints import Constraint, Ordered, Shape
from robustcvx.terms.curve import Affine
from robustcvx.terms.losses import Loss
from robustcvx.terms.penalties import Penalty

COVARIANCES = ("iid", "sandwich", "hac", "bootstrap")
DATA_FIELDS = ("x", "y", "sigma", "weights")
#: Every field but the data, with its default.
SETTINGS: dict[str, Any] = {
    "model": None,
    "loss": None,
    "constraints": (),
    "penalties": (),
    "solver": None,
    "solver_options": None,
    "presolve": True,
    "covariance": None,
    "nan_policy": "raise",
    "seed": 0,
    "time_limit": None,
}


class _Immutable:
    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(
            f"A {type(self).__name__} cannot be changed. Make another, with {name}= changed."
        )

    def __delattr__(self, name: str) -> None:
        self.__setattr__(name, None)

    def to_cvxpy(self) -> tuple[Any, Any]:
        """The textbook `cvxpy.Problem` of a convex fit, on all rows and in the user's units, and its curve.

        Automatic choices, and the points that enforce a shape, are worked out first and frozen in it.
        For a `Joint`, the second result is a list of curves.
        """
        from robustcvx.dispatch import to_cvxpy  # the one import against the flow: this runs a fit

        return to_cvxpy(self)


class ProblemSpec(_Immutable):
    """A fit: minimise Σ weights·loss((y − f(x)) / sigma) + penalties, subject to the constraints.

    It is immutable, and checked when it is made. It copies the data, except memory maps and Dask arrays.

    Parameters
    ----------
    x : array-like, (n,) or (n, k)
        Numbers or dates.
    y : array-like, (n,) or (n, 1)
    model, loss : object or short form
        Such as ``"legendre:5"`` and ``"huber"``.
    sigma : array-like, optional
        Each row's relative error bar.
    weights : array-like, optional
        Frequencies: 3 acts as three copies of the row, and 0 as none.
    constraints, penalties : one or a list
        Objects, short forms, or functions of the `Curve`.
    solver : str or cvxpy solver, optional
        See `solvers`.
    solver_options : mapping, optional
        Passed to the solver, over robustcvx's own settings.
    presolve : bool
        False sends every row to the solver.
    covariance : {"iid", "sandwich", "hac", "bootstrap"}, optional
    nan_policy : {"raise", "omit"}
    seed : int
    time_limit : float, optional
        In seconds.

    Examples
    --------
    >>> import robustcvx as rc
    >>> spec = rc.ProblemSpec([0, 1, 2, 3, 4], [1, 3, 5, 70, 9], model="polynomial:1", loss="l1")
    >>> spec.replace(loss="quantile:0.9")
    ProblemSpec(5 rows, model=Polynomial(1), loss=Quantile(0.9))
    """

    data: Data
    model: Model
    loss: Loss
    constraints: tuple[Any, ...]
    penalties: tuple[Any, ...]
    solver: Any
    solver_options: dict[str, Any] | None
    presolve: bool
    covariance: str | None
    nan_policy: str
    seed: int
    time_limit: float | None

    def __init__(
        self,
        x: Any,
        y: Any,
        *,
        model: Model | str,
        loss: Loss | str,
        sigma: Any = None,
        weights: Any = None,
        constraints: Any = (),
        penalties: Any = (),
        solver: Any = None,
        solver_options: Mapping[str, Any] | None = None,
        presolve: bool = True,
        covariance: str | None = None,
        nan_policy: str = "raise",
        seed: int = 0,
        time_limit: float | None = None,
    ) -> None:
        given = (model, loss, constraints, penalties, solver, solver_options, presolve, covariance)
        settings = _checked(dict(zip(SETTINGS, (*given, nan_policy, seed, time_limit), strict=True)))
        self._fill(Data(x, y, sigma, weights, nan_policy == "omit"), settings)

    def _fill(self, data: Data, settings: dict[str, Any]) -> None:
        self.__dict__.update(settings, data=data)
        size = self.model.size(1)
        is_plain = not (self.constraints or self.penalties) and self.model.column is None
        if is_plain and data.x.values.ndim == 1 and size is not None and size <= data.rows.count:
            return  # nothing more can be wrong, and the design can wait: a batch needs only one
        with np.errstate(all="ignore"):
            self._check_together()

    def _check_together(self) -> None:
        design, count = self.design, self.data.rows.count
        if design.size > count and not (self.constraints or self.penalties):
            first = design.terms[0].model
            advice = len(design.terms) == 1 and first.takes_one_column and first.pieces(0, 1)
            highest = (
                f" (the highest degree possible is {count - 1})" if advice and not len(advice.breaks) else ""
            )
            raise SpecError(
                f"Too few rows: the model has {design.size} coefficients, but x and y have {count} usable "
                f"rows. Use a smaller model{highest}, more rows, or a penalty."
            )
        for item in (*self.constraints, *self.penalties):
            if isinstance(item, Constraint | Penalty):
                design.select(getattr(item, "term", None))
            if isinstance(item, Ordered) or (isinstance(item, Shape) and not _is_ready(item, design)):
                item.conditions(Affine(design, self.data))  # raises the error that says why

    @functools.cached_property
    def design(self) -> Design:
        """The model, settled on the data. An automatic degree stands at 0 until `solve` chooses it."""
        return self.design_covering(())

    def design_covering(self, shared: Sequence[Any]) -> Design:
        """The design, when the constraints of a `Joint` name x too."""
        items = [item for item in (*self.constraints, *shared) if isinstance(item, Constraint)]
        named = [(getattr(item, "term", None), x) for item in items for x in item.mentions()]
        if not self.data.x.dates and any(isinstance(x, Day) for _, x in named):
            raise SpecError("A constraint names a date, but x holds numbers.")
        terms = [term.replace(degree=0) if has_auto(term) else term for term in self.model.terms]
        return Design(terms[0] if len(terms) == 1 else Sum(tuple(terms)), self.data, named)

    @property
    def x(self) -> Any:
        return self.data.x.as_given()

    @property
    def y(self) -> Any:
        return self.data.y.values

    @property
    def sigma(self) -> Any:
        return self.data.sigma and self.data.sigma.values

    @property
    def weights(self) -> Any:
        return self.data.weights and self.data.weights.values

    @property
    def settings(self) -> dict[str, Any]:
        """Every field but the data."""
        return {name: self.__dict__[name] for name in SETTINGS}

    def replace(self, **fields: Any) -> ProblemSpec:
        """Another spec, with some fields changed."""
        _check_names(fields)
        settings = self.settings | _checked({name: fields[name] for name in fields if name in SETTINGS})
        data = self.data
        if fields.keys() & {*DATA_FIELDS, "nan_policy"}:
            x, y, sigma, weights = map(fields.get, DATA_FIELDS, data.columns)
            data = Data(x, y, sigma, weights, settings["nan_policy"] == "omit")
        other = object.__new__(ProblemSpec)
        other._fill(data, settings)
        return other

    def __repr__(self) -> str:
        shown = [f"{name}={value!r}" for name, value in self.settings.items() if value != SETTINGS[name]]
        return f"ProblemSpec({self.data.rows.count:,} rows, {', '.join(shown)})"


class Joint(_Immutable):
    """Several convex fits whose objectives are added, under constraints that tie them together.

    Parameters
    ----------
    specs : sequence of ProblemSpec
    constraints, penalties : one or a list
        `Ordered`, or functions that take one `Curve` per spec.
    solver, solver_options : optional
        By default, those that the specs name.

    Examples
    --------
    >>> import robustcvx as rc
    >>> x, y = [0, 1, 2, 3, 4, 5], [0, 3, 1, 4, 2, 3]
    >>> specs = [rc.ProblemSpec(x, y, model="legendre:1", loss=rc.Quantile(tau)) for tau in (0.25, 0.75)]
    >>> low, high = rc.solve(rc.Joint(specs, constraints=rc.Ordered()))
    >>> bool(low.predict(5) <= high.predict(5) + 1e-9)
    True
    """

    specs: tuple[ProblemSpec, ...]
    constraints: tuple[Any, ...]
    penalties: tuple[Any, ...]
    solver: Any
    solver_options: dict[str, Any] | None

    def __init__(
        self,
        specs: Sequence[ProblemSpec | Mapping[str, Any]],
        constraints: Any = (),
        *,
        penalties: Any = (),
        solver: Any = None,
        solver_options: Mapping[str, Any] | None = None,
    ) -> None:
        members = tuple(map(as_spec, specs)) if np.iterable(specs) else ()
        if not members:
            raise SpecError(f"Joint needs a list of specs, not {brief(specs)}.")
        for at, spec in enumerate(members):
            if not (spec.loss.is_convex and all(term.is_linear for term in spec.model.terms)):
                raise SpecError(f"A Joint takes convex losses on linear models, but spec {at} is {spec!r}.")
        if solver is None:
            named = list(dict.fromkeys(spec.solver for spec in members if spec.solver is not None))
            if len(named) > 1:
                raise SpecError(f"The specs of a Joint name different solvers, {named}. Give it solver=.")
            solver = named[0] if named else None
        solver_options = solver_options or next((s.solver_options for s in members if s.solver_options), None)
        given = {"constraints": constraints, "penalties": penalties, "solver_options": solver_options}
        self.__dict__.update(_checked({**given, "solver": solver}), specs=members)
        for item in (*self.constraints, *self.penalties):
            if isinstance(item, Constraint | Penalty) and not isinstance(item, Ordered):
                raise SpecError(
                    f"{item!r} is about one curve: put it in that curve's spec, not in the Joint."
                )

    def __repr__(self) -> str:
        return f"Joint({len(self.specs)} specs, constraints={self.constraints!r})"


def has_auto(item: Any) -> bool:
    """Whether a model term or a penalty leaves its degree or strength to be chosen."""
    return getattr(item, "strength" if isinstance(item, Penalty) else "degree", None) == "auto"


def with_strength(penalty: Penalty, strength: float) -> Penalty:
    return dataclasses.replace(penalty, strength=strength)


def as_spec(given: Any) -> ProblemSpec:
    if isinstance(given, ProblemSpec):
        return given
    if not isinstance(given, Mapping):
        raise SpecError(f"Expected a ProblemSpec, or a mapping of its fields, not {brief(given)}.")
    _check_names(given)
    if missing := [name for name in ("x", "y", "model", "loss") if name not in given]:
        raise SpecError(f"The spec lacks {' and '.join(missing)}. It needs x, y, model and loss.")
    return ProblemSpec(**given)


def _is_ready(shape: Shape, design: Design) -> bool:
    if shape.term is None and len(design.terms) > 1:
        return False
    return shape.at is not None or design.pieces(*design.axis(shape.term).domain, shape.term) is not None


def _check_names(fields: Mapping[str, Any]) -> None:
    for name in fields:
        if name not in SETTINGS and name not in DATA_FIELDS:
            raise unknown("field", name, [*DATA_FIELDS, *SETTINGS])


def _checked(fields: dict[str, Any]) -> dict[str, Any]:
    for name, value in fields.items():
        if value is not SETTINGS[name] or name in ("model", "loss"):
            fields[name] = _CHECKS[name](value)
    return fields


def _stated(kind: str, base: type, value: Any) -> Any:
    if isinstance(value, str):
        return shortform.parse(kind, value)
    is_class = isinstance(value, type)
    if isinstance(value, base) or (kind in ("constraint", "penalty") and callable(value) and not is_class):
        return value
    hints = {
        "model": "Wrap a function as Nonlinear(f, start) or Basis(fn).",
        "loss": "Wrap a function as ConvexLoss(fn) or SmoothLoss(rho).",
    }
    hint = (
        f"Call it: {value.__name__}()." if is_class else hints.get(kind, "A function of the curve works too.")
    )
    forms = ", ".join(shortform.FORMS[kind])
    raise SpecError(f"{brief(value)} is no {kind}. Give an object or a short form ({forms}). {hint}")


def _loss(value: Any) -> Loss:
    loss: Loss = _stated("loss", Loss, value)
    loss.check()
    return loss


def _several(kind: str, base: type, value: Any) -> tuple[Any, ...]:
    items = () if value is None else value if isinstance(value, list | tuple) else (value,)
    return tuple(_stated(kind, base, item) for item in items)


def _choice(field: str, choices: Sequence[str], value: Any) -> str:
    if not isinstance(value, str) or value not in choices:
        raise unknown(field, value, choices)
    return value


def _options(value: Any) -> dict[str, Any] | None:
    if not isinstance(value, Mapping) or not all(isinstance(name, str) for name in value):
        raise SpecError(f"solver_options must map option names to values, not {brief(value)}.")
    return FrozenDict(value) or None


def _presolve(value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise SpecError(f"presolve must be True or False, not {brief(value)}.")
    return bool(value)


_CHECKS: dict[str, Any] = {
    "model": functools.partial(_stated, "model", Model),
    "loss": _loss,
    "constraints": functools.partial(_several, "constraint", Constraint),
    "penalties": functools.partial(_several, "penalty", Penalty),
    "solver": check_solver,
    "solver_options": _options,
    "presolve": _presolve,
    "covariance": functools.partial(_choice, "covariance", COVARIANCES),
    "nan_policy": functools.partial(_choice, "nan_policy", ("raise", "omit")),
    "seed": lambda value: whole_number("seed", value, 0, 2**64 - 1),
    "time_limit": lambda value: real_number("time_limit", value, above=0),
}
