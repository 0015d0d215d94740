"""From a file, or standard input, to a `Table`: its kind, its header, and which rows are data."""

from __future__ import annotations

import argparse
import io
import sys
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from robustcvx.cli.delimited import Delimited
from robustcvx.cli.header import COMMENT, SPREADSHEET_ERROR, find_layout
from robustcvx.cli.table import Table
from robustcvx.cli.workbook import Sheet
from robustcvx.errors import SpecError

_ZIP, _PARQUET, _OLD_EXCEL = b"PK\x03\x04", b"PAR1", b"\xd0\xcf\x11\xe0"


def read_table(options: argparse.Namespace, wanted: Sequence[str]) -> Table:
    """The table in ``options.file``. ``wanted`` holds column names that help to find the header."""
    raw = _contents(options.file)
    if raw.startswith(_OLD_EXCEL):
        raise SpecError("The file is an old (.xls) or encrypted workbook. Save it as .xlsx or CSV.")
    if options.sheet is not None and not raw.startswith(_ZIP):
        raise SpecError("--sheet is for Excel workbooks, and the file is none.")
    if raw.startswith(_PARQUET):
        return _parquet(raw, options)
    source: Sheet | Delimited
    if raw.startswith(_ZIP):
        source = Sheet(raw, options.sheet, options.decimal)
    else:
        source = Delimited(raw, options.encoding, options.delimiter, options.decimal)
    layout = find_layout(source.head, wanted, options.header)
    cells, lines = source.body(layout.first_line)
    cells, lines, comments = _data_rows(cells, lines, layout.has_comments)
    if not cells.height:
        raise SpecError("The file has no rows of data.")
    names = layout.names or []
    named = [at for at, name in enumerate(names) if name]
    kept = sorted(
        {*named, *(at for at, own in enumerate(cells) if at not in named and _is_filled(own).any())}
    )
    if isinstance(source, Delimited):
        _check_widths(cells, lines, len(names), source.is_aligned)
    notes = [*layout.notes, *[f"{comments:,} comment line{'s' * (comments > 1)} skipped"] * bool(comments)]
    return Table(
        [names[at] if at in named else "" for at in kept],
        [cells[:, at] if at < cells.width else cells[:, 0].clear(cells.height) for at in kept],
        lines,
        options,
        "row" if isinstance(source, Sheet) else "line",
        source.notes + notes if isinstance(source, Sheet) else notes,
        is_european=isinstance(source, Delimited) and source.delimiter == ";",
    )


def _contents(file: str) -> bytes:
    if file == "-" and (sys.stdin is None or sys.stdin.isatty()):
        raise SpecError("Name a file to read, or pipe a table to standard input.")
    try:
        return sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes()
    except OSError as error:
        raise SpecError(f"Cannot read {file}: {error.strerror}.") from error


def _parquet(raw: bytes, options: argparse.Namespace) -> Table:
    try:
        frame = pl.read_parquet(io.BytesIO(raw))
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise SpecError(f"The Parquet file cannot be read ({error}).") from error
    if not frame.height:
        raise SpecError("The file has no rows of data.")
    rows = pl.int_range(1, frame.height + 1, eager=True)
    return Table(frame.columns, frame.get_columns(), rows, options, "row", [])


def _is_filled(column: pl.Series) -> pl.Series:
    return column.str.contains(r"\S").fill_null(False)


def _data_rows(
    cells: pl.DataFrame, lines: pl.Series, has_comments: bool
) -> tuple[pl.DataFrame, pl.Series, int]:
    """Without blank rows and comments; and how many comments there were."""
    first = cells[:, 0]
    is_comment = first.str.contains(COMMENT).fill_null(False) & has_comments
    if is_comment.any():
        is_comment = is_comment & ~first.str.contains(SPREADSHEET_ERROR)
    is_filled = _is_filled(first)
    for column in cells.get_columns()[1:]:
        if is_filled.all():
            break
        is_filled = is_filled | _is_filled(column)
    is_data = is_filled & ~is_comment
    if is_data.all():
        return cells, lines, 0
    return cells.filter(is_data), lines.filter(is_data), int(is_comment.sum())


def _check_widths(cells: pl.DataFrame, lines: pl.Series, named: int, is_aligned: bool) -> None:
    """Refuse rows whose cells may have slid into the wrong columns."""
    width = named or max(
        (at + 1 for at, column in enumerate(cells) if 2 * _is_filled(column).sum() > cells.height), default=1
    )
    for column in cells.get_columns()[width:]:
        if len(long := _is_filled(column).arg_true()):
            raise SpecError(
                f"Line {lines[long[0]]} has more cells than the {width} of "
                f"{'the header' if named else 'the other lines'}. Quote any cell that holds the delimiter, "
                "or say how to read the file with --delimiter, --decimal or --header."
            )
    if is_aligned and (width > cells.width or cells[:, width - 1].has_nulls()):
        at = cells[:, width - 1].is_null().arg_true()[0] if width <= cells.width else 0
        raise SpecError(
            f"Line {lines[at]} has fewer than {width} cells, and aligned text does not show which is "
            "empty. Write NA there."
        )
