"""Fits as versioned JSON files that hold no code."""

from __future__ import annotations

import json
import os
import zlib
from typing import Any

from robustcvx.errors import SpecError, brief
from robustcvx.files import as_path, write_whole
from robustcvx.result import Fit
from robustcvx.running import running
from robustcvx.storage.contents import read_fit, write_fit

KIND = "robustcvx fit"
FORMAT = 1


def checksum(contents: Any) -> int:
    """Of the values, so that neither layout nor the order of keys matters."""
    return zlib.crc32(json.dumps(contents, sort_keys=True, allow_nan=False).encode())


def save(fit: Fit, path: str | os.PathLike[str]) -> None:
    """Write a fit, whole or not at all. `Fit.save` calls this."""
    with write_whole(path) as temporary, running():
        contents = write_fit(fit)
        document = {"kind": KIND, "format": FORMAT, "crc32": checksum(contents), "fit": contents}
        temporary.write_text(json.dumps(document, indent=1, allow_nan=False) + "\n", encoding="ascii")


def load(path: str | os.PathLike[str], functions: Any = None) -> Fit:
    """Read a fit that `Fit.save` wrote. It has the same curve, bands and summary; nothing is refitted.

    Parameters
    ----------
    path : str or path
    functions : mapping, list or one function, optional
        What the file could not hold: Python functions, your own classes and solver instances. A mapping
        goes by their names. Constraints and penalties may be left out, unless you mean to fit again.

    Raises
    ------
    SpecError
        If the file is damaged, foreign or of a newer format, or if ``functions`` lacks something.

    Examples
    --------
    >>> import tempfile, robustcvx as rc
    >>> def line(x, a, b):
    ...     return a + b * x
    >>> fit = rc.solve(rc.ProblemSpec([0, 1, 2], [1, 3, 5], model=rc.Nonlinear(line, [0, 1]), loss="l2"))
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     fit.save(f"{folder}/fit.json")
    ...     round(rc.load(f"{folder}/fit.json", functions=line).predict(10), 6)
    21.0
    """
    file = as_path(path)
    try:
        with file.open("rb") as stream:
            start = stream.read(4096)
            is_object = start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{")
            contents = _contents(json.loads(start + stream.read()) if is_object else {})
        with running():
            return read_fit(contents, functions)
    except SpecError as error:
        raise SpecError(f"Cannot load {path}: {error}") from error
    except OSError as error:
        raise SpecError(f"Cannot load {path}: {error.strerror or error}.") from error
    except Exception as error:  # anything at all may stand where a value should
        fault = f"{type(error).__name__}: {str(error)[:100]}"
        raise SpecError(f"Cannot load {path}: it is damaged or cut short ({fault}).") from error


def _contents(document: dict[str, Any]) -> Any:
    if document.get("kind") != KIND:
        raise SpecError("it is not a saved fit. Give a file that Fit.save wrote.")
    if document["format"] != FORMAT:
        raise SpecError(
            f"it has format {brief(document['format'])}, and this release reads format {FORMAT}. "
            "A newer release of robustcvx can open it."
        )
    if checksum(document["fit"]) != document["crc32"]:
        raise SpecError("it is damaged or was edited: its checksum does not match. Save the fit again.")
    return document["fit"]
