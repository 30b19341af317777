"""The count bonus for deep agents: tables of visits and of novelty, beside the networks."""

from __future__ import annotations

import zlib
from typing import Any

import numpy as np

from deep.parts.buffers import Transitions
from deep.parts.observations import Array, Observations
from deep.parts.state import Stateful
from deep.rules import greedy
from mdp._utils.kernels import kernel
from mdp.training.exploration import update_novelty

_MOST_PAIRS, _HASHED_CELLS, _CELLS_A_DEVIATION = 2**24, 2**16, 4


class Novelty(Stateful):
    """Counts the actions taken in each cell, and learns which lead to those seldom taken.

    An index is its own cell, and then the table is `exact`. Any other observation is hashed, after
    a vector is rounded to quarters of a standard deviation; that table is made only if needed.
    """

    saved = ("visits", "values")

    def __init__(self, observations: Observations, actions: int) -> None:
        self.observations, self.actions = observations, actions
        self.exact = observations.kind == "index" and observations.width * actions <= _MOST_PAIRS
        self._make_table(observations.width if self.exact else 0)

    def learn(self, steps: Transitions, wanted: bool) -> None:
        """Count `steps`. If the bonus is `wanted`, update their novelty too."""
        if wanted or self.exact:
            cells, following = self._cells(steps.observations), self._cells(steps.next_observations)
            taken = cells, steps.masks, steps.actions, following, np.asarray(steps.terminated)
            _learn(self.values, self.visits, *taken, wanted)

    def choose(self, rows: Array, masks: Array | None, rng: np.random.Generator) -> Array:
        """Each row's available action of greatest novelty. Ties are broken at random."""
        cells = self._cells(rows)
        return greedy(self.values[cells] + 1e-12 * rng.random((len(cells), self.actions)), masks)

    def advantages(self, steps: Transitions) -> Array:
        """Each action's novelty, standardised over the available actions."""
        cells = self._cells(steps.observations)
        values, allowed = self.values[cells], steps.masks if steps.masks.size else True
        taken = values[np.arange(len(cells)), steps.actions]
        return (taken - values.mean(1, where=allowed)) / (values.std(1, where=allowed) + 1e-12)

    def _cells(self, rows: Array) -> Array:
        if self.exact:
            return rows
        if not len(self.values):
            self._make_table(min(_HASHED_CELLS, _MOST_PAIRS // self.actions))
        if self.observations.kind == "vector":
            rows = np.round(_CELLS_A_DEVIATION * self.observations.inputs(rows)) + 0.0  # Not -0.
        return np.array([zlib.crc32(row.tobytes()) % len(self.values) for row in rows])

    def _make_table(self, cells: int) -> None:
        self.visits = np.zeros((cells, self.actions), np.int64)
        self.values = np.ones((cells, self.actions))

    def restore(self, state: dict[str, Any]) -> None:
        if not self.exact:
            self._make_table(min(len(state["values"]), _HASHED_CELLS))
        super().restore(state)


@kernel
def _learn(
    novelty: Array,
    visits: Array,
    cells: Array,
    masks: Array,
    actions: Array,
    following: Array,
    terminated: Array,
    wanted: bool,
) -> None:
    for step in range(len(cells)):
        cell, action = cells[step], actions[step]
        visits[cell, action] += 1
        if wanted:
            for each in range(masks.shape[1]):  # An unavailable action would stay novel.
                novelty[cell, each] *= masks[step, each]
            update_novelty(novelty, visits, cell, action, following[step], terminated[step])
