"""States with named fields: namedtuples, and frozen dataclasses."""

import dataclasses
from collections import namedtuple
from collections.abc import Sequence
from functools import cache
from typing import Any


def fields_of(kind: type) -> tuple[str, ...]:
    """The names of the parts of this type's labels, if they have any."""
    if dataclasses.is_dataclass(kind):
        return tuple(field.name for field in dataclasses.fields(kind))
    return tuple(getattr(kind, "_fields", ())) if issubclass(kind, tuple) else ()


@cache
def record_type(name: str, fields: tuple[str, ...]) -> Any:
    """A namedtuple class in place of one that a file only describes. Its instances pickle."""
    made = namedtuple(name, fields, rename=True)  # type: ignore[misc]
    kind: Any = made
    kind.__reduce__ = lambda record: (_record, (name, fields, tuple(record)))
    return kind


def _record(name: str, fields: tuple[str, ...], values: Sequence[Any]) -> Any:
    return record_type(name, fields)._make(values)
