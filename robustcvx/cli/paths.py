"""Output paths, checked before any work is done."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from robustcvx.errors import SpecError

_SUFFIXES = {
    "--out": (".csv", ".tsv", ".txt", ".parquet"),
    "--plot": (".png", ".svg", ".pdf", ".jpg", ".jpeg", ".eps"),
}


def check_outputs(outputs: Mapping[str, str | None], inputs: Sequence[str]) -> None:
    """Refuse a path that cannot be written, or that is an input or another output under any name."""
    taken = {_identity(sys.stdout): "standard output"}
    taken |= {_identity(sys.stdin if file == "-" else file): "the input" for file in inputs}
    for option, name in outputs.items():
        if name is None:
            continue
        if (identity := _identity(name)) in taken:
            raise SpecError(f"{option} {name} is the same file as {taken[identity]}. Choose another name.")
        if problem := _problem(name, _SUFFIXES.get(option)):
            raise SpecError(f"{option} {name}: {problem}.")
        taken[identity] = option


def _identity(file: Any) -> object:
    """Equal for all names of one file, through symbolic and hard links."""
    with contextlib.suppress(OSError, ValueError, AttributeError):
        status = os.stat(file if isinstance(file, str) else file.fileno())
        return status.st_dev, status.st_ino
    return os.path.normcase(os.path.realpath(file)) if isinstance(file, str) else file


def _problem(name: str, suffixes: Sequence[str] | None) -> str | None:
    path = Path(os.path.realpath(name))
    if name in ("", "-") or name.endswith(("/", os.sep)) or (path.exists() and not path.is_file()):
        return "give the name of a file"
    if suffixes and Path(name).suffix.lower() not in suffixes:
        return f"the name must end in {', '.join(suffixes[:-1])} or {suffixes[-1]}"
    if not path.parent.is_dir():
        return f"there is no folder {Path(name).parent}"
    if not os.access(path.parent, os.W_OK) or (path.exists() and not os.access(path, os.W_OK)):
        return "no permission to write there"
    return None
