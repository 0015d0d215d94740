"""The core needs no extra, and whatever needs one says what to install."""

import subprocess
import sys

import pytest

EXTRAS = [
    "matplotlib",
    "sklearn",
    "dask",
    "distributed",
    "pandas",
    "polars",
    "openpyxl",
    "chardet",
    "clevercsv",
]
CORE = """
import robustcvx as rc

spec = rc.ProblemSpec(range(9), [0, 1, 2.1, 3, 40, 5, 5.9, 7, 8.2], model="legendre:1", loss="mm")
found, _ = rc.solve([spec, spec.replace(loss="l1", constraints="increasing")])
found.save("fit.json")
print(rc.load("fit.json").summary())
for feature in (found.plot, lambda: __import__("robustcvx.sklearn")):
    try:
        feature()
    except rc.RobustCvxError as error:
        print(isinstance(error, ImportError), error)
"""
COMMAND = "from robustcvx.cli import main; sys.exit(main({!r}))"


def run_without(modules, code, folder):
    hide = f"import sys; sys.modules.update(dict.fromkeys({modules!r}))\n"
    return subprocess.run([sys.executable, "-c", hide + code], capture_output=True, text=True, cwd=folder)


def test_the_core_works_without_any_extra_and_the_rest_names_its_own(tmp_path):
    done = run_without(EXTRAS, CORE, tmp_path)
    assert done.returncode == 0, done.stderr
    *summary, plot, sklearn = done.stdout.splitlines()
    assert any("row 4" in row for row in summary)
    assert plot.startswith("True") and 'pip install ".[plot]"' in plot
    assert sklearn.startswith("True") and 'pip install ".[sklearn]"' in sklearn


@pytest.mark.parametrize(
    ("module", "arguments"),
    [
        ("polars", ["fit", "data.csv"]),
        ("openpyxl", ["fit", "data.xlsx"]),
        ("matplotlib", ["fit", "data.csv", "--plot", "fit.png"]),
    ],
)
def test_the_command_line_names_its_extra_in_one_line(module, arguments, tmp_path):
    (tmp_path / "data.csv").write_text("x,y\n0,0\n1,1.1\n2,2\n3,3.2\n4,4\n")
    (tmp_path / "data.xlsx").write_bytes(b"PK\x03\x04")
    arguments = [*arguments, "--model", "linear", "--loss", "l1"]
    done = run_without([module], COMMAND.format(arguments), tmp_path)
    assert done.returncode == 1 and len(done.stderr.splitlines()) == 1, done.stderr
    assert module in done.stderr and 'pip install ".[cli]"' in done.stderr
