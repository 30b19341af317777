"""Rewards that come as dicts of named amounts, an outcome or a batch of them at a time."""

from array import array
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.checks import require_memory
from mdp.errors import ModelError
from mdp.models.measures import MAX_NAMES, check_name, find_objective, objective_rewards


class NamedAmounts:
    """The named amounts of numbered outcomes. An outcome that leaves a name out has 0 of it."""

    def __init__(self) -> None:
        self._runs: dict[str, list[tuple[int, Array]]] = {}

    def __bool__(self) -> bool:
        return bool(self._runs)

    def add(self, first: int, amounts: Mapping[Any, Array]) -> None:
        """Keep the amounts of the outcomes from number `first` on."""
        for name, run in amounts.items():
            self._runs.setdefault(check_name(name, "measure"), []).append((first, run))
            _check_few(self._runs)
            needed = 24 * len(self._runs) * (first + run.size)
            require_memory(needed, f"Storing {len(self._runs):,} measures")

    def take(self, first: int, rewards: Sequence[Any]) -> list[Any]:
        """Keep the dicts among these rewards, and give the rewards with 0 in their place.

        An amount that is not a number raises TypeError.
        """
        kinds = {kind for kind in set(map(type, rewards)) if issubclass(kind, Mapping)}
        dicts: list[Any] = [reward if type(reward) in kinds else {} for reward in rewards]
        _check_few(names := dict.fromkeys(chain.from_iterable(dicts)))
        runs = {name: array("d", [each.get(name, 0.0) for each in dicts]) for name in names}
        self.add(first, {name: np.asarray(run) for name, run in runs.items()})
        return [0.0 if type(reward) in kinds else reward for reward in rewards]

    def close(self, plain: Array) -> tuple[Array, dict[str, Array]]:
        """Each outcome's reward and measures, given its `plain` reward. Only the names are kept."""
        if not self._runs:
            return plain, {}
        measures = {}
        for name, runs in self._runs.items():
            measures[name] = amounts = np.zeros(plain.size)
            while runs:
                first, run = runs.pop()
                amounts[first : first + run.size] = run
        if find_objective(measures)[0] == "reward":
            measures["reward"] += plain
        elif plain.any():
            raise ModelError(
                f"some outcomes have a 'cost', and one the plain reward {plain[plain != 0][0]}. "
                "Name that amount too, so that it is clear what to optimise"
            )
        return objective_rewards(measures), measures


def _check_few(names: Mapping[Any, Any]) -> None:
    if len(names) > MAX_NAMES:
        raise ModelError(
            f"the rewards name more than {MAX_NAMES:,} amounts: use the same few names"
        )
