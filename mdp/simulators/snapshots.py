"""Saving where an env stands, wrappers included, and putting it back there quickly."""

import enum
import io
import pickle
import types
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from gymnasium import Space
from gymnasium.envs.registration import EnvSpec

from mdp.envs.model_env import Env, layers
from mdp.models.model import MDP
from mdp.simulators.generators import GENERATORS, Watch
from mdp.simulators.uniform import Uniform

Slot: TypeAlias = tuple[int, str]
"""A layer's number, and the name of one of its attributes."""

_NUMBERS = (np.bool_, np.uint8, np.int8, np.int32, np.int64, np.float32, np.float64)
_ATOMS: frozenset[type] = frozenset({int, float, bool, str, bytes, type(None), *_NUMBERS})
_CONTAINERS: frozenset[type] = frozenset({list, tuple, dict, set})
_CODE = (type, types.FunctionType, types.ModuleType, enum.Enum)
_SHARED = (*_CODE, Space, EnvSpec, MDP, Uniform, *GENERATORS)
_OWN_GENERATOR = -1
_LARGE, _CLOSE_LOOKS = 1024, 3000


def is_number(value: Any) -> bool:
    return type(value) in (int, float) or isinstance(value, np.integer | np.floating)


class Snapshot(NamedTuple):
    """The attributes that differ from the base: plain values, and the others in one pickle."""

    atoms: tuple[tuple[Slot, Any], ...]
    slots: tuple[Slot, ...]
    pickled: bytes


class Snapshots:
    """Copies only what moves. Code, spaces, generators and large constant tables are shared.

    Attributes:
        short_cuts: Attributes that copies have, and the env's own episodes do not.
        named: Attributes of which the state is known to say everything.
    """

    def __init__(self, env: Env, watch: Watch) -> None:
        self._layers, self._watch = layers(env), watch
        self._attributes = [vars(layer) for layer in self._layers]
        self._shared: dict[int, Any] = {id(layer): layer for layer in self._layers}
        self._base: list[dict[str, Any]] = [{} for _ in self._layers]
        self._tables: dict[Slot, tuple[Any, bytes]] = {}
        self._copied: dict[type, bool] = dict.fromkeys(_ATOMS | _CONTAINERS, True)
        self._slots: dict[Any, Any] = {}
        self._gaps: dict[Slot, int] = {}
        self._looks = 0
        self.short_cuts: dict[str, Any] = {}
        self.named: list[Slot] = []

    def find_tables(self) -> None:
        """Take every large attribute for a constant, until `changed_tables` finds otherwise."""
        for slot, value in self._items():
            if (pickled := self._pickled(value)) and len(pickled) > _LARGE:
                self._tables[slot] = value, pickled

    def changed_tables(self, *, replaced: bool = False) -> bool:
        """Whether a table has been written to, or `replaced`. It is copied from then on."""
        shared, self._shared = self._shared, {id(layer): layer for layer in self._layers}
        changed = [
            slot
            for slot, (value, pickled) in self._tables.items()
            if self._pickled(value) != pickled or (replaced and self.read(slot) is not value)
        ]
        self._shared = shared
        for slot in changed:
            del self._tables[slot]
        return bool(changed)

    def set_base(self) -> None:
        """From now on, save only how the env differs from what it is now."""
        self._shared = {id(layer): layer for layer in self._layers}
        parts: dict[int, Any] = {}
        for value, _ in self._tables.values():
            self._dump(value, parts.update)
        self._shared |= parts
        self._base = [{} for _ in self._layers]
        for (layer, name), value in self._items():
            if type(value) in _ATOMS or self._key(value) is not None or not self._pickled(value):
                self._base[layer][name] = value
        self._base[-1].update(self.short_cuts)

    def take(self) -> Snapshot:
        atoms, others = self._moved()
        slots = self._slots.setdefault(tuple(others), tuple(others))
        try:
            pickled = self._dump(list(others.values())) if others else b""
        except Exception:  # What cannot be copied is shared. If that matters, a check shows it.
            self._shared |= {id(x): x for x in others.values() if not self._pickled(x)}
            pickled = self._dump(list(others.values()))
        return Snapshot(tuple(atoms.items()), slots, pickled)

    def put(self, snapshot: Snapshot, generator: Any) -> None:
        """Put the env back, with `generator` wherever it held its `np_random`."""
        attributes = self._attributes
        for own, base in zip(attributes, self._base, strict=True):
            own.clear()
            own.update(base)
        for (layer, name), value in snapshot.atoms:
            attributes[layer][name] = value
        if snapshot.slots:
            self._shared[_OWN_GENERATOR] = generator
            reader = _Reader(io.BytesIO(snapshot.pickled))
            reader.shared = self._shared
            for (layer, name), value in zip(snapshot.slots, reader.load(), strict=True):
                attributes[layer][name] = value

    def marks(self, *, whole: bool = False) -> dict[Slot, Any]:
        """A value for each attribute that moves. Unless `whole`, a large one is often left out."""
        marks, others = self._moved()
        self._looks += 1
        for slot, value in others.items():
            if slot in self.named:
                continue
            if whole or self._looks < _CLOSE_LOOKS or self._looks % self._gaps.get(slot, 1) == 0:
                is_array = type(value) is np.ndarray
                pickled = value.tobytes() if is_array else self._pickled(value)
                self._gaps[slot] = 1 + len(pickled) // (20_000 if is_array else 200)
                marks[slot] = (hash(pickled),)
            else:
                marks[slot] = ...
        return marks

    def read(self, slot: Slot) -> Any:
        return self._attributes[slot[0]].get(slot[1])

    def write(self, slot: Slot, value: Any) -> None:
        self._attributes[slot[0]][slot[1]] = value

    def name(self, slot: Slot) -> str:
        return f"{type(self._layers[slot[0]]).__name__}.{slot[1]}"

    def _items(self) -> list[tuple[Slot, Any]]:
        return [
            ((layer, name), value)
            for layer, own in enumerate(self._attributes)
            for name, value in own.items()
            if value is not self._layers[-1]._np_random or value is None
        ]

    def _moved(self) -> tuple[dict[Slot, Any], dict[Slot, Any]]:
        atoms, others = {}, {}
        for layer, (own, base) in enumerate(zip(self._attributes, self._base, strict=True)):
            for name, value in own.items():
                if value is not base.get(name, base) and name != "_np_random":
                    slot = self._slots.setdefault((layer, name), (layer, name))
                    if type(value) in _ATOMS or (
                        type(value) is tuple and _ATOMS.issuperset(map(type, value))
                    ):
                        atoms[slot] = value
                    else:
                        others[slot] = value
        return atoms, others

    def _key(self, value: Any) -> int | None:
        """What stands for `value` in a pickle, if it is not to be copied."""
        if (key := id(value)) in self._shared:
            return key if value is not self._layers[-1]._np_random else _OWN_GENERATOR
        if (copied := self._copied.get(type(value))) is None:
            copied = self._copied[type(value)] = not isinstance(value, _SHARED)
        if copied:
            return None
        if value is self._layers[-1]._np_random:
            return _OWN_GENERATOR
        if isinstance(value, GENERATORS):
            self._watch.add("a generator of its own", value)
        self._shared[key] = value
        return key

    def _pickled(self, value: Any) -> bytes:
        """Empty for what cannot be copied, such as an open file."""
        try:
            return self._dump(value)
        except Exception:
            return b""

    def _dump(self, value: Any, note_parts: Callable[[Any], Any] | None = None) -> bytes:
        file = io.BytesIO()
        writer = _Writer(file, protocol=4)
        writer.key = self._key
        writer.dump(value)
        if note_parts:
            parts = (part for _, part in writer.memo.copy().values())
            note_parts({id(part): part for part in parts if type(part) not in _ATOMS})
        return file.getvalue()


class _Writer(pickle.Pickler):
    key: Callable[[Any], int | None]

    def persistent_id(self, value: Any) -> int | None:
        return None if type(value) in _ATOMS else self.key(value)


class _Reader(pickle.Unpickler):
    shared: dict[int, Any]

    def persistent_load(self, key: int) -> Any:
        return self.shared[key]
