"""States and observations as values that can be compared and looked up."""

import dataclasses
import enum
import hashlib
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from mdp.errors import ModelError

_PLAIN = frozenset({int, str, bool, bytes, type(None)})
_LONGEST = 256


def label_of(value: Any) -> Any:
    """`value` with tuples for lists, arrays and dicts. A large array, an image, is a digest."""
    kind: Any = type(value)
    if kind in _PLAIN:
        return value
    if isinstance(value, np.ndarray) and value.size > _LONGEST and not value.dtype.hasobject:
        return hashlib.blake2b(value.tobytes(), digest_size=12).hexdigest()
    if isinstance(value, np.ndarray | np.generic):
        return label_of(value.tolist())
    if isinstance(value, float):
        return value if value == value else "nan"
    if isinstance(value, tuple | list | deque):
        parts = tuple(value if _PLAIN.issuperset(map(type, value)) else map(label_of, value))
        return kind._make(parts) if hasattr(value, "_fields") else parts
    if isinstance(value, Mapping):
        return _in_order((label_of(key), label_of(part)) for key, part in value.items())
    if isinstance(value, set):
        return _in_order(map(label_of, value))
    if dataclasses.is_dataclass(value) and kind.__hash__ is None:
        return label_of([getattr(value, field.name) for field in dataclasses.fields(value)])
    if kind.__hash__ in (None, object.__hash__) and not isinstance(value, enum.Enum):
        raise ModelError(
            f"a state cannot hold {kind.__name__} objects, since two cannot be compared. Pass a "
            "state= that gives numbers, text, arrays, or tuples or dicts of these"
        )
    hash(value)
    return value


def _in_order(parts: Iterator[Any]) -> tuple[Any, ...]:
    return tuple(sorted(parts, key=repr))


def fractions_in(label: Any) -> Iterator[float]:
    """The numbers in a label that are not whole."""
    if isinstance(label, float) and not label.is_integer():
        yield label
    elif isinstance(label, tuple):
        for part in label:
            yield from fractions_in(part)
