"""The library's messages, with options in place of Python's arguments."""

from __future__ import annotations

import re

_REWORDINGS = {
    r"Nonlinear\(\"A\*exp.*\)\.": '--model "A*exp(-k*x)" --start A=1,k=1.',
    r"start or fixed names": "--start or --fixed names",
    r"\b(start|fixed|bounds)\['(\w+)'\]": r"--\1 \2",
    r"\b(in|Give) (start|bounds)\b": r"\1 --\2",
    r"\bfixed=": "--fixed",
    r"\btime_limit\b": "--time-limit",
    r"\bLinear\(\)(?=\.)": "--model linear",
    r"\bThrough\(\) pins": "--constraint through:X,Y pins",
    r"at=np\.linspace\(.*\)": "--constraint increasing:at=0..1..2..3",
    r'\b(name|term)="(\w+)"': r"\1=\2",
    r"[\x00-\x1f\x7f-\x9f]+": " ",  # text from the file must not steer the terminal
}


def for_command_line(message: str) -> str:
    for pattern, wording in _REWORDINGS.items():
        message = re.sub(pattern, wording, message)
    return message
