"""A fitted curve, and everything that can be asked of it."""

from __future__ import annotations

import copy
import functools
import os
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from robustcvx import summary
from robustcvx.arrays import Array, frozen
from robustcvx.data.columns import read, to_dates
from robustcvx.data.rows import Block
from robustcvx.errors import SpecError, brief, real_number, unknown, users_code, whole_number
from robustcvx.inversion import invert
from robustcvx.running import running
from robustcvx.spec import ProblemSpec
from robustcvx.stats.diagnosis import fitting_kind
from robustcvx.stats.outliers import flagger
from robustcvx.stats.residuals import Residuals
from robustcvx.stats.uncertainty import Uncertainty, uncertainty
from robustcvx.task import Solution, Task, scaled_residuals
from robustcvx.terms.curve import MAX_DERIVATIVE, term_points
from robustcvx.terms.losses import L2
from robustcvx.terms.scaled import ScaledLoss

FDR = 0.01


class Derived(NamedTuple):
    """A function of the parameters, with its uncertainty."""

    value: Any
    stderr: Any
    interval: tuple[Any, Any]


def _lazy(method: Callable[[Fit], Any]) -> Any:
    """A property that is computed when first asked for, with floating-point warnings off."""

    @functools.wraps(method)
    def get(fit: Fit) -> Any:
        if method.__name__ not in fit._known:
            with running():
                fit._known[method.__name__] = method(fit)
        return fit._known[method.__name__]

    return property(get)


class Fit:
    """What `solve` returns. It is immutable, and whatever is costly is computed when first asked for.

    Per-row arrays have the input's length, order and pandas index, with NaN (or False) at omitted rows.
    For Dask input they are Dask arrays.

    Examples
    --------
    >>> import robustcvx as rc
    >>> fit = rc.solve(rc.ProblemSpec(range(7), [1, 3, 5, 70, 9, 11, 13], model="polynomial:1", loss="huber"))
    >>> round(fit.predict(10), 6), fit.outliers.nonzero()
    (21.0, (array([3]),))
    """

    __slots__ = ("_known", "_solution", "_spec", "_task")

    def __init__(self, spec: ProblemSpec, task: Task, solution: Solution) -> None:
        self._spec, self._task, self._solution = spec, task, solution
        self._known: dict[str, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        kept = {
            name: self._known[name] for name in ("scale", "_uncertainty", "outliers") if name in self._known
        }
        return Fit, (self._spec, self._task, self._solution), (None, {"_known": kept})

    def __repr__(self) -> str:
        spec = self._spec
        return f"Fit({spec.model!r}, {spec.loss!r}, objective={self.objective:.8g}, status={self.status!r})"

    # The curve

    @property
    def coef(self) -> Array:
        """The coefficients, as the model defines them."""
        with np.errstate(all="ignore"):
            return frozen(self._task.design.report(self._solution.coef))

    @property
    def params(self) -> dict[str, float]:
        """The coefficients by name."""
        return dict(zip(self._task.design.names, self.coef.tolist(), strict=True))

    def _at(self, x: Any, derivative: int, term: Any, function: Callable[[Array], Array]) -> Any:
        """``function`` of the rows of x that are not missing, in the shape of x; a float for one x."""
        whole_number("derivative", derivative, 0, MAX_DERIVATIVE)
        task = self._task
        if hasattr(x, "map_blocks"):
            dropped = [1] if x.ndim == 2 else []
            return x.map_blocks(
                lambda rows: function(task.data.points(rows)[0]), drop_axis=dropped, meta=np.empty(0)
            )
        with running():
            points, shape = term_points(task.design, task.data, x, term)
            is_known = np.isfinite(points.reshape(len(points), max(1, *points.shape[1:], 1))).all(axis=1)
            values = np.full(len(points), np.nan)
            if is_known.any():
                values[is_known] = function(points if is_known.all() else points[is_known])
        return values.reshape(shape) if shape else float(values[0])

    def predict(self, x: Any, derivative: int = 0, term: Any = None) -> Any:
        """The curve, a derivative (per day, for dates), or one named term of a sum, at x."""
        design, coef = self._task.design, self._solution.coef
        return self._at(x, derivative, term, lambda points: design.predict(points, coef, derivative, term))

    def invert(self, y: Any, term: Any = None) -> Any:
        """The x in the domain at which a monotone curve equals y; NaN (NaT for dates) out of its range."""
        values, task = np.asarray(read("y", y).values), self._task
        slack = (
            1e-5
            * self.scale
            * (1.0 if task.rows.held.sigma is None else float(np.median(task.rows.held.sigma)))
        )
        with running():
            x = invert(task.design, self._solution.coef, values.ravel(), term, slack).reshape(values.shape)
        dates = task.data.x.dates
        return (
            to_dates(x)[()]
            if dates and dates[task.design.axis(term).columns[0]]
            else x
            if x.ndim
            else float(x)
        )

    def to_numpy(self) -> Any:
        """The curve as NumPy's ``Legendre`` or ``Polynomial``, or SciPy's ``BSpline``."""
        return self._task.design.model.to_numpy(self._solution.coef.copy())

    # The rows

    def _per_row(self, function: Callable[[Block], Array], fill: Any, name: str) -> Any:
        return self._task.data.per_row(function, fill, name)

    @_lazy
    def fitted(self) -> Any:
        """The curve at each row."""
        design, coef = self._task.design, self._solution.coef
        return self._per_row(lambda block: design.predict(block.x, coef), np.nan, "fitted")

    @_lazy
    def residuals(self) -> Any:
        """y − fitted."""
        design, coef = self._task.design, self._solution.coef
        return self._per_row(lambda block: block.y - design.predict(block.x, coef), np.nan, "residuals")

    @_lazy
    def robust_weights(self) -> Any:
        """How much the loss heeds each row, from 1 for a row near the curve down to 0."""
        weigh, design, coef = self._residuals.weigher(), self._task.design, self._solution.coef
        return self._per_row(
            lambda block: weigh(scaled_residuals(design, coef, block)), np.nan, "robust_weights"
        )

    @_lazy
    def outliers(self) -> Any:
        """The mask of outliers, at a false-discovery rate of 1%."""
        return self.flag_outliers(FDR)

    def flag_outliers(self, fdr: float = FDR) -> Any:
        """The mask of outliers. Of the rows that it flags, a share ``fdr`` is expected to be plain noise."""
        with running():
            flag = flagger(self._residuals, real_number("fdr", fdr, above=0, below=1))
            return self._per_row(
                lambda b: flag(b) if b.weights is None else flag(b) & (b.weights > 0), False, "outliers"
            )

    # The solution

    @property
    def spec(self) -> ProblemSpec:
        """The spec, with any automatic degree or strength as it was chosen."""
        return self._spec

    @property
    def objective(self) -> float:
        """The summed loss plus the penalties."""
        return float(self._solution.objective)

    @_lazy
    def scale(self) -> float:
        """The noise's σ, in units of residual / sigma: robust, and corrected for the fitted parameters."""
        return float(self._residuals.scale)

    @property
    def f_scale(self) -> float | None:
        """The loss's ``f_scale`` as it was used; None if the loss has none."""
        if not isinstance(self._spec.loss, ScaledLoss):
            return None
        return 0.0 if self._solution.is_exact else float(self._solution.loss.reach)

    @property
    def solver(self) -> str:
        return self._solution.solver

    @property
    def status(self) -> str:
        """``"optimal"`` for a convex fit, or ``"converged"`` for the best local minimum found."""
        return self._solution.status

    @property
    def duals(self) -> list[Any]:
        """One entry per constraint, in the user's units and with cvxpy's signs.

        A shape's is how fast the objective falls as its limit is eased everywhere (a pair, for two limits).
        That of `Through` is minus the objective's derivative in y. In a `Joint`, the shared ones come last.
        """
        return list(copy.deepcopy(self._solution.duals))

    def value(self, variable: Any) -> Any:
        """The value of a cvxpy variable that a constraint or a penalty used."""
        found = self._solution.values.get(getattr(variable, "id", -1))
        if found is None:
            raise SpecError(f"{brief(variable)} is no cvxpy variable of this fit's constraints or penalties.")
        return found.reshape(variable.shape, order="F").copy() if variable.shape else float(found.item())

    @property
    def stats(self) -> Mapping[str, Any]:
        """Seconds (``time``, ``solver_time``), iterations, rounds, passes, and ``solver_rows``."""
        return MappingProxyType(dict(self._solution.stats))

    # Uncertainty

    @_lazy
    def _residuals(self) -> Residuals:
        return Residuals(self._task, self._solution)

    @_lazy
    def _uncertainty(self) -> Uncertainty:
        return uncertainty(self._residuals, self._spec.covariance)

    @_lazy
    def _called_for(self) -> str:
        """The covariance that the residuals call for, where least squares keeps its classical one."""
        is_classical = isinstance(self._spec.loss, L2) and self.scale > 0
        return fitting_kind(self._residuals) if is_classical else self.covariance

    @property
    def covariance(self) -> str:
        """The kind of covariance in use."""
        return str(self._uncertainty.kind)

    @_lazy
    def unidentified(self) -> tuple[str, ...]:
        """The parameters that cannot be told apart. Their standard errors are infinite."""
        design = self._task.design
        is_loose = (design.report_matrix @ self._uncertainty.free).any(axis=1)
        return tuple(name for name, loose in zip(design.names, is_loose, strict=True) if loose)

    @_lazy
    def cov(self) -> Array:
        """The covariance matrix of `coef`."""
        factor = self._task.design.report_matrix @ self._uncertainty.factor
        cov, is_loose = factor @ factor.T, np.isin(self._task.design.names, self.unidentified)
        cov[is_loose], cov[:, is_loose] = np.nan, np.nan
        cov[is_loose, is_loose] = np.inf
        return frozen(cov)

    @_lazy
    def stderr(self) -> Array:
        """The standard errors of `coef`."""
        return frozen(np.sqrt(self.cov.diagonal()))

    def conf_int(self, level: float = 0.95) -> Array:
        """A (p, 2) array of confidence intervals for `coef`."""
        return self.coef[:, None] + self._uncertainty.multiplier(level) * self.stderr[:, None] * np.array(
            [-1, 1]
        )

    def band(
        self, x: Any, level: float = 0.95, kind: str = "confidence", derivative: int = 0, term: Any = None
    ) -> tuple[Any, Any]:
        """Pointwise (lower, upper) limits: for the curve, or with ``kind="prediction"`` for a new reading.

        A new reading is one without an outlier, and with the median ``sigma``.
        """
        if kind not in ("confidence", "prediction"):
            raise unknown("kind of band", kind, ("confidence", "prediction"))
        if kind == "prediction" and (derivative or term not in (None, "all")):
            raise SpecError("A prediction band is for readings of y, so it takes no derivative or term.")
        found, design, coef = self._uncertainty, self._task.design, self._solution.coef
        noise, offset = (found.noise, found.offset) if kind == "prediction" else (0.0, 0.0)
        multiplier = found.multiplier(level)

        def reach(points: Array) -> Array:
            return multiplier * np.hypot(design.spread(points, coef, found.factor, derivative, term), noise)

        middle, half = self.predict(x, derivative, term) + offset, self._at(x, derivative, term, reach)
        return middle - half, middle + half

    def derive(self, function: Callable[[Any], Any], level: float = 0.95) -> Derived:
        """A function of `params`, with its standard error and interval by the delta method.

        Examples
        --------
        >>> import robustcvx as rc
        >>> fit = rc.solve(rc.ProblemSpec([0, 1, 2, 3], [-2, 0.1, 1.9, 4], model="polynomial:1", loss="l2"))
        >>> root = fit.derive(lambda p: -p["c0"] / p["c1"])
        >>> round(root.value, 3), round(root.stderr, 3)
        (0.995, 0.026)
        """
        found, design = self._uncertainty, self._task.design

        def at(coef: Array) -> Array:
            with users_code("The function given to derive"):
                return np.asarray(function(_Parameters(zip(design.names, coef, strict=True))), float)

        with running():
            value, axes = at(self.coef), (design.report_matrix @ found.factor).T
            step = max(
                1e-3,
                min(1e-9 * np.max(np.abs(self.coef) / np.maximum(np.abs(axes).max(axis=0), 1e-300)), 1.0),
            )
            slopes = [
                (at(self.coef + step * axis) - at(self.coef - step * axis)) / (2 * step) for axis in axes
            ]
            stderr = np.sqrt(np.sum(np.square(slopes), axis=0))
            for direction in (design.report_matrix @ found.free).T:
                move = 1e-6 * direction / np.max(np.abs(direction) / np.maximum(np.abs(self.coef), 1e-300))
                stderr = np.where(
                    np.abs(at(self.coef + move) - at(self.coef - move)) > 1e-9 * np.abs(value), np.inf, stderr
                )
        value, stderr = (each if np.ndim(each) else float(each) for each in (value, stderr))  # type: ignore[assignment]
        return Derived(
            value,
            stderr,
            (value - found.multiplier(level) * stderr, value + found.multiplier(level) * stderr),
        )

    # Showing and keeping

    def summary(self) -> summary.Text:
        """What was fitted, parameters with intervals, scale, outliers, constraints and solver."""
        return summary.describe(self)

    def plot(self, ax: Any = None) -> Any:
        """Draw the data, the curve, its band and the outliers, with the residuals beneath."""
        from robustcvx.plotting import plot_fit

        return plot_fit(self, ax)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit as JSON that holds no code. `load` reads it back."""
        from robustcvx.storage import save

        save(self, path)


class _Parameters(dict[str, Any]):
    """Parameters by name, by attribute or by position."""

    def __missing__(self, key: Any) -> Any:
        if isinstance(key, int | slice):
            return np.array(list(self.values()))[key]
        raise unknown("parameter", key, self)

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]
