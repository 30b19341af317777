"""An env's generators other than `np_random`: redirecting their draws, or detecting them.

The global functions of `random` and `np.random` are replaced while a model is built, by ones that
behave as usual except inside a move. Generators that the env or its module holds are swapped for
the length of each move. Any that this misses is watched: if its state changes, it was drawn from.
"""

import functools
import os
import random
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
from gymnasium import Space

from mdp.envs.generators import (
    GLOBAL_GENERATORS,
    METHOD_TYPES,
    Slot,
    attributes_of,
    find_slots,
    generator_of,
    state_of,
)
from mdp.envs.model_env import Env, layers
from mdp.simulators.scripted_generator import LegacyAdapter, PythonAdapter, ScriptedGenerator

NEW_GENERATOR = "a newly created generator"


class RandomSources:
    """Redirects draws from `begin` to `end`, and watches for others from each `restart`.

    Attributes:
        stepping_thread: The thread that is inside the env's `step`, if one is.
    """

    def __init__(self, env: Env) -> None:
        self._env, self._layers = env, layers(env)
        self._legacy, self._python = LegacyAdapter(), PythonAdapter()
        self._holders: dict[tuple[int, str], Slot] = {}
        self._swapped: list[tuple[Slot, Any, Any]] = []
        self._redirected_thread: int | None = None
        self._watched: dict[Any, tuple[str, Any]] = {}
        self._used_entropy = False
        self.stepping_thread: int | None = None
        _ = env.unwrapped.action_space.np_random  # It is created at its first use.

    @contextmanager
    def installed(self, seed: int) -> Iterator[None]:
        """Replace and seed the global functions, and afterwards restore them and their states."""
        default_rng, urandom = np.random.default_rng, getattr(random, "_urandom", os.urandom)

        def redirected_default_rng(seed: Any = None) -> Any:
            is_random = seed is None and _is_called_by_env(self._redirected_thread)
            return self._legacy.generator if is_random else default_rng(seed)

        # A generator that a step creates, as by `RandomState()`, is stored nowhere to be watched.
        def watched_urandom(size: int) -> bytes:
            self._used_entropy |= _is_called_by_env(self.stepping_thread)
            return urandom(size)

        python = self._redirected_functions(random, self._python)
        numpy = self._redirected_functions(np.random, self._legacy)
        with ExitStack() as stack:
            stack.callback(random.setstate, random.getstate())
            stack.callback(np.random.set_state, np.random.get_state(False))  # noqa: NPY002
            random.seed(seed)
            np.random.seed(seed)  # noqa: NPY002
            stack.enter_context(overridden(random, **python, _urandom=watched_urandom))
            stack.enter_context(overridden(np.random, **numpy, default_rng=redirected_default_rng))
            yield

    def begin(self, generator: Any) -> None:
        """Send the draws of this thread to `generator`."""
        self._legacy.generator = self._python.generator = generator
        self._redirected_thread = threading.get_ident()
        for holder in self._holders.values():
            for slot in find_slots(holder, generator_of, self._layers):
                substitute = self._substitute_for(slot.value)
                self._swapped.append((slot, slot.value, substitute))
                slot.namespace[slot.key] = substitute

    def end(self) -> None:
        self._redirected_thread = None
        while self._swapped:
            slot, original, substitute = self._swapped.pop()
            if slot.value is substitute:
                slot.namespace[slot.key] = original

    def restart(self, *, redirect: bool = False) -> None:
        """Record the state of every generator in reach. With `redirect`, `begin` will swap them."""
        self._watched.clear()
        self._used_entropy = False
        self.watch("`np.random`", GLOBAL_GENERATORS[0])
        self.watch("Python's `random`", GLOBAL_GENERATORS[1])
        if "torch" in sys.modules:
            self.watch("torch's generator", sys.modules["torch"])
        for holder in (*attributes_of(self._env), *_shared_generators(self._layers)):
            for slot in find_slots(holder, generator_of, self._layers):
                self.watch(f"`{holder.path}`", generator_of(slot.value))
                if redirect and holder.key != "_np_random":
                    # Snapshots copy most attributes, so `begin` must search those again.
                    root = slot if isinstance(holder.value, Space) else holder
                    self._holders[id(root.namespace), root.key] = root

    def watch(self, name: str, generator: Any) -> None:
        """Record the state of `generator`, unless it is the env's `np_random`."""
        is_ours = isinstance(generator, ScriptedGenerator | PythonAdapter)
        if not (is_ours or generator is self._env.unwrapped._np_random):
            self._watched.setdefault(generator, (name, state_of(generator)))

    def drawn_from(self) -> tuple[str | None, Any]:
        """The name and recorded state of a generator that has been drawn from, or else None."""
        for generator, (name, recorded) in self._watched.items():
            if state_of(generator) != recorded:
                return name, recorded
        return NEW_GENERATOR if self._used_entropy else None, None

    def used_source(self) -> str | None:
        return self.drawn_from()[0]

    @contextmanager
    def ignoring_draws(self) -> Iterator[None]:
        """Do not count what is drawn inside the block, unless something had been drawn before."""
        was_clean = self.used_source() is None
        yield
        if was_clean:
            self.restart()

    def _substitute_for(self, value: Any) -> Any:
        if isinstance(value, METHOD_TYPES):
            return getattr(self._substitute_for(value.__self__), value.__name__)
        if isinstance(value, np.random.Generator):
            return self._legacy.generator
        return self._python if isinstance(value, random.Random) else self._legacy

    def _redirected_functions(self, module: Any, adapter: Any) -> dict[str, Callable[..., Any]]:
        def redirected(name: str, original: Callable[..., Any]) -> Callable[..., Any]:
            @functools.wraps(original)
            def function(*arguments: Any, **options: Any) -> Any:
                in_move = _is_called_by_env(self._redirected_thread)
                return (getattr(adapter, name) if in_move else original)(*arguments, **options)

            return function

        functions = {name: getattr(module, name) for name in module.__all__ if "state" not in name}
        return {
            name: redirected(name, function)
            for name, function in functions.items()
            if generator_of(function) or name in ("seed", "ranf", "sample")
        }


@contextmanager
def overridden(owner: Any, **attributes: Any) -> Iterator[None]:
    """Give an object or a module these attributes for the length of the block."""
    namespace = vars(owner)
    before = {name: namespace[name] for name in attributes if name in namespace}
    namespace.update(attributes)
    try:
        yield
    finally:
        namespace.update(before)
        for name in attributes.keys() - before.keys():
            namespace.pop(name, None)


def _shared_generators(envs: list[Env]) -> Iterator[Slot]:
    """The generators that the envs' classes, and the modules that define them, hold."""
    classes = dict.fromkeys(cls for env in envs for cls in type(env).__mro__)
    for scope in dict.fromkeys([*classes, *(sys.modules.get(x.__module__, x) for x in classes)]):
        namespace = dict(vars(scope)) if scope in classes else vars(scope)
        for key in [key for key, value in namespace.items() if generator_of(value)]:
            yield Slot(f"{scope.__name__}.{key}", namespace, key)


def _is_called_by_env(thread: int | None) -> bool:
    """Whether the caller runs in `thread`, for the env and not for a module's import."""
    if thread != threading.get_ident():
        return False
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if (module := frame.f_globals.get("__name__")) == "mdp.simulators.simulator":
            break
        if module == "importlib._bootstrap":
            return False
    return True
