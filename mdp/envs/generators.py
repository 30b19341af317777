"""Searching an env's attributes, above all for the random number generators that it owns.

Gymnasium asks an env to draw from `np_random`, which `reset(seed=...)` seeds. Many draw from a
generator of their own instead. Every copy of such an env would then repeat the same episodes.
"""

import inspect
import pickle
import random
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple, TypeAlias

import gymnasium as gym
import numpy as np

from mdp.envs.model_env import Env, layers

AnyGenerator: TypeAlias = np.random.Generator | np.random.RandomState | random.Random
METHOD_TYPES = (MethodType, BuiltinMethodType)

GLOBAL_GENERATORS: tuple[Any, ...] = tuple(
    getattr(draw, "__self__", None) for draw in (np.random.random_sample, random.random)
)
# A search is limited to this many levels of nesting, and to containers of this size.
_MAX_DEPTH, _MAX_ITEMS = 4, 100


class Slot(NamedTuple):
    """The place `namespace[key]` inside an env, which messages call `path`.

    A write to it reaches the env only if the namespace is a dict or an object's attributes.
    """

    path: str
    namespace: dict[Any, Any]
    key: Any

    @property
    def value(self) -> Any:
        return self.namespace.get(self.key)


def attributes_of(env: Env) -> list[Slot]:
    """The attributes of an env and its wrappers, outermost first."""
    return [Slot(f"{type(x).__name__}.{key}", vars(x), key) for x in layers(env) for key in vars(x)]


def find_slots(root: Slot, is_wanted: Callable[[Any], Any], skip: list[Env]) -> Iterator[Slot]:
    """The slots at or inside `root` whose values are wanted, breadth first, not within `skip`."""
    if is_wanted(root.value):
        yield root
        return
    queue, visited = [(root.path, root.value, 1)], set(map(id, skip))
    for path, container, depth in queue:
        if id(container) not in visited:
            visited.add(id(container))
            for key, value in (parts := _parts(container)).items():
                if is_wanted(value):
                    yield Slot(f"{path}.{key}", parts, key)
                elif depth < _MAX_DEPTH:
                    queue.append((f"{path}.{key}", value, depth + 1))


def _parts(value: Any) -> dict[Any, Any]:
    if isinstance(value, dict | list | tuple):
        if len(value) > _MAX_ITEMS:
            return {}
        return value if isinstance(value, dict) else dict(enumerate(value))
    if isinstance(value, FunctionType):
        with suppress(ValueError):  # A cell is empty.
            variables = inspect.getclosurevars(value)
            return {**variables.globals, **variables.nonlocals}
    if isinstance(value, METHOD_TYPES):
        return {"__self__": value.__self__}
    is_model = type(value).__module__.startswith("mdp.") and not isinstance(value, gym.Env)
    is_constant = is_model or isinstance(value, type | ModuleType)
    return {} if is_constant else getattr(value, "__dict__", {})


def generator_of(value: Any) -> AnyGenerator | None:
    """The generator that `value` is, or is a method of; or None."""
    owner = value.__self__ if isinstance(value, METHOD_TYPES) else value
    return owner if isinstance(owner, AnyGenerator) else None


def own_generators(env: Env) -> list[AnyGenerator]:
    """The generators among the attributes of an env and its wrappers, other than global ones."""
    skip = layers(env)
    slots = (slot for root in attributes_of(env) for slot in find_slots(root, generator_of, skip))
    found: dict[Any, None] = dict.fromkeys(generator_of(slot.value) for slot in slots)
    return [x for x in found if x not in GLOBAL_GENERATORS and state_of(x) is not None]


def mix_in_seed(generator: AnyGenerator, seed: int) -> None:
    """Move a generator, in place, to a state that depends on both `seed` and its present state.

    To overwrite the state would make a generator that the user shares with other code repeat.
    """
    entropy = np.random.SeedSequence([seed, int(generator.random() * 2**53)])
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = type(generator.bit_generator)(entropy).state
    else:
        generator.seed(int(entropy.generate_state(1)[0]))


def state_of(generator: Any) -> Any:
    """A comparable form of the state of a generator, or of torch's. SystemRandom has None."""
    if isinstance(generator, random.Random):
        return None if isinstance(generator, random.SystemRandom) else hash(generator.getstate()[1])
    if isinstance(generator, np.random.Generator):
        return pickle.dumps(generator.bit_generator.state)
    if isinstance(generator, np.random.RandomState):
        return pickle.dumps(generator.get_state(legacy=False))
    return generator.get_rng_state().numpy().tobytes()


def mix_into_global_generators(seed: int) -> None:
    """For a worker process, in which an env may have seeded them as it did in every other."""
    for generator in GLOBAL_GENERATORS:
        mix_in_seed(generator, seed)
