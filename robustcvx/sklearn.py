"""The scikit-learn estimator."""

from __future__ import annotations

from typing import Any, Self

import numpy as np

from robustcvx import shortform
from robustcvx.arrays import Array, r_factor
from robustcvx.data.columns import Column, read
from robustcvx.data.intake import Data
from robustcvx.dispatch import solve
from robustcvx.errors import SpecError, require
from robustcvx.models.legendre import Legendre
from robustcvx.models.linear import Linear
from robustcvx.spec import ProblemSpec

require("sklearn", "sklearn")

from sklearn.base import BaseEstimator, RegressorMixin  # noqa: E402
from sklearn.utils.validation import check_is_fitted, validate_data  # noqa: E402

_DEPENDENT = 1e-7  #: a column is dropped if earlier ones explain all but this share of it


class RobustRegressor(RegressorMixin, BaseEstimator):
    """Any robustcvx fit as a scikit-learn regressor; by default a plane under Huber's loss.

    A linear model without constraints or penalties leaves out each column that earlier ones explain,
    as R's ``lm`` does, and gives it the coefficient 0. One-hot and wide data therefore work.

    Parameters
    ----------
    model, loss, constraints, penalties, solver, solver_options, covariance, seed, time_limit
        As for `ProblemSpec`. Short forms suit a grid search.

    Attributes
    ----------
    fit_ : Fit
        The fit, on the columns ``columns_`` of X.
    columns_ : ndarray of int
    coef_ : ndarray
        For a linear model, one per column of X. For any other, ``fit_.coef``.
    intercept_ : float
        For any other than a linear model it is 0, since the constant is in ``coef_``.

    Examples
    --------
    >>> line = RobustRegressor(loss="l1").fit([[0], [1], [2], [3], [4]], [1, 3, 5, 70, 9])
    >>> line.coef_.round(6), round(line.intercept_, 6)
    (array([2.]), 1.0)
    """

    def __init__(
        self,
        model: Any = "linear",
        loss: Any = "huber",
        *,
        constraints: Any = (),
        penalties: Any = (),
        solver: Any = None,
        solver_options: Any = None,
        covariance: str | None = None,
        seed: int = 0,
        time_limit: float | None = None,
    ) -> None:
        self.model = model
        self.loss = loss
        self.constraints = constraints
        self.penalties = penalties
        self.solver = solver
        self.solver_options = solver_options
        self.covariance = covariance
        self.seed = seed
        self.time_limit = time_limit

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True  # it is made dense
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit. The weights are frequencies: 3 acts as three copies of a row, and 0 as none."""
        X, y = validate_data(self, X, y, accept_sparse="csr", dtype=float, y_numeric=True)
        weights = None if sample_weight is None else read("sample_weight", sample_weight).values
        if weights is not None and not weights.any():
            raise SpecError("sample_weight is zero in every row. Give some row a positive weight.")
        data = Data(X, y, None, weights, omit=False)
        model = shortform.parse("model", self.model) if isinstance(self.model, str) else self.model
        is_plane = isinstance(model, Linear) and model.column is None
        has_intercept = is_plane and model.intercept
        columns = np.arange(X.shape[1])
        if is_plane and not (self.constraints or self.penalties):
            columns = _independent(data.rows.held.x, has_intercept)
        fitted = columns if len(columns) else np.array([0])
        if has_intercept and not len(columns):
            model = Legendre(0)
        names = getattr(self, "feature_names_in_", [f"x{at + 1}" for at in range(X.shape[1])])
        x = Column(read("x", _rows(data.x.values, fitted)).values, tuple(str(names[at]) for at in fitted))
        fit = solve(ProblemSpec(x, y, weights=weights, **self.get_params(deep=False) | {"model": model}))
        self.fit_, self.columns_ = fit, fitted
        self.coef_, self.intercept_ = fit.coef.copy(), float(fit.coef[0]) if has_intercept else 0.0
        if is_plane:
            self.coef_ = np.zeros(X.shape[1])
            self.coef_[columns] = fit.coef[int(has_intercept) :]
        return self

    def predict(self, X: Any) -> Array:
        """The curve at each row of X."""
        check_is_fitted(self)
        X = validate_data(self, X, accept_sparse="csr", dtype=float, reset=False)
        return self.fit_.predict(_rows(read("x", X).values, self.columns_))


def _rows(x: Array, columns: Array) -> Array:
    """One column becomes a vector, which is what the function of a `Nonlinear` or a `Basis` expects."""
    return x[:, columns if len(columns) > 1 else columns[0]]


def _independent(x: Array, has_intercept: bool) -> Array:
    """The columns that earlier ones, and the intercept, do not explain."""
    if has_intercept:
        x = np.column_stack([np.ones(len(x)), x - np.median(x, axis=0)])
    # Scaling columns and rows changes no rank, and stops one wild row from making columns look alike.
    x = x / [np.median(np.abs(column[column != 0])) if column.any() else 1.0 for column in x.T]
    factor = r_factor(x / np.abs(x).max(axis=1, keepdims=True, initial=1.0))
    basis, kept = np.empty((len(factor), 0)), []
    for at, column in enumerate(factor.T):
        rest = column - basis @ (column @ basis)
        rest -= basis @ (rest @ basis)  # twice, for the rounding of the first time
        if (length := np.linalg.norm(rest)) > _DEPENDENT * np.linalg.norm(column):
            basis = np.column_stack([basis, rest / length])
            kept.append(at)
    return np.array(kept[has_intercept:], int) - has_intercept
