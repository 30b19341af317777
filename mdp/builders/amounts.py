"""Collecting rewards that are given as dicts of named amounts, which become a model's measures."""

from array import array
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.checks import require_memory
from mdp.errors import ModelError
from mdp.models.measures import MAX_NAMES, check_name, find_objective, objective_rewards


class NamedAmounts:
    """Accumulates named amounts by outcome index. An outcome that omits a name has 0 of it."""

    def __init__(self) -> None:
        self._chunks: dict[str, list[tuple[int, Array]]] = {}

    def __bool__(self) -> bool:
        return bool(self._chunks)

    def add(self, first: int, amounts: Mapping[Any, Array]) -> None:
        """Record the amounts of consecutive outcomes, starting at index `first`."""
        for name, chunk in amounts.items():
            self._chunks.setdefault(check_name(name, "measure"), []).append((first, chunk))
            _check_name_count(self._chunks)
            needed = 24 * len(self._chunks) * (first + chunk.size)
            require_memory(needed, f"Storing {len(self._chunks):,} measures")

    def add_names_of(self, others: Iterable["NamedAmounts"]) -> None:
        """Also give amounts, of 0, for the names in `others`: those of the model's other stages."""
        names = dict.fromkeys(name for other in others for name in other._chunks)
        self._chunks = {name: self._chunks.get(name, []) for name in names}

    def take(self, first: int, rewards: Sequence[Any]) -> list[Any]:
        """Record the dicts among these rewards, and return the rewards with 0 in their place.

        An amount that is not a number raises TypeError.
        """
        kinds = {kind for kind in set(map(type, rewards)) if issubclass(kind, Mapping)}
        dicts: list[Any] = [reward if type(reward) in kinds else {} for reward in rewards]
        _check_name_count(names := dict.fromkeys(chain.from_iterable(dicts)))
        chunks = {name: array("d", [each.get(name, 0.0) for each in dicts]) for name in names}
        self.add(first, {name: np.asarray(chunk) for name, chunk in chunks.items()})
        return [0.0 if type(reward) in kinds else reward for reward in rewards]

    def close(self, unnamed: Array) -> tuple[Array, dict[str, Array]]:
        """Return the reward and the measures of every outcome, and forget all but the names.

        `unnamed` holds the rewards that were given as plain numbers, with 0 for the dicts.
        """
        if not self._chunks:
            return unnamed, {}
        measures = {}
        for name, chunks in self._chunks.items():
            measures[name] = amounts = np.zeros(unnamed.size)
            while chunks:
                first, chunk = chunks.pop()
                amounts[first : first + chunk.size] = chunk
        if find_objective(measures)[0] == "reward":
            measures["reward"] += unnamed
        elif unnamed.any():
            raise ModelError(
                f"some outcomes have a 'cost', and one the plain reward "
                f"{unnamed[unnamed != 0][0]}. Name that amount too, so that it is clear what to "
                "optimise"
            )
        return objective_rewards(measures), measures


def _check_name_count(names: Mapping[Any, Any]) -> None:
    if len(names) > MAX_NAMES:
        raise ModelError(
            f"the rewards name more than {MAX_NAMES:,} amounts: use the same few names"
        )
