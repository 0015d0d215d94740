"""``robustcvx predict``."""

from __future__ import annotations

import argparse
import sys

import numpy as np

import robustcvx as rc
from robustcvx.cli.paths import check_outputs
from robustcvx.cli.reading import read_table
from robustcvx.cli.table import Table
from robustcvx.cli.writing import as_text, print_json, rows_with, write_rows
from robustcvx.data.columns import Column
from robustcvx.errors import SpecError, brief
from robustcvx.files import write_whole


def run(options: argparse.Namespace) -> int:
    check_outputs({"--out": options.out}, [options.fit, options.file])
    fit = rc.load(options.fit)
    own = fit.spec.data.x
    table = read_table(options, options.x or own.names or [])
    columns = _columns(table, options.x, own)
    given = table.read(columns, may_be_dates=own.dates is not None)
    for at, column in enumerate(columns):
        had_dates, has_dates = (bool(each.dates and each.dates[at]) for each in (own, given))
        if had_dates != has_dates:
            kind = "dates" if had_dates else "numbers"
            raise SpecError(f"Column {brief(table.names[column])} must hold {kind}, as it did in the fit.")
    x = Column(given.values, dates=given.dates)  # without names, since --x pairs the columns by position
    found = {"predicted": fit.predict(x)}
    if options.band:
        found["lower"], found["upper"] = fit.band(x, options.level, options.band)
    empty = int(np.isnan(x.values.reshape(len(x.values), -1)).any(axis=1).sum())
    if options.out:
        with write_whole(options.out) as path:
            write_rows(rows_with(table, found), path)
    if options.json:
        print_json({**found, "rows": len(x.values), "rows_left_out": empty, "notes": table.notes})
        return 0
    if not options.out:
        sys.stdout.write(as_text(rows_with(table, found), ","))
    for note in table.notes + [f"no prediction for {empty:,} of the rows, whose x is empty"] * bool(empty):
        print(f"robustcvx: {note}", file=sys.stderr)
    return 0


def _columns(table: Table, named: list[str] | None, own: Column) -> list[int]:
    """The columns that --x names; else those named as in the fit; else all, if that leaves no doubt."""
    width = int(np.prod(own.values.shape[1:]))
    if named:
        found = table.find_all("--x", named)
    elif own.names and any(table.header) and all(map(table.matching, own.names)):
        found = [table.find("--x", name) for name in own.names]
    else:
        found = list(range(len(table.columns))) if width == 1 or not any(table.header) else []
    if len(found) != width:
        needed = ", ".join(own.names) if own.names else f"{width} of them"
        raise SpecError(f"Choose --x ({needed} in the fit) from the columns: {', '.join(table.names[:40])}.")
    return found
