"""The base of everything that a user states: models, losses, constraints and penalties."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Mapping
from typing import Any


class Stated:
    """A frozen dataclass that prints as the shortest call that makes it."""

    def _set(self, **fields: Any) -> None:
        """Store checked values, from ``__post_init__``."""
        for name, value in fields.items():
            object.__setattr__(self, name, value)

    @property
    def is_builtin(self) -> bool:
        return type(self).__module__.startswith("robustcvx.")

    @property
    def identity(self) -> Hashable:
        """Equal for two that surely act alike. A user's class may keep state that its ``==`` ignores."""
        is_plain = self.is_builtin and not any(map(callable, vars(self).values()))
        return self if is_plain else id(self)

    def __repr__(self) -> str:
        shown = []
        fields: tuple[Any, ...] = dataclasses.fields(self) if dataclasses.is_dataclass(self) else ()
        for field in sorted(fields, key=lambda field: bool(field.kw_only)):
            value = getattr(self, field.name)
            if field.default is dataclasses.MISSING:
                shown.append(show(value))
            elif field.repr and show(value) != show(field.default):
                shown.append(f"{field.name}={show(value)}")
        return f"{type(self).__name__}({', '.join(shown)})"


class FrozenDict(dict[str, Any]):
    """A dict that cannot be changed and, unlike `types.MappingProxyType`, can be hashed and pickled."""

    def _refuse(self, *arguments: Any, **named: Any) -> Any:
        raise TypeError("This mapping cannot be changed. Make another spec or model, with replace().")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return FrozenDict, (dict(self),)


def show(value: Any) -> str:
    if type(value) is float:
        return f"{value:.12g}"
    if isinstance(value, tuple):
        shown = [show(item) for item in (value if len(value) <= 6 else value[:3])]
        return f"({', '.join(shown if len(value) <= 6 else [*shown, '...', show(value[-1])])})"
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key!r}: {show(item)}" for key, item in value.items()) + "}"
    if callable(value) and hasattr(value, "__name__"):
        return str(value.__name__)
    return repr(value)
