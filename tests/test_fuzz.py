"""Any short form or model text is read rightly, or refused with an error of ours."""

import contextlib
import random

import numpy as np
import pytest

import robustcvx as rc
from tests.support import close, fit, line

X, Y = line()
NAMES = {
    "model": ["legendre", "polynomial", "linear", "bspline", "fourier"],
    "loss": ["l2", "l1", "quantile", "linf", "huber", "soft_l1", "cauchy", "arctan", "mm"],
    "constraints": ["increasing", "decreasing", "convex", "concave", "bounded", "through", "ordered"],
    "penalties": ["ridge", "lasso", "roughness"],
}
KEYS = [
    "on",
    "at",
    "term",
    "name",
    "column",
    "domain",
    "derivative",
    "order",
    "efficiency",
    "centres",
    "self",
]
PLAIN = ["0", "1", "2", "3", "0.5", "-1", "2..8"]
ODD = [
    *("", "none", "true", "auto", "all", "x", "nan", "inf", "-inf", "1e308", "1e-320", "1e999", "9" * 400),
    *("8..2", "1..1", "..", "1..", "1..2..3", "a..b", "nan..1", "2020-01-01", "2020-13-45", "٣", "²", "\0"),
]
TOKENS = [
    *("a", "b", "x", "e", "pi", "exp", "log", "sqrt", "power", "minimum", "lambda", "import", "__class__"),
    *("0", "1", "2.5", "1e999", "9**9**9", "1e", ".", "**"),
    *"+-*/^()(),[]'\";=\\#\n\0²٣é\ud800",
]


def short_form(rng, field):
    def argument():
        key = f"{rng.choice(KEYS)}=" if rng.random() < 0.25 else ""
        return key + rng.choice(PLAIN if rng.random() < 0.6 else ODD)

    text = f"{rng.choice(NAMES[field])}:{','.join(argument() for _ in range(rng.choice([0, 1, 1, 2, 2, 3])))}"
    if rng.random() < 0.15:
        at = rng.randrange(len(text))
        text = text[:at] + rng.choice(TOKENS) + text[at + rng.randrange(2) :]
    return f"{text}+{short_form(rng, field)}" if rng.random() < 0.1 else text


def expression(rng, depth):
    if depth == 0:
        return rng.choice(["a", "x", "pi", "2.", ".5", "1.5e-1"])
    left, right = (expression(rng, rng.randrange(depth)) for _ in range(2))
    forms = ["{}+{}", "{} - {}", "{}*{}", "{}/{}", "{}**{}", "-{}", "({})", "sin({})", "minimum({}, {})"]
    return rng.choice(forms).format(left, right)


def foreign_errors(texts, use):
    """One text for each error that is not ours."""
    found = {}
    for text in texts:
        try:
            use(text)
        except rc.RobustCvxError:
            continue
        except Exception as error:
            found.setdefault(repr(error)[:80], text)
    return found


@pytest.mark.parametrize("field", NAMES)
def test_a_short_form_gives_a_finite_fit_or_an_error_of_ours(field):
    def use(text):
        assert np.isfinite(fit(X, Y, **{field: text}).coef).all()

    rng = random.Random(0)
    assert foreign_errors(dict.fromkeys(short_form(rng, field) for _ in range(600)), use) == {}


def test_any_model_text_is_read_or_refused():
    rng = random.Random(0)
    texts = ["".join(rng.choices(TOKENS, k=rng.randrange(8))) for _ in range(5000)]
    for _ in range(60):
        text = expression(rng, 4)
        at = rng.randrange(len(text))
        texts.append(f"a*{text[:at]}{rng.choice(['', *TOKENS[:15]])}{text[at:]}")
    assert foreign_errors(texts, lambda text: fit(X, Y, rc.Nonlinear(text, {"a": 1}, starts=1), "l2")) == {}


def test_model_text_means_what_it_means_in_python():
    rng, compared = random.Random(0), 0
    x = np.linspace(0.5, 1.5, 8)
    known = {"a": np.float64(1.25), "x": x, "pi": np.pi, "sin": np.sin, "minimum": np.minimum}
    for _ in range(80):
        text = f"a*x + {expression(rng, 5)}"
        with np.errstate(all="ignore"), contextlib.suppress(ArithmeticError):
            y = eval(text, known)
            if np.isrealobj(y) and np.abs(y).max() < 1e3:
                model = rc.Nonlinear(f"b + {text}", {"b": 1}, fixed={"a": 1.25}, starts=1)
                close(fit(x, y, model, "l2").params["b"], 0, atol=1e-7)
                compared += 1
    assert compared > 60


@pytest.mark.parametrize(
    "form", ["a*open({!r}, 'w')", "a + __import__('pathlib').Path({!r}).touch()", "a; open({!r}, 'w')"]
)
def test_text_runs_no_code(form, tmp_path):
    text = form.format(str(tmp_path / "ran"))
    with pytest.raises(rc.SpecError):
        fit(X, Y, rc.Nonlinear(text, {"a": 1}))
    for field, names in NAMES.items():
        with pytest.raises(rc.SpecError):
            fit(X, Y, **{field: f"{names[-1]}:{text}"})
    assert not list(tmp_path.iterdir())
