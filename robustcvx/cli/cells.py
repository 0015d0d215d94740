"""Columns of text as numbers or dates. Every cell is read, or is refused; nothing ambiguous is guessed."""

from __future__ import annotations

import re

import polars as pl

#: What programs write for "no value", in lower case.
MISSING = ("", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "nat", "null", "none")
DATE_ORDERS = ("dmy", "mdy", "ymd")

_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {
    spelling: str(number)
    for number, name in enumerate(_MONTHS.split(), 1)
    for spelling in (name, name[:3], "sept" if number == 9 else name)
}
_MONTH = "|".join(sorted(_MONTH_NUMBERS, key=len, reverse=True))
_DATE = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +)?"
    rf"(?P<a>[0-9]{{1,4}}|{_MONTH})(?:st|nd|rd|th)?(?P<mark>[-/. ]) ?"
    rf"(?P<b>[0-9]{{1,2}}|{_MONTH})(?:st|nd|rd|th)?[-/., ] ?(?P<c>[0-9]{{1,4}})"
    r"(?:(?:t|,? +)(?P<hour>[0-9]{1,2}):(?P<minute>[0-5][0-9])(?::(?P<second>[0-5][0-9](?:[.,][0-9]+)?))?"
    r"\s?(?P<half>[ap]m)? ?(?P<zone>z|utc|gmt|(?P<east>[-+][01][0-9]):?(?P<east_minute>[0-5][0-9])?)?)?$"
)
#: A month alone stands for its first day, and digits that run together are parted.
_DATE_RESPELLINGS = {
    r"^([0-9]{4})[-/]([0-9]{1,2})$": "${1}-${2}-1",
    r"^([0-9]{1,2})[-/]([0-9]{4})$": "${2}-${1}-1",
    rf"^({_MONTH})[- ]([0-9]{{4}})$": "${2}-${1}-1",
    r"^([0-9]{4})([0-9]{2})([0-9]{2})$": "${1}-${2}-${3}",
}
_COMPACT_DATE = r"^(19|20)[0-9]{2}(0[1-9]|1[0-2])(0[1-9]|[12][0-9]|3[01])$"
_SPACES = " '\u00a0\u2009\u202f\u2019"
_NUMBER = {
    mark: rf"^[-+\u2212]?(?:(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{group}{_SPACES}][0-9]{{3}})+)(?:[{mark}][0-9]*)?"
    rf"|[{mark}][0-9]+)(?:[eEdD][-+\u2212]?[0-9]+)?$"
    for mark, group in (".,", ",.")
}


class CellError(Exception):
    """What is wrong with the cell at a position in its column."""

    def __init__(self, at: int, problem: str) -> None:
        super().__init__(problem)
        self.at = at


def refuse(is_bad: pl.Series, problem: str) -> None:
    if is_bad.any():
        raise CellError(is_bad.arg_true()[0], problem)


def is_date(cell: str) -> bool:
    if re.fullmatch(r"[-0-9.,]+( +-?[0-9]+([.,][0-9]+)?)+", cell):
        return False  # numbers side by side
    return any(re.match(pattern, cell.lower()) for pattern in (_DATE, *list(_DATE_RESPELLINGS)[:-1]))


def is_value(cell: str) -> bool:
    """Whether a cell is written like a number or a date."""
    return any(re.match(pattern, cell) for pattern in _NUMBER.values()) or is_date(cell)


def filled(cells: pl.Series) -> pl.Series:
    """The cells without spaces around them, and null where there is no value."""
    cells = cells.str.strip_chars()
    return cells.set(cells.str.to_lowercase().is_in(MISSING).fill_null(False), None)


def decimal_mark(cells: pl.Series) -> str | None:
    """The mark of the first cell that reads with only one of them, as 0,5 does and 1,234 does not."""
    for part in (cells.head(1000), cells):
        point, comma = (part.str.strip_chars().str.contains(pattern) for pattern in _NUMBER.values())
        if len(telling := (point != comma).arg_true()):
            return "." if point[telling[0]] else ","
    return None


def numbers(cells: pl.Series, mark: str) -> pl.Series:
    """Float64, with ``mark`` as the decimal mark. The other mark, or a space, may group thousands."""
    if mark == "." and (plain := cells.cast(pl.Float64, strict=False)).null_count() == cells.null_count():
        return plain
    cells = filled(cells)
    is_bad = ~cells.str.contains(_NUMBER[mark])
    other = "," if mark == "." else "."
    if is_bad.any() and re.match(_NUMBER[other], cells.filter(is_bad)[0]):
        refuse(is_bad, f"has the decimal mark {other!r}, but this column is read with {mark!r} (--decimal).")
    refuse(is_bad, "is not a number. Correct it, or name it with --missing if it stands for no value.")
    spellings = {**dict.fromkeys(other + _SPACES, ""), mark: ".", "\u2212": "-", "d": "e", "D": "e"}
    return cells.str.replace_many(list(spellings), list(spellings.values())).cast(pl.Float64)


def holds_dates(cells: pl.Series) -> bool:
    """Whether most of the first cells that are not empty are written like dates."""
    first = filled(cells.drop_nulls().head(200)).drop_nulls()
    return 2 * sum(map(is_date, first)) > len(first)


def holds_compact_dates(cells: pl.Series) -> bool:
    """Whether every cell is a number such as 20240131."""
    for part in (cells.head(20), cells):
        if not filled(part).str.contains(_COMPACT_DATE).all():
            return False
    return filled(cells).count() > 0


def dates(cells: pl.Series, order: str | None) -> pl.Series:
    """Datetimes, in UTC if the cells name a zone. Without ``order``, only one reading may be possible."""
    text = filled(cells).str.to_lowercase()
    for pattern, spelling in _DATE_RESPELLINGS.items():
        text = text.str.replace(pattern, spelling)
    parts = text.str.extract_groups(_DATE).struct.unnest()
    is_filled = text.is_not_null()
    refuse(is_filled & parts["a"].is_null(), "is not a date. Correct it, or name it with --missing.")
    has_zone = parts["zone"].is_not_null()
    if has_zone.any():
        refuse(is_filled & ~has_zone, "has no time zone, but other dates in the column have one.")
    time = parts.select(_time_of_day()).to_series()
    refuse(is_filled & time.is_null(), "has no such time of day.")
    readings = {each: parts.select(_day(each)).to_series() for each in ([order] if order else DATE_ORDERS)}
    has_short_year = (parts["a"].str.len_chars() < 3) & (parts["c"].str.len_chars() < 3)
    is_day_first = (parts["mark"] == ".") | parts["b"].is_in(list(_MONTH_NUMBERS))
    if not order and (has_short_year & is_day_first).any():
        del readings["ymd"]  # by custom, 31.01.24 and 31-Jan-24 end in the year
    fewest = min(days.null_count() for days in readings.values())
    readings = {each: days for each, days in readings.items() if days.null_count() == fewest}
    (first, days), *rivals = readings.items()
    refuse(is_filled & days.is_null(), f"is no day of the calendar, read in the order {first} (--dates).")
    for _, other in rivals:
        options = " or ".join(f"--dates {each}" for each in readings)
        refuse(
            days != other, f"is ambiguous: no date in the column shows which part is the day. Pass {options}."
        )
    return (days + time).alias(cells.name)


def _day(order: str) -> pl.Expr:
    """Midnight of each day. A long year in front, or a month's name, overrules ``order``."""
    a, b, c = pl.col("a"), pl.col("b"), pl.col("c")

    def read(order: str) -> pl.Expr:
        year, month, day = ((a, b, c)[order.index(letter)] for letter in "ymd")
        century = pl.when(year.str.len_chars() != 2).then(pl.lit("")).when(year < "69").then(pl.lit("20"))
        year = century.otherwise(pl.lit("19")) + year
        text = pl.concat_str(year, month.replace(_MONTH_NUMBERS), day, separator="-")
        midnight = text.str.to_datetime("%Y-%m-%d", time_unit="us", strict=False)
        return pl.when(year.str.len_chars() == 4).then(midnight)

    names = list(_MONTH_NUMBERS)
    return (
        pl.when(a.is_in(names))
        .then(read("mdy"))
        .when(a.str.len_chars() == 4)
        .then(read("ymd"))
        .when(b.is_in(names) & ((order != "ymd") | (c.str.len_chars() == 4)))
        .then(read("dmy"))
        .otherwise(read(order))
    )


def _time_of_day() -> pl.Expr:
    """The time since midnight, less the zone's offset; null if the hour is impossible."""
    hour, minute, second, east, east_minute = (
        pl.col(name).str.replace(",", ".").cast(pl.Float64).fill_null(0)
        for name in ("hour", "minute", "second", "east", "east_minute")
    )
    half = pl.col("half")
    is_possible = hour < pl.when(half.is_null()).then(24).otherwise(13)
    hour = pl.when(half.is_null()).then(hour).otherwise(hour % 12 + (half == "pm").cast(pl.Int8) * 12)
    offset = 60 * east + pl.when(pl.col("east").str.starts_with("-")).then(-east_minute).otherwise(
        east_minute
    )
    microseconds = ((3600 * hour + 60 * (minute - offset) + second) * 1e6).round().cast(pl.Int64)
    return pl.when(is_possible).then(pl.duration(microseconds=microseconds, time_unit="us"))
