"""Detecting draws that cannot be enumerated: neither from `np_random` nor redirected to it."""

import os
import random
import sys
import threading
import traceback
import types
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

import numpy as np
from gymnasium import Env, Space, spaces

from mdp.envs.model_env import layers
from mdp.simulators.scripted_generator import PythonAdapter, ScriptedGenerator

GENERATOR_TYPES = (np.random.Generator, np.random.RandomState, random.Random)
NEW_GENERATOR = "a newly created generator"

# How far an env's attributes are searched: levels of nesting, and items at each level.
_MAX_DEPTH, _MAX_ITEMS = 4, 50


class RandomSourceMonitor:
    """Watches the other generators that an env can reach. One whose state changes was drawn from.

    Attributes:
        stepping_thread: The thread that is inside the env's `step`, if one is.
    """

    def __init__(self, env: Env[Any, Any]) -> None:
        self._env = env
        self._watched: dict[int, tuple[str, Any, Any]] = {}
        self.stepping_thread: int | None = None
        self._used_entropy = False

    @contextmanager
    def watching_entropy(self) -> Iterator[None]:
        """Detect a step that asks the system for entropy, as a new `RandomState()` does.

        Such a generator is stored nowhere, so there is no state to compare.
        """
        namespace = vars(random)
        original = namespace.get("_urandom", os.urandom)

        def urandom(size: int) -> Any:
            self._used_entropy |= is_called_by_env(self.stepping_thread)
            return original(size)

        namespace["_urandom"] = urandom
        try:
            yield
        finally:
            namespace["_urandom"] = original

    def restart(self) -> None:
        """Record the state of each global generator, and of each that the env's layers refer to."""
        self._watched.clear()
        self._used_entropy = False
        self.watch("Python's `random`", random)
        self.watch("`np.random`", np.random)
        if "torch" in sys.modules:
            self.watch("torch's generator", sys.modules["torch"])
        for layer in layers(self._env):
            for name, value in vars(layer).items():
                root = f"{type(layer).__name__}.{name}"
                for path, generator in _find_generators(value, root, _MAX_DEPTH):
                    self.watch(f"`{path.removesuffix('._np_random')}`", generator)
            for cls in type(layer).__mro__:
                for scope in cls, sys.modules.get(cls.__module__, cls):
                    for name, value in vars(scope).items():
                        if isinstance(value, GENERATOR_TYPES):
                            self.watch(f"`{scope.__name__}.{name}`", value)

    def watch(self, name: str, generator: Any) -> None:
        """Record the state of `generator`, unless it is the env's `np_random`."""
        is_ours = isinstance(generator, ScriptedGenerator | PythonAdapter)
        if is_ours or generator is self._env.unwrapped._np_random:
            return
        if id(generator) not in self._watched:
            self._watched[id(generator)] = name, generator, _state_of(generator)

    @contextmanager
    def ignoring_draws(self) -> Iterator[None]:
        """Do not count what is drawn inside the block, unless something had been drawn before."""
        was_clean = self.used_source() is None
        yield
        if was_clean:
            self.restart()

    def recorded_states(self) -> dict[str, Any]:
        """The state that each generator had when it was recorded, by name."""
        return {name: state for name, _, state in self._watched.values()}

    def used_source(self) -> str | None:
        """The name of a generator that has been drawn from since its state was recorded."""
        for name, generator, recorded in self._watched.values():
            if _state_of(generator) != recorded:
                return name
        return NEW_GENERATOR if self._used_entropy else None


def is_called_by_env(thread: int | None) -> bool:
    """Whether the caller runs in `thread`, for the env and not for a module's import."""
    if thread != threading.get_ident():
        return False
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if (module := frame.f_globals.get("__name__")) == "mdp.simulators.simulator":
            break
        if module == "importlib._bootstrap":
            return False
    return True


def _state_of(generator: Any) -> Any:
    if isinstance(generator, random.SystemRandom):
        return None
    if hasattr(generator, "getstate"):
        return generator.getstate()
    if hasattr(generator, "get_rng_state"):
        return generator.get_rng_state().numpy().tobytes()
    state = generator.get_state(False) if hasattr(generator, "get_state") else None
    return _comparable(state or generator.bit_generator.state)


def _comparable(state: Any) -> Any:
    if isinstance(state, dict):
        return [_comparable(part) for part in state.values()]
    return state.tobytes() if isinstance(state, np.ndarray) else state


def _find_generators(value: Any, path: str, depth: int) -> Iterator[tuple[str, Any]]:
    """Each generator inside `value`, with the expression that leads to it."""
    children: Any = ()
    if isinstance(value, GENERATOR_TYPES):
        yield path, value
    elif isinstance(value, Space) and not isinstance(value, spaces.Dict | spaces.Tuple):
        yield f"{path}.sample()", value.np_random
    elif isinstance(value, types.MethodType | types.BuiltinMethodType):
        children = [("", value.__self__)]
    elif isinstance(value, types.FunctionType):
        names = value.__globals__.keys() & value.__code__.co_names
        children = [("", value.__globals__[name]) for name in names]
        children += [("", cell.cell_contents) for cell in value.__closure__ or ()]
    elif isinstance(value, dict | list | tuple):
        if len(value) <= _MAX_ITEMS:
            items = value.items() if isinstance(value, dict) else enumerate(value)
            children = ((f"[{key!r}]", item) for key, item in items)
    elif not isinstance(value, Env | type | types.ModuleType):
        children = ((f".{name}", item) for name, item in getattr(value, "__dict__", {}).items())
    for suffix, child in islice(children, _MAX_ITEMS if depth else 0):
        yield from _find_generators(child, path + suffix, depth - 1)
