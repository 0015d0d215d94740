import csv
import io
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import robustcvx as rc

LINE = "fit data.csv --model polynomial:1 --loss l1"


def write(name, **columns):
    pl.DataFrame(columns).write_csv(name)


def rows(name):
    return list(csv.DictReader(io.StringIO(Path(name).read_text())))


def test_the_defaults_and_the_summary(cli, line_file):
    status, out, err = cli("fit data.csv")
    assert (status, err) == (0, "")
    assert all(part in out for part in ("y against x", "Legendre(", "Tukey()", "1 (line 9)"))


def test_json_is_the_librarys_fit(cli, line_file):
    options = "--model bspline:2 --loss huber --constraint increasing --penalty ridge:0.01 --solver scs"
    found = cli(f"fit data.csv {options} --covariance iid --json").json
    fields = {"constraints": "increasing", "penalties": "ridge:0.01", "solver": "SCS", "covariance": "iid"}
    fit = rc.solve(rc.ProblemSpec(*line_file, model="bspline:2", loss="huber", **fields))
    for name in ("coef", "stderr", "objective", "scale", "f_scale"):
        assert_allclose(found[name], getattr(fit, name))
    assert (found["solver"], found["status"], found["outlier_lines"]) == ("SCS", "optimal", [9])


def test_json_has_null_for_what_is_undefined(cli, line_file):
    x, y = line_file
    assert cli(f"{LINE} --loss linf --json").json["stderr"] is None
    write("twins.csv", x=x, y=y)
    assert cli("fit twins.csv --model a*b*x --start a=1,b=1 --loss l2 --json").json["stderr"] == [None, None]


def test_several_x_with_sigma_and_weights(cli):
    a, b, y, s, w = np.random.default_rng(0).uniform(1, 2, (5, 20))
    write("data.csv", a=a, b=b, y=y, s=s, w=w)
    found = cli("fit --sigma s --weights w --loss l2 --json --x a,b data.csv").json
    root = np.sqrt(w) / s
    assert list(found["params"]) == ["intercept", "a", "b"]
    assert_allclose(found["coef"], np.linalg.lstsq(np.c_[root, root * a, root * b], root * y)[0])


def test_standard_input_and_empty_cells(cli, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"x,y\n0,1\n1,\n2,5\n3,7\n4,9\n")))
    found = cli("fit --model linear --loss l1 --json --out rows.csv").json
    assert (found["rows"], found["rows_used"], found["rows_left_out"]) == (5, 4, 1)
    assert [row["outlier"] for row in rows("rows.csv")] == ["false", "", "false", "false", "false"]


def test_a_formula_is_saved_and_predicts(cli):
    t = np.arange(20.0)
    write("decay.csv", t=t, n=90 * np.exp(-0.2 * t) + 3 + np.random.default_rng(0).normal(0, 0.01, 20))
    model = "--model A*exp(-k*t)+c --start A=100,k=0.1 --bounds k=0.. --fixed c=3"
    assert cli(f"fit decay.csv {model} --save fit.json --json").json["params"]["k"] == pytest.approx(
        0.2, 1e-2
    )
    Path("new.csv").write_text("note,T\na,0\nb,\n")
    found = cli("predict fit.json new.csv --band confidence --json").json
    assert found["predicted"] == [pytest.approx(93, 1e-3), None]
    assert found["lower"][0] < found["predicted"][0] < found["upper"][0]
    assert cli("predict fit.json new.csv").out.startswith("note,T,predicted\na,0.0,9")
    Path("bare.csv").write_text("0\n100\n")
    assert_allclose(cli("predict fit.json bare.csv --json").json["predicted"], [93, 3], 1e-3)
    assert cli("predict fit.json new.csv --out fit.json").fails_with("same file")


def test_dates_predict_only_from_dates(cli):
    write("data.csv", day=[f"2024-01-{day:02}" for day in range(1, 11)], y=range(10))
    assert cli(f"{LINE} --save fit.json").status == 0
    Path("new.csv").write_text("day\n21 Jan 2024 12:00\n")
    assert_allclose(cli("predict fit.json new.csv --json").json["predicted"], [20.5])
    Path("new.csv").write_text("day\n45000\n")
    assert cli("predict fit.json new.csv").fails_with("must hold dates")


def test_groups(cli):
    x = np.arange(12.0)
    write("data.csv", x=x, site=["NA", "b"] * 5 + [None, "b"], y=x * ([2, 3] * 6))
    found = cli(f"{LINE} --by site --json --out rows.parquet --plot groups.svg").json
    assert {label: round(own["coef"][1], 6) for label, own in found["groups"].items()} == {"NA": 2, "b": 3}
    assert found["rows_without_group"] == 1
    assert_allclose(pl.read_parquet("rows.parquet")["fitted"][8:], [16, 27, np.nan, 33], atol=1e-6)
    assert "<svg" in Path("groups.svg").read_text()


def test_a_failed_group_spares_the_others(cli):
    write("data.csv", g=["a"] * 4 + ["lonely"], x=range(5), y=range(5))
    status, out, err = cli(f"{LINE} --by g")
    assert status == 1 and "Polynomial(1)" in out and "'lonely': Too few rows" in err


def test_text_never_becomes_a_formula(cli):
    notes = ["=1+1", " @SUM(A1)", "-2+3", "+cmd", "-1.5e3", "plain"]
    write("data.csv", **{"x": range(6), "fitted": range(0, -6, -1), "=note": notes})
    assert cli(f"{LINE} --x x --y fitted --out rows.csv").status == 0
    found = rows("rows.csv")
    assert [row["'=note"] for row in found] == [f"'{note}" for note in notes[:4]] + notes[4:]
    assert float(found[5]["fitted_input"]) == -5 == pytest.approx(float(found[5]["fitted"]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--out ./data.csv", "same file as the input"),
        ("--out soft.csv", "same file as the input"),
        ("--save hard.csv", "same file as the input"),
        ("--out a.csv --save ./a.csv", "same file as --out"),
        ("--plot nowhere/a.png", "no folder"),
        ("--plot a.doc", "must end in"),
        ("--save .", "name of a file"),
        ("--save a.json --by x", "--by"),
        ("--loss hubre", "Did you mean 'huber'"),
        ("--model a*x", "--start A=1"),
        ("--model a*x --start a", "--start A=100"),
        ("--start a=1", "go with a formula"),
        ("--x x --y x", "same column"),
        ("--sigma y", "Choose --x and --y"),
        ("--x x --y y --sigma y", "Line 9, column 'y': --sigma has -"),
        ("--constraint increasing --constraint through:0,5 --constraint through:1,0", "Increasing"),
        ("--colour red", "--help"),
    ],
)
def test_refusals_leave_the_files_alone(cli, line_file, options, message):
    os.symlink("data.csv", "soft.csv")
    os.link("data.csv", "hard.csv")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    outcome = cli(f"{LINE.replace('polynomial:1', 'linear')} {options}")
    assert outcome.fails_with(message), outcome
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(
    ("fault", "message"),
    [(KeyboardInterrupt(), "Interrupted"), (OSError(28, "No space left"), "a.png: No space")],
)
def test_a_late_fault_leaves_every_output_as_it_was(cli, line_file, monkeypatch, fault, message):
    def fail(*_):
        raise fault

    monkeypatch.setattr("matplotlib.figure.Figure.savefig", fail)
    Path("rows.csv").write_text("earlier")
    assert cli(f"{LINE} --out rows.csv --save fit.json --plot a.png").fails_with(message)
    assert sorted(os.listdir()) == ["data.csv", "rows.csv"]
    assert Path("rows.csv").read_text() == "earlier"


@pytest.mark.parametrize(
    ("module", "line"), [("polars", LINE), ("matplotlib", f"{LINE} --plot a.png"), ("matplotlib", "demo")]
)
def test_a_missing_extra_is_named(cli, line_file, monkeypatch, module, line):
    monkeypatch.setitem(sys.modules, module, None)
    assert cli(line).fails_with(module, ".[cli]")


def test_solvers(cli):
    assert {"CLARABEL", "native", "trf"} <= {line.split()[0] for line in cli("solvers").out.splitlines()}


def test_the_demo_reaches_the_known_optima(cli):
    status, out, _ = cli("demo --out pictures")
    assert status == 0
    assert all(value in out for value in ("310.7626", "339.5300", "582.2221", "1310.576"))
    assert all(value in out for value in ("1.036710", "1.078173", "0.19026", "0.102644"))
    assert [path.read_bytes()[1:4] for path in Path("pictures").iterdir()] == [b"PNG"] * 2


def imported_by(line):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "robustcvx", *line.split()], capture_output=True, text=True
    )
    assert done.returncode == 0
    return done.stdout, {row.split("|")[-1].strip() for row in done.stderr.splitlines()}


def test_help_shows_examples_and_imports_nothing_heavy():
    out, modules = imported_by("fit --help")
    assert "robustcvx fit data.csv" in out and not modules & {"numpy", "polars"}


def test_a_plain_fit_imports_only_what_it_needs(line_file):
    assert not imported_by(LINE)[1] & {"pandas", "matplotlib", "openpyxl", "clevercsv"}


def test_a_closed_pipe_is_quiet():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(
        [sys.executable, "-m", "robustcvx", "solvers"], stdout=writer, stderr=subprocess.PIPE
    )
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")
