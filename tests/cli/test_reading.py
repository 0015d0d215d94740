import datetime
from pathlib import Path

import numpy as np
import openpyxl
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from robustcvx.cli.arguments import parser
from robustcvx.cli.reading import read_table
from robustcvx.errors import SpecError

CLEAN = "time,größe\n1,0.5\n2,-1234.25\n3,7\n"
VALUES = [[1, 0.5], [2, -1234.25], [3, 7]]


def table(content, *options, wanted=()):
    if content is not None:
        Path("table").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(parser().parse_args(["fit", "table", *options]), wanted)


def workbook(**sheets):
    book = openpyxl.Workbook(write_only=True)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save("table")


def first_column(cells, *options):
    text = "t\ty\n" + "".join(f"{cell}\t1\n" for cell in cells)
    return table(text, *options).read([0], may_be_dates=True).as_given()


FORMS = {
    "clean": CLEAN,
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "cp1252")},
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.strip(),
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";").replace(".", ","),
    "padded": CLEAN.replace(",", " , "),
    "minus sign": CLEAN.replace("-", "\u2212"),
    "title": 'Run 4, by "Kim\nRate,100\n\n' + CLEAN,
    "comments": '# a "note\n' + CLEAN.replace("\n3", "\n#2.5,9\n3"),
    "commented header": "# " + CLEAN.replace(",", " "),
    "units": CLEAN.replace("e\n", "e\n(s),(m)\n"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,\n"),
    "trailing commas": "time,größe\n1,0.5,\n2,-1234.25,\n3,7,\n",
    "many trailing commas": CLEAN.replace("\n", ",,,\n"),
    "thousands": '"time","größe"\n1,0.5\n2,"-1,234.25"\n3,7\n',
    "thousands with points": "time;größe\n1;0,5\n2;-1.234,25\n3;7\n",
    "thousands with spaces": "time,größe\n1,0.5\n2,-1 234.25\n3,7\n",
    "aligned": " time     größe\n    1       0.5\n    2  -1234.25\n    3         7\n",
    "aligned with commas": "time größe\n1 0,5\n2 -1234,25\n3 7,0\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_files_as_people_save_them(form):
    found = table(FORMS[form])
    assert found.names == ["time", "größe"]
    assert_array_equal(found.read([0, 1]).values, VALUES)


@pytest.mark.parametrize("title", ["", "My readings\n"])
def test_no_header_loses_no_row(title):
    found = table(title + CLEAN.partition("\n")[2])
    assert found.names == ["column1", "column2"]
    assert_array_equal(found.read([0, 1]).values, VALUES)


def test_headers_that_look_like_data():
    assert table("nm,400\n1,2\n3,4\n", wanted=["NM"]).names == ["nm", "400"]
    assert table("0,1\n1,2\n3,4\n", "--header", "1").lines.to_list() == [2, 3]


def test_names_with_spaces_in_aligned_text():
    found = table("site       time (s)\nNew York   1\nOslo       2\nSan Jose   3\n")
    assert found.names == ["site", "time (s)"]
    assert found.labels(0).to_list() == ["New York", "Oslo", "San Jose"]


def test_columns_by_name_or_number():
    found = table(" Time ,a,a\n1,2,3\n")
    assert found.find("--x", "TIME") == 0
    assert found.find_all("--x", ["time,3"]) == [0, 2]
    with pytest.raises(SpecError, match="2 or 3"):
        found.find("--y", "a")
    with pytest.raises(SpecError, match="Did you mean 'Time'"):
        found.find("--x", "tme")


def test_empty_cells_are_not_headers_or_comments():
    found = table("x,y\nNA,NA\n#N/A,2\n3,\n4,-999.0\n5,6\n", "--missing=-999").read([0, 1])
    assert found.names == ("x", "y")
    assert_array_equal(np.isnan(found.values), [[1, 1], [1, 0], [0, 1], [0, 1], [0, 0]])


def test_data_that_start_with_a_comment_mark():
    assert_array_equal(table("id,y\n#1,5\n#2,6\n").read([1]).values, [5, 6])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y\n1,oops\n2,3\n3,4\n", "Line 2, column 'y': 'oops' is not a number"),
        ("x,y\n1,2\n\n# note\n#DIV/0!,3\n3,4\n", "Line 5, column 'x'"),
        ('x,y,note\n1,2,"two\nlines"\n3,4,5" nail\n5,?,6" nail\n', "Line 5, column 'y'"),
        ("x,y\n1,2\n2,1e999\n", "Line 3.*not a finite"),
        ("x,y\n1,2\n2,3,5\n3,4\n", "Line 3 has more cells"),
        ("x,y\n" + "1,2\n" * 600 + "2,3,,,5\n", "Line 602 has more cells"),
        ("x y z\n1 2 3\n4   6\n7 8 9\n", "Line 3 has fewer"),
        ('x,y\n1,2\n2,"3\n3,4\n', "Line 3.*quotes"),
        ("x;y\n1;0,5\n2;0.25\n", "Line 3.*decimal mark"),
        ("x\ty\n1\t1,234\n2\t2,500\n", "Line 2.*ambiguous.*--decimal"),
        ("x;y\n1;1.234\n2;2.500\n", "Line 2.*ambiguous.*--decimal"),
        ("", "empty"),
        ("x,y\n", "no rows"),
        (bytes(range(256)), "no text"),
        (b"PK\x03\x04 cut short", "no Excel workbook"),
        (b"PAR1 cut short", "Parquet"),
    ],
    ids=lambda value: repr(value[:25]),
)
def test_refusals(text, message):
    with pytest.raises(SpecError, match=message):
        table(text).read([0, 1])


def test_the_decimal_mark_is_settled_by_an_option_or_another_column():
    assert first_column(["1,234"], "--decimal", "comma")[0] == 1.234
    assert first_column(["1,234"], "--decimal", "point")[0] == 1234
    assert table("x;y\n0,5;1,234\n").read([1]).values[0] == 1.234


def test_whole_numbers_side_by_side_are_no_date():
    assert table("10 11 12\n10 11 13\n").read([0, 1, 2]).values.shape == (2, 3)


def test_a_lone_minus_sign_among_many_digits_is_still_utf8():
    assert table("x,y\n" + "1.5,1202.51\n" * 30 + "2,\u22123\n").read([1]).values[-1] == -3


def test_a_named_encoding():
    assert table("время,y\n1,2\n".encode("cp1251"), "--encoding", "windows-1251").names[0] == "время"


@pytest.mark.parametrize(
    "spelling",
    ["%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d.%m.%y", "%m/%d/%y", "%d-%b-%y"]
    + ["%d %B %Y", "%A, %B %d, %Y", "%Y-%m-%dT%H:%M:%S.%fZ", "%m/%d/%Y %I:%M %p"],
)
def test_dates_in_the_usual_spellings(spelling):
    days = [datetime.datetime(2024, 3, 4), datetime.datetime(2024, 3, 25)]
    assert first_column([day.strftime(spelling) for day in days]).tolist() == days


def test_zones_and_months():
    found = first_column(["2024-03-04T01:30:00+01:30", "2024-03-03 11:30 PM -0030"])
    assert found.tolist() == [datetime.datetime(2024, 3, 4)] * 2
    assert first_column(["2024-03", "Mar 2024"]).tolist() == [datetime.datetime(2024, 3, 1)] * 2


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["03/04/2024", "05/04/2024"], "ambiguous.*--dates dmy or --dates mdy"),
        (["20240304", "20240305"], "--dates ymd or --dates none"),
        (["2024-02-28", "2024-02-30"], "Line 3.*no day"),
        (["25/03/2024", "03/26/2024"], "Line 3.*no day"),
        (["2024-03-04 10:00Z", "2024-03-04 11:00"], "Line 3.*no time zone"),
        (["2024-03-04", "2024-03-05", "soon"], "Line 4.*not a date"),
    ],
)
def test_doubtful_dates_are_refused(cells, message):
    with pytest.raises(SpecError, match=message):
        first_column(cells)


@pytest.mark.parametrize(
    ("cell", "order"), [("04/03/2024", "dmy"), ("03/04/2024", "mdy"), ("20240304", "ymd")]
)
def test_an_option_settles_dates(cell, order):
    assert first_column([cell], "--dates", order)[0] == np.datetime64("2024-03-04")


def test_excel():
    day = datetime.datetime(2024, 3, 4)
    rows = [["Title"], [], [None, "t", "y"], [None, day, 1.234], [None, day, 5]]
    workbook(cover=[["Read me"]], good=rows, bad=[["x", "y"], [1, 2], [2, "#DIV/0!"]])
    for options in ([], ["--decimal", "comma"], ["--sheet", "2"]):
        found = table(None, *options)
        assert found.read([0], may_be_dates=True).as_given().tolist() == [day, day]
        assert_array_equal(found.read([1]).values, [1.234, 5])
    with pytest.raises(SpecError, match="Row 3, column 'y': '#DIV/0!'"):
        table(None, "--sheet", "BAD").read([1])
    with pytest.raises(SpecError, match="cover, good, bad"):
        table(None, "--sheet", "other")


def test_parquet():
    day = datetime.date(1970, 1, 3)
    pl.DataFrame({"t": [day, None], "y": [1, None], "z": [[1], [2]]}).write_parquet("table")
    found = table(None)
    assert_array_equal(found.read([0, 1], may_be_dates=True).values, [[2, 1], [np.nan, np.nan]])
    with pytest.raises(SpecError, match="'z' holds"):
        found.read([2])
