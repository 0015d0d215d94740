"""``robustcvx fit``."""

from __future__ import annotations

import argparse
import dataclasses
import os
import re
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import polars as pl

from robustcvx.arrays import frozen
from robustcvx.cli.groups import Group
from robustcvx.cli.paths import check_outputs
from robustcvx.cli.reading import read_table
from robustcvx.cli.settings import settings_of
from robustcvx.cli.table import Table
from robustcvx.cli.wording import for_command_line
from robustcvx.cli.writing import print_json, rows_with, write_rows
from robustcvx.data.columns import Column
from robustcvx.dispatch import solve
from robustcvx.errors import RobustCvxError, SpecError, brief, require
from robustcvx.files import write_whole
from robustcvx.result import Fit
from robustcvx.summary import printable

_ONE_COLUMN = ("y", "sigma", "weights", "by")


def run(options: argparse.Namespace) -> int:
    if options.file == "-" and len(options.x or ()) > 1 and os.path.isfile(options.x[-1]):
        options.file = options.x.pop()  # --x takes several words, so it took the file that followed it
    check_outputs({"--out": options.out, "--plot": options.plot, "--save": options.save}, [options.file])
    if options.save and options.by:
        raise SpecError("--save holds one fit, so it cannot go with --by. Use --json or --out.")
    if options.plot:
        require("matplotlib", "cli")
    settings = settings_of(options)
    named = [name for field in _ONE_COLUMN if (name := getattr(options, field)) is not None]
    table = read_table(options, named or options.x or [])
    columns = _columns(table, options)
    settings.setdefault("model", "legendre:auto" if len(columns["x"]) == 1 else "linear")
    groups = _groups(table, columns)
    _solve(groups, table, columns, settings)
    report = (_record if options.json else _summary)(groups, table, columns)
    _write_files(groups, table, options)
    (print_json if options.json else print)(report)
    for group in groups:
        if group.fit is None:
            print(f"robustcvx: {for_command_line(f'{brief(group.label)}: {group.error}')}", file=sys.stderr)
    return int(any(group.fit is None for group in groups))


def _columns(table: Table, options: argparse.Namespace) -> dict[str, list[int]]:
    """The columns of each field. x and y take those that are left, if there is no choice."""
    found = {"x": table.find_all("--x", options.x)} if options.x else {}
    for field in _ONE_COLUMN:
        if (name := getattr(options, field)) is not None:
            found[field] = [table.find(f"--{field}", name)]
    unnamed = [field for field in ("x", "y") if field not in found]
    left = [at for at in range(len(table.columns)) if not any(at in taken for taken in found.values())]
    if len(left) > len(unnamed) and any(table.header):
        left = [at for at in left if at or table.header[0]]  # pandas and R write an unnamed index first
    if unnamed and len(left) != len(unnamed):
        if len(table.columns) == 1:
            raise SpecError(
                "The file has one column, and a fit needs two. If it has more, name its --delimiter."
            )
        needed = " and ".join(f"--{field}" for field in unnamed)
        raise SpecError(f"Choose {needed} from the columns: {', '.join(table.names[:40])}.")
    found |= {field: [at] for field, at in zip(unnamed, left, strict=False)}
    if found["y"][0] in found["x"]:
        raise SpecError("--x and --y name the same column.")
    return found


def _groups(table: Table, columns: dict[str, list[int]]) -> list[Group]:
    if "by" not in columns:
        return [Group("", slice(None))]
    labelled = table.labels(columns["by"][0]).to_frame("label").with_row_index("row").drop_nulls()
    if not labelled.height:
        raise SpecError("The column for --by is empty.")
    members = labelled.group_by("label", maintain_order=True).agg("row")
    return [Group(label, rows.to_numpy()) for label, rows in zip(*members, strict=True)]


def _solve(
    groups: list[Group], table: Table, columns: dict[str, list[int]], settings: dict[str, Any]
) -> None:
    """Give each group its fit or its error. If none has a fit, raise."""
    data = {field: table.read(at, field == "x") for field, at in columns.items() if field != "by"}
    specs = [settings | {field: _part(data[field], group) for field in data} for group in groups]
    for group, found in zip(groups, solve(specs, errors="return"), strict=True):
        if isinstance(found, Fit):
            group.fit = found
        else:
            group.error = _with_place(str(found), group, table, columns)
    if all(group.fit is None for group in groups):
        raise RobustCvxError(f"{brief(groups[0].label)}: " * ("by" in columns) + groups[0].error)


def _part(column: Column, group: Group) -> Column:
    return dataclasses.replace(column, values=frozen(column.values[group.rows]))


def _with_place(message: str, group: Group, table: Table, columns: dict[str, list[int]]) -> str:
    """A message about a row of a field, as one about a line and a column of the file."""
    found = re.match(r"(y|sigma|weights) has (\S+) in row (\d+)", message)
    if found is None:
        return message
    row = int(np.arange(len(table.lines))[group.rows][int(found[3])])
    return f"{table.place(row, columns[found[1]][0])}: --{found[1]} has {found[2]}{message[found.end() :]}"


def _ungrouped(groups: Sequence[Group], table: Table) -> int:
    return len(table.lines) - sum(len(table.lines.to_numpy()[group.rows]) for group in groups)


def _summary(groups: Sequence[Group], table: Table, columns: dict[str, list[int]]) -> str:
    names = {field: ", ".join(table.names[at] for at in found) for field, found in columns.items()}
    notes = list(table.notes)
    if count := _ungrouped(groups, table):
        notes.append(f"{count:,} row{'s' * (count > 1)} left out for an empty {names['by']}")
    top = printable(f"{'Data':<11}" + "; ".join([f"{names['y']} against {names['x']}", *notes]))
    if "by" not in columns:
        return f"{top}\n{groups[0].summary(table)}"
    parts = [
        printable(f"== {names['by']} = {group.label} ==") + "\n" + group.summary(table) for group in groups
    ]
    return "\n\n".join([top, *parts])


def _record(groups: Sequence[Group], table: Table, columns: dict[str, list[int]]) -> dict[str, Any]:
    top: dict[str, Any] = {"x": [table.names[at] for at in columns["x"]]}
    top |= {field: table.names[columns[field][0]] for field in _ONE_COLUMN if field in columns}
    top |= {"notes": table.notes, "rows": len(table.lines)}
    if "by" not in columns:
        return top | groups[0].record(table)
    records = {group.label: group.record(table) for group in groups}
    return top | {"rows_without_group": _ungrouped(groups, table), "groups": records}


def _write_files(groups: Sequence[Group], table: Table, options: argparse.Namespace) -> None:
    """No file is moved into place until all are written."""
    fits = {group.label: group.fit for group in groups if group.fit is not None}
    with ExitStack() as files:
        if options.out:
            write_rows(_fitted_rows(groups, table), files.enter_context(write_whole(options.out)))
        if options.save:
            fits[""].save(files.enter_context(write_whole(options.save)))
        if options.plot:
            from robustcvx.cli.pictures import save_fits

            save_fits(fits if options.by else fits[""], files.enter_context(write_whole(options.plot)))


def _fitted_rows(groups: Sequence[Group], table: Table) -> pl.DataFrame:
    fitted, residual, outlier = np.full((3, len(table.lines)), np.nan)
    for group in groups:
        if (fit := group.fit) is not None:
            fitted[group.rows], residual[group.rows], outlier[group.rows] = (
                fit.fitted,
                fit.residuals,
                fit.outliers,
            )
    flags = pl.Series(np.where(np.isnan(residual), np.nan, outlier)).fill_nan(None).cast(pl.Boolean)
    return rows_with(table, {"fitted": fitted, "residual": residual, "outlier": flags})
