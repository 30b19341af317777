"""The labels of a model's states, actions or observations."""

import dataclasses
from collections import namedtuple
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cache, cached_property
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mdp._utils.checks import did_you_mean
from mdp.errors import ModelError


class Labels(Sequence[Any]):
    """An immutable sequence of distinct labels, in which `index` takes constant time.

    Attributes:
        items: The compact storage: a range, a tuple, or an (n, d) integer array whose rows are
            read as tuples, such as a grid's cells. An array's rows are assumed to be distinct.
        kind: What error messages call one label: "state", "action" or "observation".
        fields: If given, an array's rows are read as namedtuples with these fields.
        aliases: Other labels for the same positions, which arguments may use too: those of the
            frames that a model was built from, if it did not take them as its own.
        lattice: If the labels number the points of a discretisation, its bounds and shape. They
            travel with the labels to each policy that is made for the model.
    """

    aliases: "Labels | None" = None
    lattice: Hashable = None

    def __init__(
        self, items: Iterable[Hashable], kind: str = "state", fields: tuple[str, ...] = ()
    ) -> None:
        self.kind, self.fields = kind, fields
        self.items: Any
        if isinstance(items, Labels):
            self.items, self.fields, self.aliases = items.items, items.fields, items.aliases
            self.lattice = items.lattice
        elif isinstance(items, range):
            self.items = items
        elif isinstance(items, np.ndarray) and items.ndim == 2 and items.dtype.kind in "iu":
            self.items = np.array(items)
            self.items.flags.writeable = False
        else:
            self.items = tuple(items)
            if _holds_numpy(self.items):
                self.items = tuple(map(to_python, self.items))
            if len(self._positions) < len(self):
                repeated = next(x for i, x in enumerate(self) if self._positions[x] != i)
                raise ModelError(f"two {kind}s are labelled {repeated!r}: labels must be distinct")

    @cached_property
    def _positions(self) -> dict[Hashable, int]:
        try:
            return dict(zip(self, range(len(self)), strict=True))
        except TypeError as error:
            raise ModelError(
                f"{self.kind} labels must be hashable, such as numbers, strings or tuples ({error})"
            ) from None

    @cached_property
    def types(self) -> tuple[type, ...]:
        """The distinct types of the labels, in order of first appearance."""
        return tuple(dict.fromkeys(map(type, self if type(self.items) is tuple else self[:1])))

    def find(self, label: Any) -> int | None:
        """Return the position of `label`, or None if it is not here."""
        label = to_python(label)
        if isinstance(self.items, range):
            whole = isinstance(label, int) or (isinstance(label, float) and label.is_integer())
            return self.items.index(int(label)) if whole and int(label) in self.items else None
        try:
            return self._positions.get(label)
        except TypeError:
            return None

    def index(self, label: Any) -> int:  # type: ignore[override]
        """Return the position of `label`. An unknown label raises ModelError."""
        position = self.find(label)
        if position is None:
            raise ModelError(self.unknown_message(label))
        return position

    def unknown_message(self, label: Any) -> str:
        hint = did_you_mean(label, self) if isinstance(label, str) else ""
        return f"there is no {self.kind} {to_python(label)!r}: the {self.kind}s are {self}.{hint}"

    def __getitem__(self, position: Any) -> Any:
        if isinstance(position, slice):
            return [self[i] for i in range(len(self))[position]]
        label = self.items[position]
        if not isinstance(self.items, np.ndarray):
            return label
        parts = label.tolist()
        return record_type("State", self.fields)(*parts) if self.fields else tuple(parts)

    def __iter__(self) -> Iterator[Any]:
        if isinstance(self.items, np.ndarray):
            rows = zip(*self.items.T.tolist(), strict=True)
            return map(record_type("State", self.fields)._make, rows) if self.fields else rows
        return iter(self.items)

    def __len__(self) -> int:
        return len(self.items)

    def __contains__(self, label: object) -> bool:
        return self.find(label) is not None

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Sequence) or isinstance(other, str):
            return NotImplemented
        if isinstance(other, Labels) and type(other.items) is type(self.items):
            if isinstance(self.items, np.ndarray):
                return other.items is self.items or np.array_equal(self.items, other.items)
            return other.items is self.items or bool(self.items == other.items)
        return len(self) == len(other) and all(a == b for a, b in zip(self, other, strict=True))

    def __hash__(self) -> int:
        return hash(tuple(self))

    def __reduce__(self) -> tuple[Any, ...]:
        state = {"aliases": self.aliases, "lattice": self.lattice}
        return Labels, (self.items, self.kind, self.fields), state

    def __repr__(self) -> str:
        if len(self) <= 12:
            return repr(list(self))
        return f"[{', '.join(map(repr, self[:4]))}, ..., {self[-1]!r}]"


def to_python(label: Any) -> Any:
    """Convert the NumPy scalars in a label to Python's own, which print and save cleanly."""
    if isinstance(label, np.generic):
        return label.item()
    return tuple(map(to_python, label)) if type(label) is tuple else label


def _holds_numpy(labels: Sequence[Any]) -> bool:
    """Whether `to_python` would change any of these labels. This is far faster than calling it."""
    kinds = set(map(type, labels))
    if any(issubclass(kind, np.generic) for kind in kinds):
        return True
    if tuple not in kinds:
        return False
    tuples = labels if len(kinds) == 1 else [label for label in labels if type(label) is tuple]
    return _holds_numpy(list(chain.from_iterable(tuples)))


def sorted_labels(seen: Sequence[Any], kind: str) -> tuple[Labels, NDArray[np.int64]]:
    """Sort distinct labels if they are comparable. Return them and the new position of each."""
    try:
        order = sorted(range(len(seen)), key=seen.__getitem__)
    except TypeError:
        order = list(range(len(seen)))
    rank = np.empty(len(seen), np.int64)
    rank[order] = np.arange(len(seen))
    return Labels(map(seen.__getitem__, order), kind), rank


def fields_of(kind: type) -> tuple[str, ...]:
    """Return the field names of a namedtuple or dataclass type, and () for any other type."""
    if dataclasses.is_dataclass(kind):
        return tuple(field.name for field in dataclasses.fields(kind))
    return tuple(getattr(kind, "_fields", ())) if issubclass(kind, tuple) else ()


@cache
def record_type(name: str, fields: tuple[str, ...]) -> Any:
    """Return a namedtuple class whose instances pickle, though no module defines the class."""
    made = namedtuple(name, fields, rename=True)  # type: ignore[misc]
    kind: Any = made
    kind.__reduce__ = lambda record: (_unpickle_record, (name, fields, tuple(record)))
    return kind


def _unpickle_record(name: str, fields: tuple[str, ...], values: Sequence[Any]) -> Any:
    return record_type(name, fields)._make(values)
