"""Where a table starts: which of a file's first rows is the header, and which are titles or units."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from robustcvx.cli.cells import MISSING, is_value
from robustcvx.errors import SpecError

#: How many of a file's first rows are searched for the header.
HEAD_ROWS = 500
#: A first cell that opens a comment line, unless it is a spreadsheet's error such as #N/A or #DIV/0!
COMMENT = r"^\s*(#|//|%)"
SPREADSHEET_ERROR = r"^\s*#(N/A|[A-Z/0]+[!?])\s*$"


class Row(NamedTuple):
    line: int
    cells: list[str]  #: stripped, and without empty ones at the end

    @classmethod
    def of(cls, line: int, cells: Sequence[str]) -> Row:
        stripped = [cell.strip() for cell in cells]
        while stripped and not stripped[-1]:
            stripped.pop()
        return cls(line, stripped)


class Layout(NamedTuple):
    names: list[str] | None  #: None if there is no header
    first_line: int  #: where the data start
    has_comments: bool  #: False if the data themselves start with a comment mark, as "#12" does
    notes: list[str]  #: what the user should know was decided


def key(name: str) -> str:
    """A column's name, whatever its case and spacing."""
    return " ".join(name.split()).casefold()


def is_comment(cell: str) -> bool:
    return bool(re.match(COMMENT, cell)) and not re.match(SPREADSHEET_ERROR, cell)


def find_layout(head: Sequence[Row], wanted: Sequence[str], header_line: int | None) -> Layout:
    """``wanted`` holds the column names that the user gave; ``header_line`` is --header."""
    rows = [row for row in head if row.cells]
    if not rows:
        raise SpecError("The file is empty.")
    plain = [row for row in rows if not is_comment(row.cells[0])]
    has_comments = any(is_value(cell) for row in plain for cell in row.cells)
    if header_line == 0:
        return Layout(None, 1, has_comments, [])
    if header_line is not None:
        header = next((row for row in rows if row.line == header_line), None)
        if header is None:
            raise SpecError(
                f"--header {header_line}: that line is empty, or not among the first {HEAD_ROWS}."
            )
        return Layout(_names(header), header_line + 1, has_comments, [])
    content = plain if has_comments else rows
    columns = _value_columns(content)
    if not columns:
        raise SpecError(
            "The file has no rows of numbers. If it has, name its --delimiter or its --header line."
        )
    start = next((row for row in content if _is_data(row, columns)), content[-1])
    header = _named_header([row for row in rows if row.line <= start.line], wanted)
    if header := header or _likely_header(content, start, columns):
        notes = [f"header on line {header.line}"] * (header.line > content[0].line)
        below = next((row for row in content if row.line > header.line), header)
        if header.line < below.line < start.line and _is_words(below, columns):
            return Layout(
                _names(header), below.line + 1, has_comments, [*notes, f"units on line {below.line}"]
            )
        return Layout(_names(header), header.line + 1, has_comments, notes)
    first = next((row for row in content if len(row.cells) > 1 or is_value(row.cells[0])), start)
    above = [row for row in rows if row.line < first.line]
    if above and is_comment(above[-1].cells[0]) and len(above[-1].cells) == len(first.cells):
        return Layout(_names(above[-1]), first.line, has_comments, [])  # as numpy.savetxt writes a header
    return Layout(None, first.line, has_comments, [f"no header; the data start on line {first.line}"])


def _names(row: Row) -> list[str]:
    first = re.sub(r"^#+\s*(?=\S)", "", row.cells[0])
    return [first, *row.cells[1:]]


def _value_columns(rows: Sequence[Row]) -> list[int]:
    """The columns that hold numbers or dates in the later rows."""
    later = [row.cells for row in rows[len(rows) // 2 :][-40:]]
    counts = [
        sum(at < len(cells) and is_value(cells[at]) for cells in later) for at in range(max(map(len, later)))
    ]
    return [at for at, count in enumerate(counts) if 2 * count >= max(counts) > 0]


def _in_columns(row: Row, columns: Sequence[int]) -> list[str]:
    return [row.cells[at] for at in columns if at < len(row.cells) and row.cells[at].lower() not in MISSING]


def _is_data(row: Row, columns: Sequence[int]) -> bool:
    cells = _in_columns(row, columns)
    return len(cells) >= min(2, len(columns)) and all(map(is_value, cells))


def _is_words(row: Row, columns: Sequence[int]) -> bool:
    """Whether a row spans the table, with no number or date where the data have them."""
    is_wide = len(row.cells) > min(1, max(columns, default=0))
    cells = _in_columns(row, columns)
    return is_wide and bool(cells) and not any(map(is_value, cells))


def _named_header(rows: Sequence[Row], wanted: Sequence[str]) -> Row | None:
    names = {key(name) for name in wanted if not is_value(name)}
    holders = [row for row in rows if names and names <= set(map(key, _names(row)))]
    return min(holders, key=lambda row: (is_comment(row.cells[0]), -len(row.cells)), default=None)


def _likely_header(rows: Sequence[Row], start: Row, columns: Sequence[int]) -> Row | None:
    """The fullest row of words above the data; of equals, the last that is not a row of units."""
    above = [row for row in rows if row.line < start.line and _is_words(row, columns)]

    def merit(row: Row) -> tuple[bool, int, int]:
        is_units = all(re.fullmatch(r"|[(\[].*[)\]]", cell) for cell in row.cells)
        return not is_units, min(len(row.cells), len(start.cells)), row.line

    return max(above, key=merit, default=None)
