"""Saving the attributes of an env and its wrappers, and restoring them in place.

`copy.deepcopy` at every step would be far too slow. A snapshot holds only the attributes that
differ from a base. Code, spaces, generators and large constants are shared between snapshots.
"""

import enum
import io
import pickle
import types
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from gymnasium import Space
from gymnasium.envs.registration import EnvSpec

from mdp.envs.generators import AnyGenerator
from mdp.envs.model_env import Env, layers
from mdp.models.model import MDP
from mdp.simulators.random_sources import RandomSources
from mdp.simulators.scripted_generator import LegacyAdapter

Attribute: TypeAlias = tuple[int, str]
"""The index of a layer (a wrapper, or the env itself), and the name of one of its attributes."""

_NUMPY_SCALARS = (np.bool_, np.uint8, np.int8, np.int32, np.int64, np.float32, np.float64)
_SCALARS: frozenset[type] = frozenset({int, float, bool, str, bytes, type(None), *_NUMPY_SCALARS})
_CONTAINERS: frozenset[type] = frozenset({list, tuple, dict, set})
_CODE_TYPES = (type, types.FunctionType, types.ModuleType, enum.Enum)
_SHARED_TYPES = (*_CODE_TYPES, Space, EnvSpec, MDP, LegacyAdapter, AnyGenerator)

# The persistent id of the env's `np_random`. Any other shared object has its `id`.
_NP_RANDOM = -1
# An attribute whose pickle is larger is assumed constant, until it is seen to change.
_MIN_CONSTANT_BYTES = 1024
# After this many calls, `summaries` reads a large attribute only at intervals, which keep its mean
# cost near that of the given number of bytes. Reading an array is much faster than pickling.
_COMPLETE_SUMMARIES, _ARRAY_BYTES_PER_CALL, _PICKLE_BYTES_PER_CALL = 3000, 20_000, 200


def is_number(value: Any) -> bool:
    """Whether `value` is an integer or a float, of Python or NumPy, and not a bool."""
    return type(value) in (int, float) or isinstance(value, np.integer | np.floating)


class EnvSnapshot(NamedTuple):
    """The attributes that differ from the base: scalars as they are, the others in one pickle."""

    scalars: tuple[tuple[Attribute, Any], ...]
    pickled_attributes: tuple[Attribute, ...]
    pickled: bytes


class Snapshotter:
    """Takes and restores snapshots of one env.

    Attributes:
        overrides: Attributes that a restored env has, and the original does not.
        in_state: Attributes that the state is known to determine, so that none can be hidden.
    """

    def __init__(self, env: Env, sources: RandomSources) -> None:
        self._layers, self._sources = layers(env), sources
        self._namespaces = [vars(layer) for layer in self._layers]
        self._shared = self._layers_by_id()
        self._base: list[dict[str, Any]] = [{} for _ in self._layers]
        self._constants: dict[Attribute, tuple[Any, bytes]] = {}
        self._is_copied: dict[type, bool] = dict.fromkeys(_SCALARS | _CONTAINERS, True)
        self._interned: dict[Any, Any] = {}  # Snapshots share equal tuples, to save memory.
        self._summary_intervals: dict[Attribute, int] = {}
        self._n_summaries = 0
        self.overrides: dict[str, Any] = {}
        self.in_state: list[Attribute] = []

    def find_constants(self) -> None:
        """Assume that every large attribute is constant, and share it between snapshots."""
        for attribute, value in self._attributes():
            if len(pickled := self._try_pickle(value)) > _MIN_CONSTANT_BYTES:
                self._constants[attribute] = value, pickled

    def drop_changed_constants(self, *, or_replaced: bool = False) -> bool:
        """Stop sharing the constants that have been written to, and return whether any had."""
        shared, self._shared = self._shared, self._layers_by_id()
        changed = [
            attribute
            for attribute, (value, pickled) in self._constants.items()
            if self._try_pickle(value) != pickled
            or (or_replaced and self.read(attribute) is not value)
        ]
        self._shared = shared
        for attribute in changed:
            del self._constants[attribute]
        return bool(changed)

    def set_base(self) -> None:
        """Take the env's present attributes as the base, from which snapshots record changes."""
        self._shared = self._layers_by_id()
        parts_of_constants: dict[int, Any] = {}
        for value, _ in self._constants.values():
            self._pickle(value, parts_of_constants.update)
        self._shared |= parts_of_constants
        self._base = [{} for _ in self._layers]
        for (layer, name), value in self._attributes():
            is_shared = type(value) in _SCALARS or self._persistent_id(value) is not None
            if is_shared or not self._try_pickle(value):
                self._base[layer][name] = value
        self._base[-1].update(self.overrides)

    def take(self) -> EnvSnapshot:
        scalars, objects = self._changes()
        attributes = self._interned.setdefault(tuple(objects), tuple(objects))
        try:
            pickled = self._pickle(list(objects.values())) if objects else b""
        except Exception:  # What cannot be copied is shared. If that matters, a check shows it.
            self._shared |= {id(x): x for x in objects.values() if not self._try_pickle(x)}
            pickled = self._pickle(list(objects.values()))
        return EnvSnapshot(tuple(scalars.items()), attributes, pickled)

    def restore(self, snapshot: EnvSnapshot, generator: Any) -> None:
        """Restore the env, with `generator` wherever it held a reference to its `np_random`."""
        namespaces = self._namespaces
        for namespace, base in zip(namespaces, self._base, strict=True):
            namespace.clear()
            namespace.update(base)
        for (layer, name), value in snapshot.scalars:
            namespaces[layer][name] = value
        if snapshot.pickled_attributes:
            self._shared[_NP_RANDOM] = generator
            unpickler = _SharingUnpickler(io.BytesIO(snapshot.pickled))
            unpickler.shared = self._shared
            values = unpickler.load()
            for (layer, name), value in zip(snapshot.pickled_attributes, values, strict=True):
                namespaces[layer][name] = value

    def summaries(self, *, complete: bool = False) -> dict[Attribute, Any]:
        """The value, or a hash of it, of each attribute that differs from the base.

        Unless `complete`, a large attribute is often skipped, and has `...` for its summary.
        """
        summaries, objects = self._changes()
        self._n_summaries += 1
        complete = complete or self._n_summaries < _COMPLETE_SUMMARIES
        for attribute, value in objects.items():
            if attribute in self.in_state:
                continue
            if complete or self._n_summaries % self._summary_intervals.get(attribute, 1) == 0:
                is_array = type(value) is np.ndarray
                data = value.tobytes() if is_array else self._try_pickle(value)
                allowance = _ARRAY_BYTES_PER_CALL if is_array else _PICKLE_BYTES_PER_CALL
                self._summary_intervals[attribute] = 1 + len(data) // allowance
                summaries[attribute] = (hash(data),)
            else:
                summaries[attribute] = ...
        return summaries

    def read(self, attribute: Attribute) -> Any:
        layer, name = attribute
        return self._namespaces[layer].get(name)

    def write(self, attribute: Attribute, value: Any) -> None:
        layer, name = attribute
        self._namespaces[layer][name] = value

    def name(self, attribute: Attribute) -> str:
        """The attribute as a message names it, such as `TimeLimit._elapsed_steps`."""
        layer, name = attribute
        return f"{type(self._layers[layer]).__name__}.{name}"

    def _layers_by_id(self) -> dict[int, Any]:
        return {id(layer): layer for layer in self._layers}

    def _attributes(self) -> list[tuple[Attribute, Any]]:
        """Every attribute with its value, except references to `np_random`."""
        return [
            ((layer, name), value)
            for layer, namespace in enumerate(self._namespaces)
            for name, value in namespace.items()
            if value is not self._layers[-1]._np_random or value is None
        ]

    def _changes(self) -> tuple[dict[Attribute, Any], dict[Attribute, Any]]:
        """The attributes that differ from the base: the immutable ones, and the others."""
        scalars, objects = {}, {}
        for layer, (namespace, base) in enumerate(zip(self._namespaces, self._base, strict=True)):
            for name, value in namespace.items():
                if value is not base.get(name, base) and name != "_np_random":
                    attribute = self._interned.setdefault((layer, name), (layer, name))
                    if type(value) in _SCALARS or (
                        type(value) is tuple and _SCALARS.issuperset(map(type, value))
                    ):
                        scalars[attribute] = value
                    else:
                        objects[attribute] = value
        return scalars, objects

    def _persistent_id(self, value: Any) -> int | None:
        """The number by which a pickle refers to a shared `value`; None if it is to be copied."""
        if (key := id(value)) in self._shared:
            return key if value is not self._layers[-1]._np_random else _NP_RANDOM
        if (is_copied := self._is_copied.get(type(value))) is None:
            is_copied = self._is_copied[type(value)] = not isinstance(value, _SHARED_TYPES)
        if is_copied:
            return None
        if value is self._layers[-1]._np_random:
            return _NP_RANDOM
        if isinstance(value, AnyGenerator):
            self._sources.watch("a generator of its own", value)
        self._shared[key] = value
        return key

    def _try_pickle(self, value: Any) -> bytes:
        """The pickle of `value`, or no bytes if it has none, as an open file does not."""
        try:
            return self._pickle(value)
        except Exception:
            return b""

    def _pickle(self, value: Any, collect_parts: Callable[[Any], Any] | None = None) -> bytes:
        """The pickle of `value`. `collect_parts` is given the objects inside it, by `id`."""
        file = io.BytesIO()
        pickler = _SharingPickler(file, protocol=4)
        pickler.id_of = self._persistent_id
        pickler.dump(value)
        if collect_parts:
            parts = (part for _, part in pickler.memo.copy().values())
            collect_parts({id(part): part for part in parts if type(part) not in _SCALARS})
        return file.getvalue()


class _SharingPickler(pickle.Pickler):
    id_of: Callable[[Any], int | None]

    def persistent_id(self, value: Any) -> int | None:
        return None if type(value) in _SCALARS else self.id_of(value)


class _SharingUnpickler(pickle.Unpickler):
    shared: dict[int, Any]

    def persistent_load(self, key: int) -> Any:
        return self.shared[key]
