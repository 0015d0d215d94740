import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from robustcvx.cli import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out, parse_constant=lambda word: pytest.fail(f"{word} is not JSON"))

    def fails_with(self, *parts):
        return self.status not in (0, 70) and self.out == "" and all(part in self.err for part in parts)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cli(capsys):
    def run(line, *more):
        status = main([*line.split(), *more])
        return Outcome(status, *capsys.readouterr())

    return run


@pytest.fixture
def line_file():
    """data.csv: y = 1 + 2x with a little noise, and an outlier on line 9."""
    x = np.arange(30.0)
    y = 1 + 2 * x + np.random.default_rng(0).uniform(-0.1, 0.1, 30)
    y[7] -= 50
    Path("data.csv").write_text("x,y\n" + "".join(f"{a},{b}\n" for a, b in zip(x, y, strict=True)))
    return x, y
