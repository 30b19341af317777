"""The random number generators that an env owns.

Gymnasium asks an env to draw from `np_random`, which `reset(seed=...)` seeds. Many draw from a
generator of their own instead. Every copy of such an env would then repeat the same episodes.
"""

import random
from collections.abc import Iterator
from contextlib import suppress
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType
from typing import Any, TypeAlias

import gymnasium as gym
import numpy as np

from mdp.envs.model_env import Env, layers

AnyGenerator: TypeAlias = np.random.Generator | np.random.RandomState | random.Random

GLOBAL_GENERATORS: tuple[Any, ...] = tuple(
    getattr(draw, "__self__", None) for draw in (np.random.random_sample, random.random)
)
# The search is limited to this depth, and to containers of this size.
_MAX_DEPTH, _MAX_ITEMS = 4, 100


def own_generators(env: Env) -> list[AnyGenerator]:
    """The generators among the attributes of an env and its wrappers, other than global ones."""
    visited = {id(each) for each in GLOBAL_GENERATORS}

    def search(value: Any, depth: int) -> Iterator[AnyGenerator]:
        if id(value) in visited or isinstance(value, type | ModuleType):
            return
        visited.add(id(value))
        if isinstance(value, AnyGenerator):
            yield from () if isinstance(value, random.SystemRandom) else (value,)
        elif depth:
            for part in _parts(value):
                yield from search(part, depth - 1)

    return [each for layer in reversed(layers(env)) for each in search(layer, _MAX_DEPTH)]


def _parts(value: Any) -> list[Any]:
    if isinstance(value, dict | list | tuple):
        items = value.values() if isinstance(value, dict) else value
        return list(items) if len(value) <= _MAX_ITEMS else []
    if isinstance(value, FunctionType):
        with suppress(ValueError):  # A cell is empty.
            return [cell.cell_contents for cell in value.__closure__ or ()]
    if isinstance(value, MethodType | BuiltinMethodType):
        return [value.__self__]
    if type(value).__module__.startswith("mdp.") and not isinstance(value, gym.Env):
        return []  # A model has no generator.
    return list(getattr(value, "__dict__", {}).values())


def mix_in_seed(generator: AnyGenerator, seed: int) -> None:
    """Move a generator, in place, to a state that depends on both `seed` and its present state.

    To overwrite the state would make a generator that the user shares with other code repeat.
    """
    entropy = np.random.SeedSequence([seed, int(generator.random() * 2**53)])
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = type(generator.bit_generator)(entropy).state
    else:
        generator.seed(int(entropy.generate_state(1)[0]))


def state_of(generator: AnyGenerator) -> Any:
    """A generator's state, which changes with every draw."""
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    if isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    return hash(generator.getstate()[1])


def mix_into_global_generators(seed: int) -> None:
    """For a worker process, in which an env may have seeded them as it did in every other."""
    for generator in GLOBAL_GENERATORS:
        mix_in_seed(generator, seed)
