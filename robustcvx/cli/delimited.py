"""Delimited or aligned text, split into cells. Libraries find the encoding and the delimiter."""

from __future__ import annotations

import collections
import csv
import io
import itertools
import re
from collections.abc import Iterator, Sequence

import polars as pl

from robustcvx.cli.cells import is_date, is_value
from robustcvx.cli.header import HEAD_ROWS, Row, is_comment
from robustcvx.errors import SpecError, require

ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
#: Stands for the gaps of aligned text, and is the delimiter of a file of one column.
_UNIT_SEPARATOR = "\x1f"
_HEAD_CHARACTERS = 2**18


class Delimited:
    """A text file's first rows, and its cells from any line on."""

    def __init__(self, raw: bytes, encoding: str | None, delimiter: str | None, decimal: str | None) -> None:
        text = _decoded(raw, encoding)
        self.text = text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
        lines = self.text[:_HEAD_CHARACTERS].split("\n")[:HEAD_ROWS]
        lines = [line.strip(" ") for line in lines if line.strip()]
        sample = [line for line in lines if not is_comment(line)] or lines
        sample = sample[:5] + sample[5:][-25:]
        self.delimiter = delimiter or _delimiter(sample, decimal)
        self.is_aligned = self.delimiter == " "
        if self.is_aligned:
            self.text, self.delimiter = _without_gaps(self.text, lines), _UNIT_SEPARATOR
        head = self._rows(self.text[: 4 * _HEAD_CHARACTERS], 1, is_strict=False)
        self.head = [Row.of(*row) for row in itertools.islice(head, HEAD_ROWS)]

    def _rows(self, text: str, first_line: int, is_strict: bool) -> Iterator[tuple[int, list[str]]]:
        lines = (line.replace('"', "") if is_comment(line) else line for line in io.StringIO(text))
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True, strict=is_strict)
        line = first_line
        try:
            for cells in reader:
                yield line, cells
                line = first_line + reader.line_num
        except csv.Error as error:
            raise SpecError(f"Line {line} cannot be split into cells ({error}). Check its quotes.") from None

    def body(self, first_line: int) -> tuple[pl.DataFrame, pl.Series]:
        """The cells as text, and each row's line number."""
        skipped = re.match(rf"(?:.*\n|.+\Z){{0,{first_line - 1}}}", self.text)
        start, text = skipped.end() if skipped else 0, self.text
        count = text.count("\n", start) + (not text.endswith("\n"))
        width = max(len(row.cells) for row in self.head) + 1  # one more, for a trailing delimiter
        numbered = text.replace(text[:start], self.delimiter.join(map(str, range(width))) + "\n", 1)
        try:
            cells = pl.read_csv(numbered.encode(), separator=self.delimiter, infer_schema=False)
            if cells.height == count and not ('"' in text and f'{self.delimiter} "' in text):
                return cells, pl.int_range(first_line, first_line + count, eager=True)
        except pl.exceptions.ComputeError:
            pass
        # Some row is long, spans lines, or has a loose quote. The slower reader knows on which line.
        return grid([Row.of(*row) for row in self._rows(text[start:], first_line, is_strict=True)])


def grid(rows: Sequence[Row]) -> tuple[pl.DataFrame, pl.Series]:
    """Rows of any lengths as columns of text, and their line numbers."""
    columns = list(itertools.zip_longest(*(row.cells for row in rows))) or [(None,) * len(rows)]
    cells = [pl.Series(str(at), column, pl.String).replace("", None) for at, column in enumerate(columns)]
    return pl.DataFrame(cells), pl.Series([row.line for row in rows], dtype=pl.Int64)


def _decoded(raw: bytes, encoding: str | None) -> str:
    detect = require("chardet", "cli").detect
    encoding = encoding or detect(raw, max_bytes=len(raw) + 1, include_encodings=ENCODINGS)["encoding"]
    text = raw.decode(encoding or "utf-8", errors="replace").removeprefix("\ufeff")
    if "\0" in text:
        raise SpecError("The file is no text, Excel or Parquet table. If it is text, name its --encoding.")
    return text


def _delimiter(sample: Sequence[str], decimal: str | None) -> str:
    counts = {mark: sum(mark in line for line in sample) for mark in ",;\t| " if mark != decimal}
    present = [mark for mark, count in counts.items() if 2 * count >= len(sample)]
    if not present or not sample or is_date(sample[-1]):
        return _UNIT_SEPARATOR
    if " " in present:  # spaces part the columns only if every other mark may be a decimal comma
        words = [word for word in " ".join(sample[-3:]).split(" ") if any(mark in word for mark in present)]
        if not all(map(is_value, words)):
            present.remove(" ")
        elif counts[" "] > counts.get(",", 0):
            return " "
    if len(present) == 1:  # nothing to choose, and CleverCSV is slow to import
        return present[0]
    dialect = require("clevercsv", "cli").Sniffer().sniff("\n".join(sample)[:20_000], delimiters=present)
    if dialect is None or not dialect.delimiter:
        raise SpecError("It is not clear what separates the columns. Name it with --delimiter.")
    return str(dialect.delimiter)


def _without_gaps(text: str, head: Sequence[str]) -> str:
    """Aligned text as delimited text. Cells hold single spaces if that makes the rows more alike."""

    def agreeing(gap: str) -> int:
        counts = collections.Counter(len(re.findall(gap, line)) for line in head if not is_comment(line))
        return max((lines for gaps, lines in counts.items() if gaps), default=0)

    gap = max(r"[ \t]+", r"[ \t]{2,}|\t", key=agreeing)
    lines = pl.Series(text.split("\n")).str.strip_chars().str.replace(r"^#\s+", "#")
    return str(lines.str.replace_all(gap, _UNIT_SEPARATOR).str.join("\n").item())
