"""What `Agent.learn(record=True)` keeps."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium.spaces import Discrete

from mdp._utils.arrays import Array
from mdp._utils.checks import require_memory
from mdp.policies.policy import Policy

if TYPE_CHECKING:
    from mdp.training.agent import Agent

STAGES = 100


@dataclass(frozen=True, eq=False, repr=False)
class Stage:
    """An agent part of the way through a recorded run.

    Attributes:
        policy: Its `snapshot`.
        values: What it believed each state to be worth, or None if they cannot be listed.
        q_values: The same for each action, if it keeps a table of them.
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
    """Add the agent as it stands to its `history`, unless it has taken no step since the last."""
    if agent.history and agent.history[-1].steps == agent.steps:
        return
    believes: Any = getattr(agent, "values", None)
    values, space = None, agent._reads
    if (q_values := agent._q_table()) is not None:
        values = believes()
    elif callable(believes) and isinstance(space, Discrete):
        values = np.array(believes(space.start + np.arange(space.n)), float)
    if not agent.history:
        size = sum(2 * each.nbytes for each in (values, q_values) if each is not None)
        require_memory(STAGES * size, "The record", "Leave record=False.")
    stage = Stage(agent.snapshot(), values, q_values, agent.steps, len(agent.log), unit)
    agent.history = (*agent.history, stage)
