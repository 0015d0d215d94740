"""A model settled on data: its terms side by side, with one vector of coefficients.

Engines work on *inner* coefficients, those of each term's well-conditioned `matrix`. `Design.report`
turns them into the ones that the user sees. In a sum, only the first term with a constant keeps it.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from robustcvx.arrays import Array
from robustcvx.data.intake import Data
from robustcvx.data.rows import BLOCK
from robustcvx.errors import SpecError, unknown, users_code, whole_number
from robustcvx.models.base import MAX_COEFFICIENTS, Model, Pieces, Setting, Sum
from robustcvx.models.matrix import Dense, Matrix, Rebuilt, slices
from robustcvx.models.nonlinear import Nonlinear


@dataclass(eq=False)
class Term:
    model: Model
    columns: tuple[int, ...]
    domain: tuple[float, float]
    size: int  #: of the model by itself
    constant: Array | None
    dropped: int | None = None  #: the coefficient that gives way to an earlier term's constant
    inner: Any = None  #: its slice of the inner coefficients
    reported: Any = None  #: its slice of the reported ones

    def x(self, x: Array) -> Array:
        if x.ndim == 1 or not (self.model.takes_one_column or self.model.column is not None):
            return x
        return x[:, self.columns[0]]

    def without_constant(self, values: Array, axis: int) -> Array:
        return values if self.dropped is None else np.delete(values, self.dropped, axis)

    def matrix(self, x: Array, coef: Array | None, derivative: int, steps: Array | None = None) -> Array:
        if isinstance(self.model, Nonlinear):
            assert coef is not None
            own_steps = None if steps is None else steps[self.inner]
            return self.model.jacobian(self.x(x), coef[self.inner], derivative, own_steps)
        return self.without_constant(np.asarray(self.model.matrix(self.x(x), derivative), float), 1)


class Design:
    def __init__(self, model: Model, data: Data, named: Sequence[tuple[Any, float]] = ()) -> None:
        """``named`` holds the (term, x) pairs that constraints mention, which the domain must cover."""
        self.shape = data.x.values.shape[1:]
        self.terms = [_settle(part, data, named) for part in model.terms]
        with_constant = [term for term in self.terms if term.constant is not None]
        self.owner = with_constant[0] if with_constant else None
        for term in with_constant[1:]:
            term.dropped = int(np.argmax(term.constant != 0))
        sizes = [term.size - (term.dropped is not None) for term in self.terms]
        shown = [len(t.model.start) if isinstance(t.model, Nonlinear) else sizes[at]
                 for at, t in enumerate(self.terms)]  # fmt: skip
        for term, inner, reported in zip(self.terms, slices(sizes), slices(shown), strict=True):
            term.inner, term.reported = inner, reported
        self.size = whole_number("The model's number of coefficients", sum(sizes), 1, MAX_COEFFICIENTS)
        self.is_linear = all(term.model.is_linear for term in self.terms)
        self.block = min(max(BLOCK * 24 // self.size, 2048), BLOCK)

    @property
    def model(self) -> Model:
        """The model with every default filled in."""
        return self.terms[0].model if len(self.terms) == 1 else Sum(tuple(t.model for t in self.terms))

    @functools.cached_property
    def names(self) -> tuple[str, ...]:
        """One distinct name per reported coefficient. In a sum, they start with the term's name."""
        own = [t.without_constant(np.array(t.model.parameter_names(t.size), object), 0) for t in self.terms]
        everyone = [name for names in own for name in names]
        kinds = [type(term.model).__name__.lower() for term in self.terms]
        found: list[str] = []
        for at, (term, names) in enumerate(zip(self.terms, own, strict=True)):
            label = term.model.name or (kinds[at] if kinds.count(kinds[at]) == 1 else f"{kinds[at]}{at}")
            is_plain = not term.model.takes_one_column and not any(everyone.count(n) > 1 for n in names)
            for name in names:
                name = name if len(self.terms) == 1 or is_plain else f"{label}.{name}"
                found.append(name + "_" * found.count(name))
        return tuple(found)

    @functools.cached_property
    def _reporting(self) -> tuple[Array, Array, Array]:
        """The matrix and offset of `report`, and per term the constant that reporting moves into it."""
        matrix = np.zeros((self.terms[-1].reported.stop, self.size))
        offset, moved = np.zeros(len(matrix)), np.zeros((len(self.terms), self.size))
        for at, term in enumerate(self.terms):
            if isinstance(model := term.model, Nonlinear):
                is_free = np.array([name in model.free for name in model.start])
                matrix[term.reported, term.inner] = np.eye(len(is_free))[:, is_free]
                offset[term.reported] = np.where(is_free, 0, list(model.start.values()))
                continue
            own = model.report()
            own = np.eye(term.size) if own is None else own
            if term.dropped is not None:
                assert self.owner is not None and self.owner.constant is not None
                assert term.constant is not None
                unit, own = own @ term.constant, term.without_constant(own, 1)
                share = own[term.dropped] / unit[term.dropped]
                own = term.without_constant(own - np.outer(unit, share), 0)
                owners = matrix[self.owner.reported, self.owner.inner] @ self.owner.constant
                matrix[self.owner.reported, term.inner] = np.outer(owners, share)
                moved[at, term.inner] = -share
                moved[self.terms.index(self.owner), term.inner] = share
            matrix[term.reported, term.inner] = own
        return matrix, offset, moved

    @property
    def report_matrix(self) -> Array:
        return self._reporting[0]

    def report(self, coef: Array) -> Array:
        """The user's coefficients, from inner ones."""
        return coef @ self._reporting[0].T + self._reporting[1]

    @functools.cached_property
    def constant(self) -> Array | None:
        """The inner coefficients of the curve f = 1."""
        if self.owner is None:
            return None
        constant = np.zeros(self.size)
        constant[self.owner.inner] = self.owner.constant
        return constant

    @functools.cached_property
    def start(self) -> Array:
        """The user's start for nonlinear terms, and zero for linear ones."""
        start = np.zeros(self.size)
        for term in self.terms:
            if isinstance(term.model, Nonlinear):
                start[term.inner] = [term.model.start[name] for name in term.model.free]
        return start

    @functools.cached_property
    def limits(self) -> Array:
        """The lower and upper bounds of the inner coefficients, as two rows."""
        limits = np.repeat([[-np.inf], [np.inf]], self.size, axis=1)
        for term in self.terms:
            if isinstance(term.model, Nonlinear):
                limits[:, term.inner] = term.model.limits
        return limits

    def select(self, term: Any) -> list[Term]:
        """The terms that ``term=`` means: a name, a position, or all of them."""
        if term is None or term == "all":
            return self.terms
        found = [own for at, own in enumerate(self.terms) if term in (own.model.name, at)]
        if not found:
            raise unknown(
                "term", term, ["all", *(t.model.name or str(at) for at, t in enumerate(self.terms))]
            )
        return found

    def axis(self, term: Any) -> Term:
        """A term whose column and domain the selected terms all share."""
        terms = self.select(term)
        if len({column for own in terms for column in own.columns}) > 1:
            raise SpecError(
                "This needs a curve in one column of x, but the model uses several. "
                "Name a term of one column with term=."
            )
        return terms[0]

    def along(self, points: Array, term: Any) -> Array:
        """Rows of x from values of the one column that the selected terms use."""
        self.axis(term)
        return np.broadcast_to(points.reshape(-1, *[1] * len(self.shape)), (points.size, *self.shape))

    def pieces(self, low: float, high: float, term: Any) -> Pieces | None:
        found = [own.model.pieces(low, high) for own in self.select(term)]
        return combine_pieces(found, low, high)

    def operator(self, x: Array) -> Matrix:
        """The design matrix of a linear model."""
        if len(self.terms) == 1:
            return self.terms[0].model.operator(self.terms[0].x(x))
        columns = [t.without_constant(t.model.operator(t.x(x)).dense().T, 0) for t in self.terms]
        return Dense(np.concatenate(columns))

    def matrix(
        self,
        x: Array,
        coef: Array | None = None,
        derivative: int = 0,
        term: Any = None,
        steps: Array | None = None,
    ) -> Array:
        """The derivatives of `predict` in the inner coefficients, at ``coef`` if the model is nonlinear."""
        if derivative:
            self.axis(term)
        matrix = np.zeros((self.size, len(x))).T
        for own in self.select(term):
            matrix[:, own.inner] = own.matrix(x, coef, derivative, steps)
        return matrix if derivative or term is None else matrix + self._moved(term)

    def _moved(self, term: Any) -> Array:
        terms = self.select(term)
        return self._reporting[2][self.terms.index(terms[0])] * (len(terms) == 1)

    def predict(self, x: Array, coef: Array, derivative: int = 0, term: Any = None) -> Array:
        if derivative:
            self.axis(term)
        values = np.zeros(len(x))
        for own in self.select(term):
            if isinstance(own.model, Nonlinear):
                values += own.model.values(own.x(x), coef[own.inner], derivative)
            elif len(x):
                values += self._linear_values(own, own.x(x), coef[own.inner], derivative)
        return values if derivative or term is None else values + self._moved(term) @ coef

    def spread(self, x: Array, coef: Array, factor: Array, derivative: int, term: Any) -> Array:
        """The standard deviation of `predict` when the coefficients have the covariance factor · factorᵀ."""

        def build(at: slice) -> Matrix:
            is_plain = self.is_linear and not derivative and term is None
            return self.operator(x[at]) if is_plain else Dense(self.matrix(x[at], coef, derivative, term).T)

        return Rebuilt(build, (len(x), self.size), self.block if self.is_linear else len(x)).lengths(factor.T)

    def _linear_values(self, term: Term, x: Array, coef: Array, derivative: int) -> Array:
        def build(at: slice) -> Matrix:
            return Dense(term.model.matrix(x[at], derivative).T) if derivative else term.model.operator(x[at])

        coef = coef if term.dropped is None else np.insert(coef, term.dropped, 0.0)
        return Rebuilt(build, (len(x), len(coef)), self.block).dot(coef)


def combine_pieces(found: Sequence[Pieces | None], low: float, high: float) -> Pieces | None:
    """The pieces of a sum of curves on an interval, with its ends among the breaks."""
    known = [pieces for pieces in found if pieces is not None]
    if len(known) < len(found):
        return None
    breaks = np.unique(np.concatenate([pieces.breaks for pieces in known]))
    margin = 1e-9 * (high - low)
    breaks = breaks[(breaks > low + margin) & (breaks < high - margin)]
    breaks = breaks[np.diff(breaks, prepend=low) > margin]
    return Pieces(np.r_[low, breaks, high], max(p.degree for p in known), all(p.is_exact for p in known))


def _settle(model: Model, data: Data, named: Sequence[tuple[Any, float]]) -> Term:
    width = data.x.values.shape[1] if data.x.values.ndim == 2 else 1
    names = data.x.names or (("x",) if width == 1 else tuple(f"x{at + 1}" for at in range(width)))
    whole_number("The number of columns of x", width, 1, MAX_COEFFICIENTS - 1)
    columns = _columns(model, names)
    lows, highs = data.rows.range if len(columns) == 1 else ([0.0] * width, [1.0] * width)
    is_mine = [width == 1 or term in (None, "all", model.name) for term, _ in named]
    mentioned = [x for (_, x), mine in zip(named, is_mine, strict=True) if mine]
    low, high = min([float(lows[columns[0]]), *mentioned]), max([float(highs[columns[0]]), *mentioned])
    if low == high:
        low, high = low - (abs(low) or 1.0), high + (abs(high) or 1.0)
    model = model.settle(Setting(data.rows, columns, tuple(names[at] for at in columns), (low, high)))
    term = Term(model, columns, getattr(model, "domain", None) or (low, high), 0, None)
    if isinstance(model, Nonlinear):
        term.size = len(model.free)
        return term
    if (size := model.size(len(columns))) is not None:
        term.size, term.constant = size, model.constant(np.empty((0, size)))
        return term
    with users_code(f"The model {model!r}"):
        sample = model.operator(term.x(data.rows.sample(20_000).x)).dense()
    term.size, term.constant = sample.shape[1], model.constant(sample)
    return term


def _columns(model: Model, names: tuple[str, ...]) -> tuple[int, ...]:
    column = model.column
    if column is None:
        if model.takes_one_column and len(names) > 1:
            raise SpecError(
                f"{model!r} is a curve in one variable, but x has {len(names)} columns. "
                "Give it column=, or use Linear()."
            )
        return tuple(range(len(names)))
    if isinstance(column, str):
        if column not in names:
            raise unknown("column", column, names)
        return (names.index(column),)
    return (whole_number(f"column of {model!r}", column, -len(names), len(names) - 1) % len(names),)
