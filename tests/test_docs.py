"""The manual's examples run and print what they show, its links lead somewhere, and its limits hold."""

import doctest
import re
import sys
from pathlib import Path

import matplotlib
import numpy as np
import pytest

import robustcvx as rc

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def run_examples(page):
    """Run a page's Python blocks in order, and return their names. Blocks with prompts are doctests."""
    text, names = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for block in FENCE.finditer(text):
        language, code = block.groups()
        if language not in ("python", "pycon"):
            continue
        line = text.count("\n", 0, block.start(2))
        test = doctest.DocTestParser().get_doctest(code, names, page.name, str(page), line)
        if not test.examples:
            exec(compile("\n" * line + code, str(page), "exec"), names)
            continue
        report = []
        runner = doctest.DocTestRunner(
            verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
        )
        if runner.run(test, out=report.append, clear_globs=False).failed:
            pytest.fail("".join(report), pytrace=False)
        names = test.globs
    return names


@every_page
def test_examples_run_and_print_what_they_show(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("Agg")
    try:
        run_examples(page)
    finally:
        if pyplot := sys.modules.get("matplotlib.pyplot"):
            pyplot.close("all")


def test_a_wrong_result_is_caught(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("```python\na = 1\n```\n\n```pycon\n>>> a + 1\n3\n```\n")
    with pytest.raises(pytest.fail.Exception, match=r"(?s)line 6.*Got:\s+2"):
        run_examples(page)


def prose(page):
    return FENCE.sub("", page.read_text(encoding="utf-8"))


@every_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


def spec(model="linear", x=(0, 1, 2), **fields):
    return rc.ProblemSpec(x, [0, 1, 2], model=model, loss="l2", penalties="ridge:1", **fields)


def text_model(text):
    return rc.Nonlinear(text, {"a": 1})


#: For each row of the table of limits, something of a given size.
OF_SIZE = {
    "Degree of `Legendre`": rc.Legendre,
    "Interior knots": rc.BSpline,
    "Degree of a `BSpline`": lambda n: rc.BSpline(1, degree=n),
    "Harmonics": lambda n: rc.Fourier(n, 1),
    "Waves": lambda n: spec(rc.Fourier(1, 1), constraints=rc.Bounded(0, on=(0, n))).design.pieces(0, n, None),
    "Coefficients": lambda n: spec(rc.Basis(lambda x: np.ones((len(x), n)))),
    "Columns": lambda n: spec(x=np.eye(3, n)),
    "Order of a derivative": lambda n: rc.Bounded(0, derivative=n),
    "`starts`": lambda n: rc.Nonlinear("a*x", {"a": 1}, starts=n),
    "Characters of model text": lambda n: text_model("a*x".ljust(n)),
    "Nesting": lambda n: text_model("(" * n + "a*x" + ")" * n),
    "Characters of a short form": lambda n: spec("linear".ljust(n)),
}
LIMITS = re.findall(r"^\| (.*) \| ([\d,]+) \|$", prose(ROOT / "docs" / "limits.md"), re.MULTILINE)


@pytest.mark.parametrize(("what", "limit"), LIMITS)
def test_each_stated_limit_is_the_real_one(what, limit):
    (make,) = [make for start, make in OF_SIZE.items() if what.startswith(start)]
    size = int(limit.replace(",", ""))
    make(size)
    with pytest.raises(rc.SpecError):
        make(size + 1)


def test_every_limit_is_stated():
    assert len(LIMITS) == len(OF_SIZE)
