"""The rows of one fit, and what is reported about it in terms of the file's lines."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from robustcvx.arrays import Array
from robustcvx.cli.table import Table
from robustcvx.cli.wording import for_command_line
from robustcvx.errors import SpecError
from robustcvx.result import Fit

_LISTED = 8


@dataclass
class Group:
    """All rows of the table, or those with one value of --by. It has a fit, or the reason why not."""

    label: str
    rows: Array | slice
    fit: Fit | None = None
    error: str = ""

    def _outlier_lines(self, fit: Fit, table: Table) -> Array:
        return table.lines.to_numpy()[self.rows][fit.outliers]

    def summary(self, table: Table) -> str:
        if self.fit is None:
            return f"No fit: {for_command_line(self.error)}"
        lines = self._outlier_lines(self.fit, table)
        listed = ", ".join(map(str, lines[:_LISTED])) + ", ..." * (len(lines) > _LISTED)
        where = f"({table.line_word}{'s' * (len(lines) > 1)} {listed})"
        return re.sub(r"(?m)^(Outliers +\S+ )\(.*\)$", rf"\g<1>{where}", self.fit.summary(), count=1)

    def record(self, table: Table) -> dict[str, Any]:
        """What --json holds. Where no interval is valid, the uncertainty is null."""
        fit = self.fit
        if fit is None:
            return {"error": for_command_line(self.error)}
        try:
            uncertainty = {"stderr": fit.stderr, "conf_int": fit.conf_int(), "covariance": fit.covariance}
        except SpecError:
            uncertainty = dict.fromkeys(("stderr", "conf_int", "covariance"))
        data = fit.spec.data
        return {
            "model": repr(fit.spec.model),
            "loss": repr(fit.spec.loss),
            "constraints": list(map(repr, fit.spec.constraints)),
            "penalties": list(map(repr, fit.spec.penalties)),
            "coef": fit.coef,
            "params": fit.params,
            **uncertainty,
            **{name: getattr(fit, name) for name in ("objective", "scale", "f_scale", "solver", "status")},
            "rows_used": data.rows.count,
            "rows_left_out": len(data.y.values) - data.rows.count,
            "outliers": int(np.sum(fit.outliers)),
            "outlier_lines": self._outlier_lines(fit, table),
        }
