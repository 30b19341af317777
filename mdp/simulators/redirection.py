"""Sending an env's draws from other generators to the one that the search controls.

The global functions of `random` and `np.random` are replaced while a model is built, by ones that
behave as usual except inside a move. Generators that the env or its module holds are swapped for
the length of each move. `random_sources` detects any that this misses.
"""

import functools
import random
import sys
import threading
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np
from gymnasium import Space

from mdp.envs.model_env import Env, layers
from mdp.simulators.random_sources import GENERATOR_TYPES, is_called_by_env
from mdp.simulators.scripted_generator import LegacyAdapter, PythonAdapter

_Slot: TypeAlias = tuple[dict[Any, Any], Any]
"""A namespace, and a name in it."""

_METHOD_TYPES = (types.MethodType, types.BuiltinMethodType)
# How far an env's attributes are searched: levels of nesting, and items at each level.
_MAX_DEPTH, _MAX_ITEMS = 3, 50


class DrawRedirector:
    """Redirects draws, from `begin` to `end`, in the thread that called `begin`."""

    def __init__(self, env: Env) -> None:
        self._env, self._legacy, self._python = env, LegacyAdapter(), PythonAdapter()
        self._thread: int | None = None
        self._roots: dict[tuple[int, str], _Slot] = {}
        self._swapped: list[tuple[_Slot, Any, Any]] = []

    @contextmanager
    def installed(self, seed: int) -> Iterator[None]:
        """Replace and seed the global functions, and afterwards restore them and their states."""
        replacements: dict[tuple[Any, str], Callable[..., Any]] = {
            (np.random, "default_rng"): self._default_rng(np.random.default_rng)
        }
        for module, adapter in (random, self._python), (np.random, self._legacy):
            for name in module.__all__:
                is_draw = _owner(getattr(module, name)) or name in ("seed", "ranf", "sample")
                if is_draw and "state" not in name:
                    replacements[module, name] = self._redirected(module, name, adapter)
        originals = {place: getattr(*place) for place in replacements}
        python_state, numpy_state = random.getstate(), np.random.get_state(False)  # noqa: NPY002
        try:
            random.seed(seed)
            np.random.seed(seed)  # noqa: NPY002
            for place, function in replacements.items():
                setattr(*place, function)
            yield
        finally:
            self.end()
            for place, function in originals.items():
                setattr(*place, function)
            random.setstate(python_state)
            np.random.set_state(numpy_state)  # noqa: NPY002

    def find_generators(self) -> None:
        """Note the attributes of the env, and the globals of its modules, that hold generators."""
        for layer in layers(self._env):
            modules = (sys.modules.get(cls.__module__) for cls in type(layer).__mro__)
            scopes = [(vars(layer), _MAX_DEPTH), *((vars(x), 0) for x in modules if x)]
            for namespace, depth in scopes:
                for name in list(namespace):
                    unused = name == "_np_random" or name.endswith("observation_space")
                    if not unused and any(_slots(namespace, name, depth)):
                        self._roots[id(namespace), name] = namespace, name

    def begin(self, generator: Any) -> None:
        self._legacy.generator = self._python.generator = generator
        self._thread = threading.get_ident()
        for root in self._roots.values():
            for namespace, name in _slots(*root, _MAX_DEPTH):
                original = namespace[name]
                namespace[name] = substitute = self._substitute_for(original)
                self._swapped.append(((namespace, name), original, substitute))

    def end(self) -> None:
        self._thread = None
        while self._swapped:
            (namespace, name), original, substitute = self._swapped.pop()
            if namespace.get(name) is substitute:
                namespace[name] = original

    def _substitute_for(self, value: Any) -> Any:
        if isinstance(value, _METHOD_TYPES):
            return getattr(self._substitute_for(value.__self__), value.__name__)
        if isinstance(value, np.random.Generator):
            return self._legacy.generator
        return self._python if isinstance(value, random.Random) else self._legacy

    def _redirected(self, module: Any, name: str, adapter: Any) -> Callable[..., Any]:
        original = getattr(module, name)

        @functools.wraps(original)
        def function(*arguments: Any, **options: Any) -> Any:
            in_move = is_called_by_env(self._thread)
            return (getattr(adapter, name) if in_move else original)(*arguments, **options)

        return function

    def _default_rng(self, original: Callable[..., Any]) -> Callable[..., Any]:
        def default_rng(seed: Any = None) -> Any:
            is_random = seed is None and is_called_by_env(self._thread)
            return self._legacy.generator if is_random else original(seed)

        return default_rng


def _owner(value: Any) -> Any:
    """The generator that `value` is, or is a method of; or None."""
    owner = value.__self__ if isinstance(value, _METHOD_TYPES) else value
    return owner if isinstance(owner, GENERATOR_TYPES) else None


def _slots(namespace: dict[Any, Any], name: Any, depth: int) -> Iterator[_Slot]:
    """Each place at or inside `namespace[name]` that holds a generator or one of its methods."""
    value = namespace.get(name)
    if _owner(value):
        yield namespace, name
    elif depth and isinstance(value, Space):
        yield from _slots(vars(value), "_np_random", 0)
    elif (
        depth and not isinstance(value, type | types.ModuleType) and not hasattr(value, "unwrapped")
    ):
        inner = value if isinstance(value, dict) else getattr(value, "__dict__", {})
        for key in list(inner) if len(inner) <= _MAX_ITEMS else ():
            yield from _slots(inner, key, depth - 1)
