"""Noticing randomness that does not come from `np_random`."""

import os
import random
import sys
import threading
import types
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

import numpy as np
from gymnasium import Env, Space, spaces

from mdp.envs.model_env import layers
from mdp.simulators.stand_in import StandIn

GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_DEPTH, _ITEMS = 4, 50


class Watch:
    """The other generators that an env can reach, and whether any has been drawn from.

    Attributes:
        stepping: The thread that is inside the env's `step`, if one is.
    """

    def __init__(self, env: Env[Any, Any]) -> None:
        self._env = env
        self._watched: dict[int, tuple[str, Any, Any]] = {}
        self.stepping: int | None = None
        self._fresh = False

    @contextmanager
    def on_entropy(self) -> Iterator[None]:
        """Notice a step that asks the system for randomness, as a new `default_rng()` does.

        Such a generator is kept nowhere, so there is no position to compare.
        """
        own, source = vars(random), vars(random).get("_urandom", os.urandom)

        def noted(size: int) -> Any:
            self._fresh |= self.stepping == threading.get_ident()
            return source(size)

        own["_urandom"] = noted
        try:
            yield
        finally:
            own["_urandom"] = source

    def begin(self) -> None:
        """Find the generators, and note where each stands."""
        self._watched.clear()
        self.add("Python's `random`", random)
        self.add("`np.random`", np.random)
        if "torch" in sys.modules:
            self.add("torch's generator", sys.modules["torch"])
        for layer in layers(self._env):
            for name, value in vars(layer).items():
                for path, found in _within(value, f"{type(layer).__name__}.{name}", _DEPTH):
                    self.add(f"`{path.removesuffix('._np_random')}`", found)
            for kind in type(layer).__mro__:
                for scope in kind, sys.modules.get(kind.__module__, kind):
                    for name, value in vars(scope).items():
                        if isinstance(value, GENERATORS):
                            self.add(f"`{scope.__name__}.{name}`", value)

    def add(self, name: str, generator: Any) -> None:
        own = isinstance(generator, StandIn) or generator is self._env.unwrapped._np_random
        if not own and id(generator) not in self._watched:
            self._watched[id(generator)] = name, generator, _position(generator)

    def drawn_from(self) -> str | None:
        """The name of one that has moved since it was found."""
        moved = (name for name, each, then in self._watched.values() if _position(each) != then)
        return next(moved, "a generator that it makes anew" if self._fresh else None)


def _position(generator: Any) -> Any:
    if isinstance(generator, random.SystemRandom):
        return None
    if hasattr(generator, "getstate"):
        return generator.getstate()
    if hasattr(generator, "get_rng_state"):
        return generator.get_rng_state().numpy().tobytes()
    state = generator.get_state(False) if hasattr(generator, "get_state") else None
    return _plain(state or generator.bit_generator.state)


def _plain(state: Any) -> Any:
    if isinstance(state, dict):
        return [_plain(part) for part in state.values()]
    return state.tobytes() if isinstance(state, np.ndarray) else state


def _within(value: Any, path: str, depth: int) -> Iterator[tuple[str, Any]]:
    parts: Any = ()
    if isinstance(value, GENERATORS):
        yield path, value
    elif isinstance(value, Space) and not isinstance(value, spaces.Dict | spaces.Tuple):
        yield f"{path}.sample()", value.np_random
    elif isinstance(value, types.MethodType | types.BuiltinMethodType):
        parts = [("", value.__self__)]
    elif isinstance(value, types.FunctionType):
        names = value.__globals__.keys() & value.__code__.co_names
        parts = [("", value.__globals__[name]) for name in names]
        parts += [("", cell.cell_contents) for cell in value.__closure__ or ()]
    elif isinstance(value, dict | list | tuple):
        if len(value) <= _ITEMS:
            items = value.items() if isinstance(value, dict) else enumerate(value)
            parts = ((f"[{key!r}]", item) for key, item in items)
    elif not isinstance(value, Env | type | types.ModuleType):
        parts = ((f".{name}", item) for name, item in getattr(value, "__dict__", {}).items())
    for step, part in islice(parts, _ITEMS if depth else 0):
        yield from _within(part, path + step, depth - 1)
