"""What cannot be saved as data. The file lists it by name, and the caller of `load` hands it back."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from robustcvx.errors import SpecError, brief, unknown

#: A fit predicts, with bands and summary, without the functions in these fields of its spec.
OPTIONAL = ("constraints", "penalties")


class Wanted(NamedTuple):
    name: str
    field: str  #: the field of the spec that holds it


class Absent:
    """Stands for a constraint or a penalty that was not handed back, and prints as it did."""

    def __init__(self, name: str, shown: str, fields: dict[str, Any] | None) -> None:
        self.name, self.__name__, self.fields = name, shown, fields

    def __repr__(self) -> str:
        return self.__name__

    def __call__(self, *curves: Any) -> Any:
        raise SpecError(
            f"This needs {brief(self.name)}, which a saved fit cannot hold. "
            f"Hand it back: load(path, functions={{{self.name!r}: ...}})."
        )


def name_of(item: Any) -> str:
    return item.name if isinstance(item, Absent) else str(getattr(item, "__name__", type(item).__name__))


def match(wanted: Sequence[Wanted], functions: Any) -> dict[str, Any]:
    """What was handed back, by its name in the file."""
    names = [each.name for each in wanted]
    needed = [each for each in wanted if each.field not in OPTIONAL]
    if not wanted or functions is None:
        found = {}
    elif isinstance(functions, Mapping):
        found = {name: functions[name] for name in names if name in functions}
        if functions and not found and not needed:
            raise unknown("name in functions:", next(iter(functions)), names)
    else:
        items = list(functions) if isinstance(functions, list | tuple) else [functions]
        found = {name_of(item): item for item in items}
        if len(found) < len(items) or not found.keys() <= set(names) or "<lambda>" in found:
            order = names if len(items) == len(names) else [each.name for each in needed]
            if len(items) != len(order):
                raise SpecError(f"functions has {len(items)} entries. {_advice(wanted)}")
            found = dict(zip(order, items, strict=True))
    if any(each.name not in found for each in needed):
        raise SpecError(f"it uses Python code, which a saved fit never holds. {_advice(needed)}")
    return found


def _advice(wanted: Sequence[Wanted]) -> str:
    places = ", ".join(f"{each.name!r} (in its {each.field})" for each in wanted)
    entries = ", ".join(f"{name!r}: {name if name.isidentifier() else '...'}" for name, _ in wanted)
    return f"Hand back {places}: load(path, functions={{{entries}}})."
