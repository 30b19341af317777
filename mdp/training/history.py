"""The records of a training run: the log of its episodes, and the stages of `record=True`."""

from __future__ import annotations

from array import array
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium.spaces import Discrete
from numpy.typing import ArrayLike, NDArray

from mdp._utils.arrays import Array
from mdp._utils.checks import require_memory
from mdp.io.frames import LabelFormatter
from mdp.io.results import Tabulated
from mdp.policies.policy import Policy
from mdp.training.estimates import q_values_by_state, values_by_state

if TYPE_CHECKING:
    import pandas as pd

    from mdp.training.agent import Agent

STAGES = 100  # The most stages that one call of `learn` records after its first.


@dataclass(frozen=True, eq=False, repr=False)
class Stage:
    """An agent part of the way through a recorded run.

    Attributes:
        policy: Its `snapshot`.
        values: Its estimate of each state's value, or None if the states cannot be listed or
            it has memory.
        q_values: Its Q values, if it keeps a table of them.
    """

    policy: Policy
    values: Array | None
    q_values: Array | None
    steps: int
    episodes: int
    _unit: str  # What the run's budget counted: "step" or "episode".

    def __str__(self) -> str:
        count = self.steps if self._unit == "step" else self.episodes
        return f"after {count:,} {self._unit}{'s' * (count != 1)}"

    def __repr__(self) -> str:
        return f"Stage({self.steps:,} steps, {self.episodes:,} episodes)"

    def __deepcopy__(self, memo: Any) -> Stage:
        return self  # A snapshot of the agent would otherwise copy all the earlier ones.


def add_stage(agent: Agent, unit: str) -> None:
    """Append a snapshot to the agent's `history`, unless it has taken no step since the last."""
    if agent.history and agent.history[-1].steps == agent.steps:
        return
    values, q_values = _estimates(agent)
    if not agent.history:
        size = sum(2 * each.nbytes for each in (values, q_values) if each is not None)
        require_memory(STAGES * size, "The record", "Leave record=False.")
    stage = Stage(agent.snapshot(), values, q_values, agent.steps, len(agent.log), unit)
    agent.history = (*agent.history, stage)


def _estimates(agent: Agent) -> tuple[Array | None, Array | None]:
    """The agent's values and Q-table: by state on a model, and otherwise by observation."""
    values_of: Any = getattr(agent, "values", None)
    q_table, space = agent._q_table(), agent.input_space
    if not callable(values_of) or agent.has_memory:
        return None, None
    model = agent._resolved.model if hasattr(agent, "_resolved") else None
    if model is not None and model.observations is not None:
        q_values = None if q_table is None else q_values_by_state(agent, model)
        return values_by_state(agent, model), q_values
    if q_table is not None:
        return values_of(), q_table
    if isinstance(space, Discrete):
        return np.array(values_of(space.start + np.arange(space.n)), float), None
    return None, None


COLUMNS = {"step": np.int64, "length": np.int64, "return": np.float64, "truncated": np.bool_}


class EpisodeLog(Tabulated):
    """One row for each finished episode, in the order of `COLUMNS`.

    `step` is the agent's step count when the episode ended, `return` the undiscounted sum of its
    rewards, exploration included, and `truncated` whether a time limit stopped it.
    """

    def __init__(self) -> None:
        self._numbers = array("d")

    def __len__(self) -> int:
        return len(self._numbers) // len(COLUMNS)

    def add(self, step: int, length: int, total_reward: float, truncated: bool) -> None:
        """Record one episode."""
        self._numbers.extend((step, length, float(total_reward), bool(truncated)))

    def extend(self, rows: ArrayLike) -> None:
        """Record an (n, 4) table of episodes."""
        self._numbers.frombytes(np.asarray(rows, np.float64).reshape(-1, len(COLUMNS)).tobytes())

    def rows(self, first: int = 0) -> NDArray[np.float64]:
        """A copy of the episodes from number `first` on, as an (n, 4) table."""
        return np.frombuffer(self._numbers[first * len(COLUMNS) :]).reshape(-1, len(COLUMNS))

    def summary(self) -> str | None:
        """The mean return of the last 100 episodes, as a progress bar shows it."""
        recent = self._numbers[-100 * len(COLUMNS) :][2 :: len(COLUMNS)]
        return f"return {sum(recent) / len(recent):.4g}" if recent else None

    def _frame(self, formatter: LabelFormatter | None) -> pd.DataFrame:
        """The episodes as a DataFrame, indexed by their number."""
        import pandas as pd

        frame = pd.DataFrame(self.rows(), columns=list(COLUMNS))
        return frame.astype(COLUMNS).rename_axis("episode")
