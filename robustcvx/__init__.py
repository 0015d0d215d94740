"""Fit curves to data with outliers: state a `ProblemSpec`, and call `solve`."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from robustcvx.api import *  # noqa: F403

__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    if name[0].isupper() or name in (
        "solve",
        "select",
        "solvers",
        "table",
        "load",
        "plot",
        "plot_losses",
        "__all__",
    ):
        api = importlib.import_module("robustcvx.api")
        globals().update({each: getattr(api, each) for each in api.__all__}, __all__=api.__all__)
        if name in globals():
            return globals()[name]
    raise AttributeError(f"module 'robustcvx' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__getattr__("__all__"))
