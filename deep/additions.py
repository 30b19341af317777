"""Our additions to the published algorithms, as one part that an agent holds.

They are the count-based bonus, restarts and, for DQN, trace cutting. docs/exploration.md has what
each one cures, and `plain=True` switches them all off.
"""

from __future__ import annotations

import zlib
from typing import Any

import numpy as np

from deep.collectors.base import Collector
from deep.parts.buffers import Transitions
from deep.parts.state import Stateful, by_seed
from deep.parts.streams import Streams
from deep.parts.trace_cutting import TraceCutter
from mdp._utils.arrays import Array
from mdp._utils.kernels import kernel
from mdp.envs.problem import Problem
from mdp.training.exploration import restart_horizon, update_novelty
from mdp.training.schedules import Schedule

NO_BONUS = Schedule.constant(0)
_MOST_PAIRS, _HASHED_CELLS, _CELLS_A_DEVIATION = 2**24, 2**16, 4


class Additions(Stateful):
    """Counts the actions taken in each cell, and learns which lead to those seldom taken.

    An index is its own cell, and then the tables are `exact`. Any other observation is hashed,
    after a vector is rounded to quarters of a standard deviation; those tables are made only if
    needed.

    Attributes:
        visits: How often each action has been taken in each cell.
        novelty: Each action's discounted sum of bonuses.
        cutter: DQN's trace cutting.
    """

    per_seed = ("visits", "novelty")

    def __init__(
        self, problem: Problem, collector: Collector, cutter: TraceCutter | None = None
    ) -> None:
        self.collector, self.cutter = collector, cutter
        self.can_restart = not (problem.is_team or problem.time_limit)
        observations, self._actions = collector.observations, collector.actions.size
        pairs = observations.width * self._actions
        self.exact = observations.kind == "index" and pairs <= _MOST_PAIRS
        self._make_tables(observations.width if self.exact else 0)

    def prepare(self, agent: Any) -> None:
        """Check the agent's `count_bonus`, and apply its `restarts`, before it learns."""
        if any(agent.count_bonus.values) and not agent.actions.discrete:
            raise ValueError("A count bonus counts discrete actions: pass count_bonus=0.")
        if agent.restarts and agent._resolved.is_team:
            raise ValueError("An env of many agents is not restarted: give it a time limit.")
        restarts = agent.restarts and self.can_restart
        self.collector.horizon = restart_horizon(agent.discount) if restarts else 0

    def in_use(self, agent: Any) -> dict[str, Any]:
        """For the name of each of these additions, whether the agent has it."""
        return {
            "count_bonus": any(agent.count_bonus.values),
            "restarts": agent.restarts and self.can_restart,
            "dense_share": agent.dense_share < 1,
        }

    def explore(self, actions: Array, bonus: float, streams: Streams) -> Array:
        """`actions`, each replaced with probability `bonus` by the action of greatest novelty."""
        if not bonus:
            return actions
        draws = by_seed(streams.random((*actions.shape, self._actions + 1)), 3)
        cells, masks = by_seed(self._cells(self.collector.rows)), self.collector.masks
        masks = np.ones((0, 0, 0), bool) if masks is None else by_seed(masks, 3)
        replace_by_novel(by_seed(actions), by_seed(self.novelty, 3), cells, masks, draws, bonus)
        return actions

    def count(self, steps: Transitions, bonus: float) -> None:
        """Count `steps`. While there is a `bonus`, update their novelty too."""
        if self.collector.actions.discrete and (bonus or self.exact):
            cells, following = self._cells(steps.observations), self._cells(steps.next_observations)
            tables = by_seed(self.novelty, 3), by_seed(self.visits, 3), by_seed(steps.masks, 3)
            taken = by_seed(cells), by_seed(steps.actions)
            count_visits(*tables, *taken, by_seed(following), by_seed(steps.terminated), bonus > 0)

    def advantages(self, steps: Transitions) -> Array:
        """Each action's novelty, standardised over the available actions."""
        cells = self._cells(steps.observations)
        novelty = np.take_along_axis(self.novelty, cells[..., None], axis=-2)
        shares = steps.masks if steps.masks.size else np.ones(self._actions)
        shares = shares / shares.sum(axis=-1, keepdims=True)
        centred = novelty - np.vecdot(novelty, shares)[..., None]
        taken = np.take_along_axis(centred, steps.actions[..., None], axis=-1)[..., 0]
        return taken / (np.sqrt(np.vecdot(centred**2, shares)) + 1e-12)

    def _cells(self, rows: Array) -> Array:
        if self.exact:
            return rows
        if not len(self.novelty):
            self._make_tables(min(_HASHED_CELLS, _MOST_PAIRS // self._actions))
        if (observations := self.collector.observations).kind == "vector":
            rows = np.round(_CELLS_A_DEVIATION * observations.inputs(rows)) + 0.0  # Not -0.
        return np.array([zlib.crc32(row.tobytes()) % len(self.novelty) for row in rows])

    def _make_tables(self, cells: int) -> None:
        self.visits = np.zeros((cells, self._actions), np.int64)
        self.novelty = np.ones((cells, self._actions))

    def state(self) -> dict[str, Any]:
        tables = {"novelty": {"visits": self.visits, "values": self.novelty}}
        return tables | ({"cutter": self.cutter.state()} if self.cutter else {})

    def restore(self, state: dict[str, Any]) -> None:
        """Without an entry, as in format 1, a part stays as it was built."""
        if tables := state.get("novelty"):
            if not self.exact:
                self._make_tables(min(len(tables["values"]), _HASHED_CELLS))
            self.visits[:] = tables["visits"].reshape(self.visits.shape)
            self.novelty[:] = tables["values"].reshape(self.novelty.shape)
        if self.cutter and "cutter" in state:
            self.cutter.restore(state["cutter"])


@kernel
def replace_by_novel(
    actions: Array, novelty: Array, cells: Array, masks: Array, draws: Array, bonus: float
) -> None:
    """A row's `draws` are one for each action, to break ties, and then whether to replace it."""
    for seed in range(len(actions)):
        for row in range(actions.shape[1]):
            highest = -np.inf
            for action in range(novelty.shape[2] if draws[seed, row, -1] < bonus else 0):
                score = novelty[seed, cells[seed, row], action] + 1e-12 * draws[seed, row, action]
                if score > highest and (not masks.shape[2] or masks[seed, row, action]):
                    highest, actions[seed, row] = score, action


@kernel
def count_visits(
    novelty: Array,
    visits: Array,
    masks: Array,
    cells: Array,
    actions: Array,
    following: Array,
    terminated: Array,
    learns: bool,
) -> None:
    """Count each step and, if it `learns`, update its novelty."""
    for seed in range(len(cells)):
        for step in range(cells.shape[1]):
            cell, action = cells[seed, step], actions[seed, step]
            visits[seed, cell, action] += 1
            if learns:
                for each in range(masks.shape[2]):  # An unavailable action would stay novel.
                    novelty[seed, cell, each] *= masks[seed, step, each]
                reached, ends = following[seed, step], terminated[seed, step]
                update_novelty(novelty[seed], visits[seed], cell, action, reached, ends)
