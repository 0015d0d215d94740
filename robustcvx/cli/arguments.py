"""The commands, their options and their help."""

from __future__ import annotations

import argparse
import re
from typing import Any, NoReturn

from robustcvx import __version__

_EXAMPLES = {
    "fit": """\
  robustcvx fit data.csv --x time --y signal --plot fit.png
  robustcvx fit data.csv --x dose --y response --model bspline:8 --loss huber --constraint increasing --json
  robustcvx fit decay.xlsx --x t --y counts --model "A*exp(-k*t)" --start A=100,k=0.1 --save fit.json
  robustcvx fit plants.csv --x light,water --y growth --by site --out rows.csv
""",
    "predict": "  robustcvx predict fit.json new.csv\n",
    "solvers": "  robustcvx solvers\n",
    "demo": "  robustcvx demo\n",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}. See {self.prog} --help.\n")


def parser() -> argparse.ArgumentParser:
    def page(description: str, examples: str) -> dict[str, Any]:
        return {
            "description": description,
            "epilog": f"examples:\n{examples}",
            "formatter_class": argparse.RawDescriptionHelpFormatter,
            "allow_abbrev": False,
        }

    top = _Parser(prog="robustcvx", **page("Fit curves to data with outliers.", "".join(_EXAMPLES.values())))
    top.add_argument("--version", action="version", version=f"robustcvx {__version__}")
    commands = top.add_subparsers(dest="command", required=True, title="commands")

    def command(name: str, purpose: str, *needs: str) -> argparse.ArgumentParser:
        own = commands.add_parser(name, help=purpose, **page(f"{purpose.capitalize()}.", _EXAMPLES[name]))
        own.set_defaults(needs=needs)
        return own

    _add_fit(command("fit", "fit a curve to the table in a file", "polars"))
    _add_predict(command("predict", "evaluate a saved fit at the x in a file", "polars"))
    command("solvers", "list the solvers, and what each can do")
    demo = command("demo", "compare the losses on two experiments, with pictures", "matplotlib")
    demo.add_argument("--out", metavar="FOLDER", default="robustcvx-demo", help="default: robustcvx-demo")
    return top


def _add_fit(fit: argparse.ArgumentParser) -> None:
    _add_file(fit)
    add = fit.add_argument_group("columns, by name or by number from 1").add_argument
    add("--x", metavar="COLUMN", nargs="+", action="extend", help="one or several, of numbers or dates")
    add("--y", metavar="COLUMN", help="a file of two columns needs neither --x nor --y")
    add("--sigma", metavar="COLUMN", help="relative error bars")
    add("--weights", metavar="COLUMN", help="frequencies: 3 counts the row three times")
    add("--by", metavar="COLUMN", help="one fit for each value in this column")

    add = fit.add_argument_group("the fit").add_argument
    add(
        "--model",
        help="legendre:DEGREE, polynomial:DEGREE, linear, bspline:KNOTS, fourier:HARMONICS,PERIOD, a sum of "
        "these, or a formula with --start (default: legendre:auto; linear for several x)",
    )
    several: dict[str, Any] = {"action": "append", "default": []}
    add("--start", metavar="A=1,k=0.1", help="first guesses at a formula's parameters", **several)
    add("--bounds", metavar="k=0..1", help="limits on them; either end may be left out", **several)
    add("--fixed", metavar="c=0", help="parameters that are held, not fitted", **several)
    add(
        "--loss",
        default="mm",
        help="mm (default), l2, l1, quantile:TAU, linf, huber, soft_l1, cauchy, arctan, tukey; "
        "huber:0.5 sets f_scale",
    )
    add(
        "--constraint",
        help="increasing, decreasing, convex, concave, bounded:LOW,HIGH, through:X,Y; may be repeated",
        **several,
    )
    add("--penalty", help="ridge:S, lasso:S, roughness:S, where S may be auto; may be repeated", **several)
    add("--solver", help="see robustcvx solvers")
    add("--covariance", metavar="KIND", help="iid, sandwich, hac or bootstrap")
    add("--seed", type=int, default=0, help="for random starts and the bootstrap (default: 0)")
    add("--time-limit", metavar="SECONDS", type=float, help="for each fit")

    add = fit.add_argument_group("output").add_argument
    add("--json", action="store_true", help="print JSON in place of the summary")
    add("--out", metavar="FILE", help="the rows with fitted, residual and outlier (.csv, .tsv, .parquet)")
    add("--plot", metavar="FILE", help="a picture (.png, .svg, .pdf)")
    add("--save", metavar="FILE", help="the fit, for robustcvx predict")


def _add_predict(predict: argparse.ArgumentParser) -> None:
    predict.add_argument("fit", help="a file that fit --save wrote")
    _add_file(predict)
    add = predict.add_argument
    add("--x", metavar="COLUMN", nargs="+", action="extend", help="default: the columns named as in the fit")
    add("--band", choices=("confidence", "prediction"), help="add its lower and upper limits")
    add("--level", type=float, default=0.95, help="of the band (default: 0.95)")
    add("--json", action="store_true", help="print JSON in place of CSV")
    add("--out", metavar="FILE", help="write the rows here (.csv, .tsv, .parquet) in place of printing them")


def _add_file(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "file",
        nargs="?",
        default="-",
        help="CSV, TSV, aligned text, Excel or Parquet (default: standard input)",
    )
    add = command.add_argument_group("reading the file, where it is not clear by itself").add_argument
    add("--sheet", help="an Excel sheet's name or number (default: the first with data)")
    add("--header", metavar="LINE", type=_line, help="the line of the column names; 0 if there is none")
    add("--delimiter", type=_delimiter, help="a character, tab, or space for aligned text")
    add("--decimal", metavar="{point,comma}", type=_decimal, help="the decimal mark")
    add("--dates", choices=("dmy", "mdy", "ymd", "none"), help="the order of day, month and year")
    add("--missing", metavar="TEXT", action="append", default=[], help="a cell that means no value, as -999")
    add("--encoding", type=_encoding, help="if it is neither Unicode nor Windows-1252")


def _line(text: str) -> int:
    if not re.fullmatch("[0-9]{1,9}", text):
        raise argparse.ArgumentTypeError("give a line number, or 0 for no header")
    return int(text)


def _delimiter(text: str) -> str:
    mark = {"tab": "\t", r"\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}.get(text, text)
    if len(mark) != 1 or not mark.isascii() or mark.isalnum() or mark in '"\r\n':
        raise argparse.ArgumentTypeError("give one punctuation mark, tab or space")
    return mark


def _decimal(text: str) -> str:
    mark = {"point": ".", "comma": ","}.get(text, text)
    if mark not in (".", ","):
        raise argparse.ArgumentTypeError("give point or comma")
    return mark


def _encoding(text: str) -> str:
    try:
        "a".encode(text)
    except LookupError:
        raise argparse.ArgumentTypeError(f"{text!r} is no known encoding") from None
    return text
