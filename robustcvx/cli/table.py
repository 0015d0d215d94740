"""A file's table, and its columns as a fit's input."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from robustcvx.arrays import frozen
from robustcvx.cli import cells
from robustcvx.cli.header import key
from robustcvx.data.columns import Column, to_floats
from robustcvx.errors import SpecError, brief, unknown


@dataclass
class Table:
    """Columns are known by their position from 0; the user counts from 1."""

    header: list[str]  #: "" for a column without a name
    columns: list[pl.Series]  #: text, unless the file has types of its own
    lines: pl.Series  #: where each row stands in the file
    options: argparse.Namespace
    line_word: str  #: "line" or "row"
    notes: list[str]
    is_european: bool = False  #: separated by semicolons, so that 1.234 may well be a thousand
    numbers: dict[int, pl.Series] = field(default_factory=dict)  #: the columns read as numbers so far

    @property
    def names(self) -> list[str]:
        return [name or f"column{at}" for at, name in enumerate(self.header, 1)]

    def matching(self, name: str) -> list[int]:
        """The columns of this name or, failing that, of this name in another case or spacing."""
        exact = [at for at, own in enumerate(self.names) if own == name]
        return exact or [at for at, own in enumerate(self.names) if key(own) == key(name)]

    def find(self, option: str, name: str) -> int:
        """The column that an option names, or numbers."""
        found = self.matching(name)
        if len(found) > 1:
            numbers = " or ".join(str(at + 1) for at in found)
            raise SpecError(f"Several columns are called {brief(name)}. Give {option} a number: {numbers}.")
        if not found and name not in map(str, range(1, len(self.columns) + 1)):
            hint = "" if any(self.header) else " The file seems to have no header; --header names its line."
            raise SpecError(f"{unknown(f'column for {option}:', name, self.names)}{hint}")
        return found[0] if found else int(name) - 1

    def find_all(self, option: str, given: Sequence[str]) -> list[int]:
        """Several columns. A comma separates names too, unless it is part of one."""
        names = [name for text in given for name in ([text] if self.matching(text) else text.split(","))]
        found = [self.find(option, name) for name in names]
        if len({self.names[at] for at in found}) < len(found):
            raise SpecError(f"{option} names a column twice.")
        return found

    def place(self, row: int, column: int) -> str:
        return f"{self.line_word.capitalize()} {self.lines[row]}, column {brief(self.names[column])}"

    def labels(self, column: int) -> pl.Series:
        """A column as text, null where it is empty."""
        if self.columns[column].dtype.is_nested():
            raise SpecError(f"Column {brief(self.names[column])} holds lists or records, not labels.")
        return self._without_missing(column).cast(pl.String).str.strip_chars().replace("", None)

    def read(self, columns: Sequence[int], may_be_dates: bool = False) -> Column:
        """Columns as one field of a spec, with NaN at empty cells."""
        parts = [self._typed(column, may_be_dates).to_numpy() for column in columns]
        dates = tuple(part.dtype.kind == "M" for part in parts)
        values = to_floats(parts[0]) if len(parts) == 1 else np.column_stack(list(map(to_floats, parts)))
        return Column(frozen(values), tuple(self.names[at] for at in columns), dates if any(dates) else None)

    def _without_missing(self, column: int) -> pl.Series:
        given, missing = self.columns[column], pl.Series(self.options.missing, dtype=pl.String)
        if not len(missing):
            return given
        is_missing = given.cast(pl.String).str.strip_chars().is_in(missing.to_list())
        numbers = missing.cast(pl.Float64, strict=False).drop_nulls().to_list()
        is_missing = is_missing | given.cast(pl.String).cast(pl.Float64, strict=False).is_in(numbers)
        return pl.select(pl.when(~is_missing.fill_null(False)).then(given)).to_series()

    def _typed(self, column: int, may_be_dates: bool) -> pl.Series:
        """Float64, dates or durations."""
        dtype = self.columns[column].dtype
        is_date = dtype in (pl.Date, pl.Datetime)
        is_text = dtype in (pl.String, pl.Categorical, pl.Enum)
        if not (
            dtype.is_numeric() or is_text or dtype in (pl.Boolean, pl.Duration) or is_date & may_be_dates
        ):
            raise SpecError(f"Column {brief(self.names[column])} holds values of type {dtype}, not numbers.")
        given = self._without_missing(column)
        if dtype.is_temporal():
            return given
        try:
            if may_be_dates and (is_text or dtype.is_integer()) and self._is_dates(given.cast(pl.String)):
                return cells.dates(given.cast(pl.String), self.options.dates)
            if is_text:
                given = cells.numbers(given.cast(pl.String), self._decimal_mark(given.cast(pl.String)))
            given = given.cast(pl.Float64)
            cells.refuse(given.is_infinite(), "is not a finite number.")
        except cells.CellError as error:
            cell = brief(self.columns[column][error.at])
            raise SpecError(f"{self.place(error.at, column)}: {cell} {error}") from None
        self.numbers[column] = given
        return given

    def _is_dates(self, text: pl.Series) -> bool:
        if self.options.dates == "none":
            return False
        if not cells.holds_compact_dates(text):
            return cells.holds_dates(text)
        if self.options.dates is None:
            problem = "may be a date or a number. Pass --dates ymd or --dates none."
            cells.refuse(cells.filled(text).is_not_null(), problem)
        return True

    def _decimal_mark(self, text: pl.Series) -> str:
        """The mark that the option, the column, or the rest of the table shows."""
        if mark := self.options.decimal or cells.decimal_mark(text):
            return mark
        others = {cells.decimal_mark(each.head(1000)) for each in self.columns if each.dtype == pl.String}
        if len(marks := [mark for mark in others if mark]) == 1:
            return marks[0]
        doubtful = "[.,]" if self.is_european or marks else ","
        cells.refuse(
            text.str.contains(rf"^\s*\S?[0-9]{{1,3}}{doubtful}[0-9]{{3}}\s*$"),
            "is ambiguous: the mark may be for decimals or thousands. Pass --decimal point or comma.",
        )
        return "."
