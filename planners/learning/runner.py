"""Running an agent's loop in blocks of steps: schedules go in, and episodes and steps come out."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.checks import check_number
from mdp.envs.stepper import training_limit
from mdp.io.frames import LabelFormatter, label_array
from mdp.io.results import Tabulated
from mdp.models.matching import ModelLabels
from mdp.training.agent import UNLIMITED, Agent
from mdp.training.schedules import EpisodeTotal, Schedule, run_fraction
from planners.learning.count_functions import FunctionTable, is_function
from planners.learning.interaction import BONUS, EXPLORATION, STEP_SIZE, Actor, Status
from planners.learning.q_table import POLYNOMIAL, SAMPLE_AVERAGE, TABULATED

if TYPE_CHECKING:
    import pandas as pd

EPSILON_TO_ZERO = Schedule.piecewise({0.0: 1.0, 0.5: 0.1, 1.0: 0.0})
"""An on-policy method learns the values of its behaviour policy, so epsilon must end at 0."""

# Enough steps to make the cost of calling a compiled loop negligible.
_BLOCK_STEPS = 32768
# The effective horizon 1 / (1 - discount) is capped here, so that it is finite at discount 1.
_MAX_HORIZON = 100


class Runner:
    """Makes the Actor for each block of an agent's steps, and keeps what lasts between blocks.

    Attributes:
        last_episode: `actors` stops once the agent's log has this many episodes.
        visits: How often each action has been taken in each state, as (S + 1, A).
        recorded: For each block run with `records_steps`, its rows of (state, action, reward).
    """

    def __init__(self, n_states: int, n_actions: int) -> None:
        self.now = Status()
        self.visits: Array = np.zeros((n_states + 1, n_actions), np.int64)
        self.recorded: list[Array] = []
        self.records_steps = False
        self.last_episode = UNLIMITED
        self._function_tables: dict[str, FunctionTable] = {}

    def tabulate(self, agent: Agent, name: str, count: int) -> Array:
        """The values at 1 to `count` of the function that is the agent's setting `name`."""
        function, table = getattr(agent, name), self._function_tables.get(name)
        if table is None or table.function is not function:
            high = 1 if name in ("epsilon", "step_size") else np.inf
            table = self._function_tables[name] = FunctionTable(name, function, high)
        return table.up_to(count)

    def abandon_episode(self) -> None:
        """Make the next step start a new episode."""
        self.now = Status()

    def position(self) -> dict[str, Array]:
        """How far the current episode has come, as a checkpoint holds it."""
        now = self.now
        place = np.array([now.state, now.action, now.length])
        return {"place": place, "earned": np.array([now.total_reward])}

    def resume(self, position: dict[str, Any], available: Array) -> bool:
        """Go on from a stored `position`, if its state and action are available. Returns that."""
        (state, action, length), (total_reward,) = map(int, position["place"]), position["earned"]
        if state < 0 or not (available[state].any() if action < 0 else available[state, action]):
            return False
        self.now = Status(state, action, length, check_number("its return", total_reward))
        return True

    def actors(
        self, agent: Agent, source: Any, steps: int, time_limit: int | None = None
    ) -> Iterator[Actor]:
        """Yield an Actor for each block, and add what it did to the agent's `steps` and `log`."""
        end, model, now = agent.steps + steps, agent._resolved.model, self.now
        # An env's stepper truncates episodes itself.
        now.time_limit = time_limit or min(training_limit(model) if model else UNLIMITED, UNLIMITED)
        while agent.steps < end and len(agent.log) < self.last_episode:
            now.steps, now.episodes, now.first_episode = 0, 0, len(agent.log) + 1
            now.max_steps = min(end - agent.steps, _BLOCK_STEPS)
            now.max_episodes = min(now.max_steps, self.last_episode - len(agent.log))
            trail = np.empty((now.max_steps if self.records_steps else 0, 3))
            log, schedules = np.empty((now.max_episodes, 4)), np.zeros((3, now.max_steps + 1))
            try:
                yield Actor(source, now, schedules, self.visits, trail, log)
            finally:  # An env may raise an error part of the way through the block.
                log[: now.episodes, 0] += agent.steps
                agent.log.extend(log[: now.episodes])
                agent.steps += now.steps
                if self.records_steps:
                    self.recorded.append(trail[: now.steps].copy())

    def fill_schedules(
        self,
        actor: Actor,
        agent: Agent,
        step_size: Any,
        explores_by: str,
        bonus: Schedule | None = None,
    ) -> None:
        """Give `actor` the values that the schedules take during its block.

        Args:
            explores_by: The name of the agent's setting for exploration, such as "epsilon".
        """
        now, total, exploration = actor.now, agent.total, getattr(agent, explores_by)
        now.by_episode = isinstance(total, EpisodeTotal)
        now.explores_by_episode = now.by_episode or is_function(exploration)
        episodes = len(agent.log), now.max_episodes
        times = _block_times(*(episodes if now.by_episode else (agent.steps, now.max_steps)))
        rows = actor.schedules[:, : len(times)]
        if isinstance(step_size, Schedule):
            rows[STEP_SIZE] = step_size._at_times(times, total)
        else:
            rows[STEP_SIZE] = step_size_codes(agent, step_size, times)
        if is_function(exploration):
            values = self.tabulate(agent, explores_by, sum(episodes))
            rows[EXPLORATION, : now.max_episodes + 1] = values[_block_times(*episodes).astype(int)]
        else:
            rows[EXPLORATION] = exploration._at_times(times, total)
        if bonus is not None:
            rows[BONUS] = bonus._at_times(times, total)


def reindex_position(position: dict[str, Any], states: Array, actions: Array) -> dict[str, Any]:
    """A stored position, for a model whose state s had index `states[s]`, and likewise actions."""
    state, action, length = map(int, position["place"])
    state = -1 if state < 0 else np.argsort(states)[state]
    action = -1 if action < 0 else np.argsort(actions)[action]
    return position | {"place": np.array([state, action, length])}


def _block_times(now: int, length: int) -> Array:
    """The count just before a block, and then at each of its steps or episodes."""
    times = np.arange(now - 1, now + length, dtype=float)
    times[0] = max(times[0], 0)
    return times


def step_size_codes(agent: Agent, rule: Any, times: Array) -> Array:
    """The codes that `step_size_for` takes at these times, for a rule that depends on n."""
    if is_function(rule):
        return np.full(len(times), TABULATED)
    if rule != "horizon":
        return np.full(len(times), POLYNOMIAL if rule is None else SAMPLE_AVERAGE)
    # An update removes only 1 / horizon of a value's bias, so step sizes must fall slowly at first.
    # Near the end of a run the variance matters more, and a sample average has the least.
    horizon = 1 / max(1 - agent.discount, 1 / _MAX_HORIZON)
    remaining = 1 - np.clip(run_fraction(times, agent.total), 0, 1)
    return SAMPLE_AVERAGE - 2 * horizon * remaining**2


@dataclass(frozen=True, eq=False, repr=False)
class Trail(Tabulated):
    """The steps that were recorded, in order. States and actions index the learner's table."""

    states: Array
    actions: Array
    rewards: Array
    _names: ModelLabels | None = None

    @classmethod
    def of(cls, blocks: list[Array], names: ModelLabels | None) -> Trail:
        """Join blocks whose rows are (state, action, reward)."""
        states, actions, rewards = np.concatenate(blocks).T
        return cls(states.astype(int), actions.astype(int), rewards, names)

    def _frame(self, formatter: LabelFormatter | None) -> pd.DataFrame:
        """A row for each step, in a model's labels."""
        import pandas as pd

        states, actions = self.states, self.actions
        if (names := self._names) is not None:
            states = label_array(names.states, formatter)[states]
            actions = label_array(names.actions, formatter)[actions]
        return pd.DataFrame({"state": states, "action": actions, "reward": self.rewards})

    def __len__(self) -> int:
        return len(self.rewards)

    def __repr__(self) -> str:
        return f"Trail({len(self):,} steps)"
