"""The public names. The package loads them on first use, so that the command line starts at once."""

from robustcvx.convex.solvers import solvers
from robustcvx.dispatch import select, solve
from robustcvx.errors import InfeasibleError, MissingExtraError, RobustCvxError, SolverError, SpecError
from robustcvx.models.base import Model, Pieces
from robustcvx.models.basis import Basis
from robustcvx.models.bspline import BSpline
from robustcvx.models.fourier import Fourier
from robustcvx.models.legendre import Legendre, Polynomial
from robustcvx.models.linear import Linear
from robustcvx.models.nonlinear import Nonlinear
from robustcvx.plotting import plot, plot_losses
from robustcvx.result import Fit
from robustcvx.spec import Joint, ProblemSpec
from robustcvx.stats.selection import Selection
from robustcvx.storage import load
from robustcvx.summary import table
from robustcvx.terms.constraints import (
    Bounded,
    Concave,
    Convex,
    Decreasing,
    Increasing,
    Ordered,
    Shape,
    Through,
)
from robustcvx.terms.curve import Curve
from robustcvx.terms.losses import L1, L2, ConvexLoss, Linf, Loss, Quantile
from robustcvx.terms.penalties import Lasso, Penalty, Ridge, Roughness
from robustcvx.terms.scaled import Arctan, Cauchy, Huber, ScaledLoss, SmoothLoss, SoftL1, Tukey

__all__ = [
    "ProblemSpec", "Joint", "solve", "select", "solvers", "table", "Fit", "Selection", "Curve",
    "load", "plot", "plot_losses",
    "Model", "Legendre", "Polynomial", "Linear", "BSpline", "Fourier", "Basis", "Nonlinear", "Pieces",
    "Loss", "ScaledLoss", "L2", "L1", "Quantile", "Linf", "Huber", "SoftL1", "Cauchy", "Arctan", "Tukey",
    "ConvexLoss", "SmoothLoss",
    "Shape", "Increasing", "Decreasing", "Convex", "Concave", "Bounded", "Through", "Ordered",
    "Penalty", "Ridge", "Lasso", "Roughness",
    "RobustCvxError", "SpecError", "InfeasibleError", "SolverError", "MissingExtraError",
]  # fmt: skip
