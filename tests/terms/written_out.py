"""One small fit, stated to robustcvx and written out in cvxpy, to compare terms added to both."""

import cvxpy as cp
import numpy as np

import robustcvx as rc
from benchmarks import by_hand
from tests.support import fit, spiky

X, Y = spiky(80)
DOMAIN, KNOTS = (0, 4), (1, 2, 3)
MODELS = {
    "legendre": (rc.Legendre(5, DOMAIN), lambda x, k: by_hand.legendre(x, 5, DOMAIN, k)),
    "bspline": (rc.BSpline(KNOTS, domain=DOMAIN), lambda x, k: by_hand.bspline(x, KNOTS, DOMAIN, k)),
    "polynomial": (
        rc.Polynomial(4),
        lambda x, k: np.column_stack([np.polynomial.Polynomial.basis(j).deriv(k)(x) for j in range(5)]),
    ),
}
CONSTANTS = {"quantile": 0.8, "huber": 0.3, "soft_l1": 0.3}


class WrittenOut:
    """Calling it gives the curve, or a derivative, as an expression in the variable ``coef``."""

    def __init__(self, model="legendre", loss="l1"):
        (self.model, self.matrix), self.loss = MODELS[model], loss
        self.coef = cp.Variable(self.matrix(X, 0).shape[1])

    def __call__(self, x, derivative=0):
        return self.matrix(np.atleast_1d(x).astype(float), derivative) @ self.coef

    def minimum(self, constraints=(), penalty=0):
        loss = by_hand.loss_expression(self.loss, CONSTANTS.get(self.loss), Y - self(X), np.ones(len(Y)))
        return by_hand.minimum(loss + penalty, constraints)

    def fit(self, **fields):
        loss = f"{self.loss}:{CONSTANTS[self.loss]}" if self.loss in CONSTANTS else self.loss
        return fit(X, Y, self.model, loss, **fields)
