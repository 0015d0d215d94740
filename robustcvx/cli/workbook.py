"""One sheet of an Excel workbook, as text. openpyxl keeps errors such as #DIV/0!, which others blank."""

from __future__ import annotations

import io
import warnings
from typing import Any

import polars as pl

from robustcvx.cli.delimited import grid
from robustcvx.cli.header import HEAD_ROWS, Row, key
from robustcvx.errors import RobustCvxError, SpecError, require, unknown


class Sheet:
    """The sheet that ``name`` names or numbers; by default, the first that holds a table."""

    def __init__(self, raw: bytes, name: str | None, decimal: str | None) -> None:
        openpyxl, self.mark = require("openpyxl", "cli"), decimal or "."
        try:
            with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which go unused
                sheets = openpyxl.load_workbook(io.BytesIO(raw), read_only=True, data_only=True).worksheets
                for sheet in sheets if name is None else [_named(sheets, name)]:
                    sheet.reset_dimensions()  # the size that a file states may be wrong
                    values = enumerate(sheet.iter_rows(values_only=True), 1)
                    self.rows = [Row.of(line, [self._text(each) for each in row]) for line, row in values]
                    if any(character.isdigit() for row in self.rows for character in "".join(row.cells)):
                        break
        except (RobustCvxError, MemoryError):
            raise
        except Exception as error:  # a damaged archive raises anything from zipfile, zlib or the XML parser
            raise SpecError(f"The file is no Excel workbook that can be read ({error}).") from error
        self.head = self.rows[:HEAD_ROWS]
        self.notes = [f"sheet {sheet.title!r} of {len(sheets)}"] if len(sheets) > 1 else []

    def _text(self, value: Any) -> str:
        if not isinstance(value, float):
            return "" if value is None else str(value)
        text = repr(value)
        could_be_thousands = text[-4:-3] == "." and "e" not in text
        return text.replace(".", self.mark) + "0" * could_be_thousands

    def body(self, first_line: int) -> tuple[pl.DataFrame, pl.Series]:
        """The cells as text, and each row's number."""
        return grid(self.rows[first_line - 1 :])


def _named(sheets: list[Any], name: str) -> Any:
    known = {str(at): sheet for at, sheet in enumerate(sheets, 1)} | {key(s.title): s for s in sheets}
    if key(name) not in known:
        raise unknown("sheet", name, [sheet.title for sheet in sheets])
    return known[key(name)]
