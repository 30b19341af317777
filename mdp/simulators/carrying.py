"""What an env keeps from one episode to the next, as a curriculum or a normaliser does."""

import types
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from gymnasium import Env, Space

from mdp.envs.model_env import layers
from mdp.simulators.simulator import Simulator
from mdp.simulators.snapshots import is_number

_DEPTH, _ITEMS = 2, 50
_AGES = 1_000_000


class Carried:
    """The numbers, and lengths of lists, that a reset with one seed does not put back."""

    def __init__(self, simulator: Simulator, seed: int) -> None:
        self._simulator, self._seed = simulator, seed
        self._first = {path: _amount(holder[key]) for path, holder, key in self._after_reset()}

    def names(self) -> list[str]:
        return list(dict.fromkeys(".".join(path.split(".")[:2]) for path, *_ in self._changed()))

    @contextmanager
    def aged(self) -> Iterator[bool]:
        """Move its numbers on as a million more episodes would. Yields whether there are any."""
        own = [(path, holder, key, holder[key]) for path, holder, key in self._changed()]
        own = [each for each in own if is_number(each[-1])]
        try:
            for path, holder, key, value in own:
                with suppress(OverflowError):
                    holder[key] = value + (_AGES if value > self._first[path] else -_AGES)
            yield bool(own)
        finally:
            self._simulator.be_original()
            for _, holder, key, value in own:
                holder[key] = value

    def _changed(self) -> list[tuple[str, Any, Any]]:
        return [
            (path, holder, key)
            for path, holder, key in self._after_reset()
            if self._first.get(path, now := _amount(holder[key])) != now and now == now
        ]

    def _after_reset(self) -> Iterator[tuple[str, Any, Any]]:
        simulator = self._simulator
        simulator.be_original()
        simulator.core._np_random = None
        simulator.reset(self._seed)
        for layer in layers(simulator.env):
            if type(layer).__name__ != "RecordEpisodeStatistics":
                yield from _amounts(vars(layer), type(layer).__name__, _DEPTH)


def _amount(value: Any) -> Any:
    return value if is_number(value) else len(value)


def _amounts(holder: dict[Any, Any], path: str, depth: int) -> Iterator[tuple[str, Any, Any]]:
    for key, value in list(holder.items()):
        if is_number(value) or isinstance(value, list | deque | set):
            yield f"{path}.{key}", holder, key
        elif depth and not isinstance(value, Env | Space | type | types.ModuleType | np.ndarray):
            parts = value if isinstance(value, dict) else getattr(value, "__dict__", {})
            if len(parts) <= _ITEMS:
                yield from _amounts(parts, f"{path}.{key}", depth - 1)
