"""Numbers, arrays, models, losses, constraints and penalties as strict JSON, and back.

A JSON list is a tuple. Whatever else JSON lacks is an object whose "type" says what it is.
"""

from __future__ import annotations

import base64
import copy
import dataclasses
import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from robustcvx.arrays import Array
from robustcvx.data.columns import Day
from robustcvx.errors import SpecError, brief
from robustcvx.models import base, basis, bspline, fourier, legendre, linear, nonlinear
from robustcvx.stated import Stated, show
from robustcvx.storage.handback import Absent, Wanted, name_of
from robustcvx.terms import constraints, losses, penalties, scaled

#: The only classes that a file can name. Their names, and those of their fields, are part of the format.
CLASSES: dict[str, type] = {
    name: getattr(module, name)
    for module, names in (
        (base, "Sum"),
        (basis, "Basis"),
        (bspline, "BSpline"),
        (fourier, "Fourier"),
        (legendre, "Legendre Polynomial"),
        (linear, "Linear"),
        (nonlinear, "Nonlinear"),
        (losses, "L2 L1 Quantile Linf ConvexLoss"),
        (scaled, "Huber SoftL1 Cauchy Arctan Tukey SmoothLoss"),
        (constraints, "Increasing Decreasing Convex Concave Bounded Through"),
        (penalties, "Ridge Lasso Roughness"),
    )
    for name in names.split()
}
_DTYPE = re.compile(r"[<|][bifu][1248]|<[Mm]8\[\w{1,2}\]")


def typed(value: Any, kind: Any) -> Any:
    """A value from a file, which must be of the given type."""
    if not isinstance(value, kind):
        raise TypeError(f"{brief(value)} is of the wrong type")
    return value


def write_array(array: Array | None) -> dict[str, Any] | None:
    """Little-endian bytes in base64: exact, quick, and never larger in memory than in the file."""
    if array is None:
        return None
    array = array.astype(array.dtype.newbyteorder("<"), copy=False)
    text = base64.b64encode(array.tobytes()).decode()
    return {"type": "array", "dtype": array.dtype.str, "shape": list(array.shape), "base64": text}


def read_array(saved: Any, dtype: Any = None, shape: tuple[int | None, ...] | None = None) -> Array:
    """A read-only array. It must have the ``dtype`` and ``shape`` given, in which None is any length."""
    raw, lengths = base64.b64decode(saved["base64"], validate=True), saved["shape"]
    if not _DTYPE.fullmatch(saved["dtype"]) or (dtype is not None and np.dtype(saved["dtype"]) != dtype):
        raise ValueError("an array is of the wrong type")
    if len(lengths) > 8 or math.prod(max(typed(n, int), 1) for n in lengths) > len(raw) + 10_000:
        raise ValueError("an array is shorter than its shape")
    array = np.frombuffer(raw, saved["dtype"]).reshape(lengths)
    if shape is not None and any(n not in (None, own) for n, own in zip(shape, array.shape, strict=True)):
        raise ValueError("an array has the wrong shape")
    return array


class Writer:
    """Turns values into JSON, and lists in `wanted` what is code."""

    def __init__(self) -> None:
        self.wanted: dict[int | str, Wanted] = {}

    def write(self, value: Any, field: str = "solution") -> Any:
        if isinstance(value, np.bool_ | np.integer | np.floating):
            value = value.item()
        if value is None or isinstance(value, bool | int | str):
            return value
        if isinstance(value, Day):
            return {"type": "date", "days": float(value)}
        if isinstance(value, float):
            return value if math.isfinite(value) else {"type": "float", "text": str(value)}
        if isinstance(value, np.ndarray) and _DTYPE.fullmatch(value.dtype.newbyteorder("<").str):
            return write_array(value)
        if isinstance(value, tuple):
            return [self.write(item, field) for item in value]
        if isinstance(value, list):
            return {"type": "list", "items": self.write(tuple(value), field)}
        if isinstance(value, Mapping):
            return {"type": "dict", "items": self.write(tuple(value.items()), field)}
        return self._object(value, field)

    def _object(self, value: Any, field: str) -> dict[str, Any]:
        code, fields = value, value.fields if isinstance(value, Absent) else None
        if isinstance(value, Stated) and dataclasses.is_dataclass(value):
            code = type(value)
            fields = {each.name: getattr(value, each.name) for each in dataclasses.fields(value) if each.init}
        saved: dict[str, Any] = {"type": name_of(code)}
        if CLASSES.get(name_of(code)) is not code:
            saved = {"type": "code", "name": self._name(code, field), "shown": show(value)}
        if fields is not None:
            saved["fields"] = {name: self.write(own, field) for name, own in fields.items()}
        return saved

    def _name(self, code: Any, field: str) -> str:
        key = code.name if isinstance(code, Absent) else id(code)
        if key not in self.wanted:
            name = own = name_of(code)
            taken = {each.name for each in self.wanted.values()}
            if name in taken:
                name = next(f"{own} {n}" for n in range(2, len(taken) + 2) if f"{own} {n}" not in taken)
            self.wanted[key] = Wanted(name, field)
        return self.wanted[key].name


def read(saved: Any, handed: Mapping[str, Any]) -> Any:
    """The inverse of `Writer.write`, given the code that was handed back."""
    if isinstance(saved, list):
        return tuple(read(item, handed) for item in saved)
    if not isinstance(saved, dict):
        return saved
    match saved["type"]:
        case "date":
            return Day(saved["days"])
        case "float":
            return float(saved["text"])
        case "array":
            return read_array(saved)
        case "list":
            return list(read(saved["items"], handed))
        case "dict":
            return dict(read(saved["items"], handed))
    fields = {name: read(value, handed) for name, value in saved.get("fields", {}).items()}
    if saved["type"] == "code":
        name, is_class = typed(saved["name"], str), "fields" in saved
        if name not in handed:
            return Absent(name, typed(saved["shown"], str), fields if is_class else None)
        return _users_own(name, handed[name], fields) if is_class else handed[name]
    if saved["type"] == "SmoothLoss":
        fields["rho"] = fields.pop("function")
    return CLASSES[saved["type"]](**fields)


def _users_own(name: str, given: Any, fields: dict[str, Any]) -> Any:
    """An object of the user's class, from that class or from one of its objects."""
    kind = given if isinstance(given, type) else type(given)
    if not (issubclass(kind, Stated) and dataclasses.is_dataclass(kind)):
        raise SpecError(f"{name!r} is a class, or an object of one, but {brief(given)} was handed back.")
    if strange := fields.keys() - {each.name for each in dataclasses.fields(kind)}:
        raise SpecError(f"the class handed back for {name!r} lacks the field {brief(min(strange))}.")
    if given is not kind:
        other = copy.copy(given)
        other._set(**fields)
        return other
    try:
        return given(**fields)
    except TypeError as error:
        raise SpecError(
            f"{name!r} has an __init__ of its own: hand back an object, not the class."
        ) from error
