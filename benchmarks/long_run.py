"""Random specs, each checked against the same problem written by hand.

    python -m benchmarks.long_run [COUNT [FIRST_SEED]]

A case is drawn in plain units and then given to robustcvx in others. A convex fit must reach the optimum
of the hand-written problem. Any other fit must be a stationary point: the optimum of its own reweighted,
linearised problem.
"""

import sys
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

import cvxpy as cp
import numpy as np

import robustcvx as rc
from benchmarks import by_hand

LOSSES = ("l2", "l1", "quantile", "linf", "huber", "soft_l1", "cauchy", "arctan", "tukey")
MODELS = ("legendre", "bspline", "fourier", "linear", "sum", "decay")
SIDES = (
    "none",
    "increasing",
    "convex",
    "bounded",
    "through",
    "norm1",
    "norm2",
    "ridge",
    "lasso",
    "roughness",
)


def decay(x, a, k, c):
    return a * np.exp(-k * x) + c


class Case:
    """One random problem. Anything given in ``fixed`` is not drawn."""

    def __init__(self, seed, **fixed):
        self.rng = rng = np.random.default_rng(seed)

        def pick(name, choices, chances=None):
            drawn = choices[rng.choice(len(choices), p=chances)]
            setattr(self, name, fixed.get(name, drawn))

        pick(
            "n", (1, 2, 4, 8, 20, 60, 200, 700, 5000), (0.01, 0.02, 0.04, 0.1, 0.25, 0.3, 0.18, 0.085, 0.015)
        )
        pick("model", MODELS, (0.35, 0.2, 0.1, 0.2, 0.08, 0.07))
        pick("loss", LOSSES, (0.1, 0.2, 0.2, 0.06, 0.2, 0.08, 0.05, 0.04, 0.07))
        pick("side", SIDES, (0.46, *[0.06] * 9))
        pick("spacing", ("even", "uniform", "skewed", "repeated"))
        pick(
            "noise", ("normal", "spikes", "cauchy", "fanning", "bands", "counts", "zeros", "rounded", "none")
        )
        pick("solver", (None, "native", "SCS", "OSQP", "HIGHS", "SCIPY"), (0.7, 0.1, 0.05, 0.05, 0.05, 0.05))
        pick("unit", (1.0, 1e-12, 1e-5, 1e6, 1e15), (0.6, 0.1, 0.1, 0.1, 0.1))
        pick("tau", (0.02, 0.25, 0.9, 0.98))
        pick("f_scale", (None, 0.01, 0.3, 3.0), (0.55, 0.1, 0.25, 0.1))
        pick("is_weighted", (False, True), (0.7, 0.3))
        pick("size", (0, 1, 2, 3, 5, 8))
        if self.model == "linear" and self.side in (
            "increasing",
            "convex",
            "bounded",
            "through",
            "roughness",
        ):
            self.side = "norm1"
        if self.model == "decay":
            self.n, self.side = (
                max(self.n, 20),
                self.side if self.side in ("through", "bounded", "norm1") else "none",
            )
            self.noise = self.noise if self.noise in ("normal", "spikes", "fanning", "none") else "spikes"
        self._draw_data()
        self.strength = 10 ** rng.uniform(-2, 1)

    def __repr__(self):
        return " ".join(f"{k}={v}" for k, v in vars(self).items() if isinstance(v, int | float | str | None))

    def _draw_data(self):
        rng, n = self.rng, self.n
        x = {
            "even": np.linspace(0, 4, n),
            "uniform": rng.uniform(0, 4, n),
            "skewed": 4 * rng.beta(0.6, 2.5, n),
            "repeated": rng.integers(0, 12, n) / 3,
        }[self.spacing]
        curve = decay(x, 8, 1.1, 1) if self.model == "decay" else np.sin(1.5 * x) + 0.4 * x
        normal = rng.normal(0, 0.3, n)
        self.y = {
            "normal": curve + normal,
            "spikes": curve + normal * np.where(rng.random(n) < 0.1, 30, 1),
            "cauchy": curve + 0.2 * rng.standard_cauchy(n),
            "fanning": curve + normal * (0.02 + x / 2),
            "bands": curve + normal / 10 + rng.choice([-1, 1], n),
            "counts": rng.poisson(rng.choice([0.3, 3]), n).astype(float),
            "zeros": np.where(rng.random(n) < 0.75, 0, rng.exponential(2, n)),
            "rounded": np.round(curve + normal),
            "none": curve if self.model == "decay" else 1 + 0.5 * x,
        }[self.noise]
        if self.model == "linear":
            x = np.c_[x, rng.standard_t(2, (n, self.size))]
            if self.size > 1:
                x[:, -1] = np.arange(n) == 0
        self.x, self.weights, self.sigma = x, np.ones(n), np.ones(n)
        if self.is_weighted:
            self.weights, self.sigma = rng.choice([0, 0.5, 1, 3], n), rng.uniform(0.5, 2, n)
            self.weights[0] = 1
        self.domain, self.knots = (0.0, 4.0), np.linspace(0, 4, self.size + 2)[1:-1]
        self.grid = np.linspace(0, 4, 30 if self.model == "decay" else 801)

    def matrix(self, x, derivative=0, coef=None):
        if self.model == "decay":
            return np.c_[np.exp(-coef[1] * x), -coef[0] * x * np.exp(-coef[1] * x), np.ones(len(x))]
        if self.model == "linear":
            return np.c_[np.ones(len(x)), x]
        if self.model == "bspline":
            return by_hand.bspline(x, self.knots, self.domain, derivative)
        if self.model == "fourier":
            return by_hand.fourier(x, self.size // 2 + 1, 5.0, derivative)
        trend = by_hand.legendre(x, self.size, self.domain, derivative)
        return (
            trend if self.model == "legendre" else np.c_[trend, by_hand.fourier(x, 1, 0.7, derivative)[:, 1:]]
        )

    def spec(self):
        unit, power = self.unit, 1 if self.loss in ("l1", "quantile", "linf") else 2
        trend = rc.Legendre(self.size, self.domain)
        model = {
            "legendre": trend,
            "bspline": rc.BSpline(self.knots, domain=self.domain),
            "fourier": rc.Fourier(self.size // 2 + 1, 5.0),
            "linear": rc.Linear(),
            "sum": trend + rc.Fourier(1, 0.7),
            "decay": rc.Nonlinear(lambda x, a, k, c: unit * decay(x, a, k, c), [4, 2, 0.5]),
        }[self.model]
        where = {"at": self.grid} if self.model == "decay" else {"on": self.domain, "term": "all"}
        per_coef = 1.0 if self.model == "decay" else unit
        constraints = {
            "increasing": rc.Increasing(**where),
            "convex": rc.Convex(**where),
            "bounded": rc.Bounded(0.3 * unit, (7 if self.model == "decay" else 1.2) * unit, **where),
            "through": rc.Through(1.0, 3 * unit),
            "norm1": lambda f: cp.norm1(f.coef) <= (9 if self.model == "decay" else 1) * per_coef,
            "norm2": lambda f: cp.norm2(f.coef) <= unit,
        }.get(self.side, ())
        penalties = {
            "ridge": rc.Ridge(self.strength * unit ** (power - 2)),
            "lasso": rc.Lasso(self.strength * unit ** (power - 1)),
            "roughness": rc.Roughness(self.strength * unit ** (power - 2)),
        }.get(self.side, ())
        loss = f"quantile:{self.tau}" if self.loss == "quantile" else self.loss
        if self.loss in by_hand.RHO and self.f_scale:
            loss = f"{loss}:{self.f_scale * unit}"
        given = {"weights": self.weights, "sigma": self.sigma} if self.is_weighted else {}
        return rc.ProblemSpec(
            self.x, self.y * unit, model=model, loss=loss, constraints=constraints, penalties=penalties,
            solver=self.solver, time_limit=60, **given,
        )  # fmt: skip

    def side_terms(self, c, values):
        """The penalty and constraints on coefficients c, where ``values(x, derivative)`` is the curve."""
        if self.side in ("ridge", "lasso"):
            spared = c - cp.mean(c) if self.model == "bspline" else cp.multiply(np.arange(c.size) > 0, c)
            return self.strength * (cp.sum_squares(spared) if self.side == "ridge" else cp.norm1(spared)), []
        if self.side == "roughness":
            used = self.x[self.weights > 0]
            edges = np.union1d(np.linspace(0, 4, 13), self.knots)
            if self.model == "fourier" and np.ptp(used):  # it has no domain but the data's
                edges = np.linspace(used.min(), used.max(), 13)
            nodes, weights = np.polynomial.legendre.leggauss(10)
            half = np.diff(edges)[:, None] / 2
            bends = values((edges[:-1, None] + half * (nodes + 1)).ravel(), 2)
            return self.strength * cp.sum_squares(cp.multiply(np.sqrt(half * weights).ravel(), bends)), []
        make = {
            "increasing": lambda: [values(self.grid, 1) >= 0],
            "convex": lambda: [values(np.union1d(self.grid, self.knots), 2) >= 0],
            "bounded": lambda: [
                values(self.grid, 0) >= 0.3,
                values(self.grid, 0) <= (7 if self.model == "decay" else 1.2),
            ],
            "through": lambda: [values(np.ones(1), 0) == 3],
            "norm1": lambda: [cp.norm1(c) <= (9 if self.model == "decay" else 1)],
            "norm2": lambda: [cp.norm2(c) <= 1],
        }
        return cp.Constant(0), make.get(self.side, list)()

    def is_well_posed(self):
        if self.model == "decay" and self.side != "norm1" and self.loss in ("l2", "l1", "quantile", "linf"):
            rates = np.geomspace(1e-3, 100, 31)
            if np.argmin([self._best_at(rate) for rate in rates]) in (0, len(rates) - 1):
                return False  # the optimum is a line or a spike, which no finite parameters give
        used = self.weights > 0
        matrix = self.matrix(self.x[used], coef=[8, 1.1, 1])
        stretch = np.linalg.svd(matrix / np.maximum(np.linalg.norm(matrix, axis=0), 1e-300), compute_uv=False)
        return len(stretch) == matrix.shape[1] and stretch[-1] > 1e-6 * stretch[0]

    def _best_at(self, rate):
        c = cp.Variable(2)

        def curve(x, derivative=0):
            return c[0] * np.expm1(-rate * x) / np.expm1(-rate * 4) + c[1]

        r = cp.multiply(1 / self.sigma, self.y - curve(self.x))
        objective = by_hand.loss_expression(self.loss, self.tau, r, self.weights)
        return by_hand.minimum(objective, self.side_terms(c, curve)[1]) or np.inf

    def fault(self, fit):
        """What is wrong with the fit, or None."""
        unit, is_curved = self.unit, self.model == "decay"
        coef = fit.coef / (1 if is_curved else unit)

        def curve(c, x, derivative=0):
            matrix = self.matrix(x, derivative, coef)
            return matrix @ (c - coef) + decay(x, *coef) if is_curved else matrix @ c

        name, weights, r = self.loss, self.weights, (self.y - curve(coef, self.x)) / self.sigma
        constant = self.tau if name == "quantile" else fit.f_scale and fit.f_scale / unit
        penalty, constraints = self.side_terms(cp.Constant(coef), lambda x, k: cp.Constant(curve(coef, x, k)))
        size = 1 + np.abs(coef).max() * 1e-6 + fit.scale / unit
        if (broken := max((np.max(each.violation()) for each in constraints), default=0)) > 1e-6 * size:
            return f"a constraint is broken by {broken:.3g}"
        if constant == 0:
            on_curve = np.abs(r) < 1e-7 * size
            return None if 2 * (weights @ on_curve) > weights.sum() else "zero scale without an exact fit"
        reached = by_hand.loss_value(name, constant, r, weights) + penalty.value
        slack = 1e-9 * (weights.sum() + np.abs(coef).sum() * 1e-3)
        if (
            abs(fit.objective / unit ** (1 if name in ("l1", "quantile", "linf") else 2) - reached)
            > 1e-6 * reached + slack
        ):
            return f"the objective is reported as {fit.objective:.10g}, but is {reached:.10g}"
        if name in by_hand.RHO_SLOPE:
            name, weights = "l2", weights * by_hand.RHO_SLOPE[name]((r / constant) ** 2)
            reached = by_hand.loss_value(name, None, r, weights) + penalty.value
        c = cp.Variable(len(coef))
        penalty, constraints = self.side_terms(c, lambda x, k: curve(c, x, k))
        if is_curved:
            constraints.append(cp.abs(c - coef) <= 1e-3)
        residuals = cp.multiply(1 / self.sigma, self.y - curve(c, self.x))
        best = by_hand.minimum(
            by_hand.loss_expression(name, constant, residuals, weights) + penalty, constraints
        )
        if best is None or not np.isfinite(best):
            return "unchecked"
        best = by_hand.loss_value(name, constant, residuals.value, weights) + penalty.value
        # Between its grid points, the hand-written shape may cheat a little.
        is_shaped = self.side in ("increasing", "convex", "bounded") and not is_curved
        allowed = (2e-3 if is_shaped else 2e-6) * reached + (1e3 if is_shaped else 10) * slack
        return (
            f"the objective {reached:.10g} is above the optimum {best:.10g}"
            if reached > best + allowed
            else None
        )


def outcome(seed, **fixed):
    """A verdict, and the details."""
    case = Case(seed, **fixed)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            fit = rc.solve(case.spec())
            if seed % 5 == 0:
                fit.summary()
    except rc.RobustCvxError as error:
        if isinstance(error, rc.SpecError) and "cannot take" in str(error):
            return outcome(seed, **fixed | {"solver": None})
        return "raised" if case.is_well_posed() else "refused as ill-posed", f"{seed} {case}: {error}"
    except Exception as error:
        return "crashed", f"{seed} {case}: {error!r}"
    fault = case.fault(fit)
    return {None: "right", "unchecked": "unchecked"}.get(fault, "wrong"), f"{seed} {case}: {fault}"


def main(count=20_000, first=0):
    verdicts = Counter()
    with ProcessPoolExecutor() as pool:
        for verdict, details in pool.map(outcome, range(first, first + count), chunksize=20):
            verdicts[verdict] += 1
            if verdict in ("wrong", "crashed", "raised", "unchecked"):
                print(verdict, details, flush=True)
    print(dict(verdicts))
    return int(bool(verdicts["wrong"] or verdicts["crashed"] or verdicts["raised"] >= 1e-3 * count))


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
