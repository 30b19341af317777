"""How long one call of `Agent.learn` lasts, and what is kept of it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from mdp.checks import check_count
from mdp.outcomes import Array
from mdp.policy import Policy

if TYPE_CHECKING:
    from mdp.agent import Agent

UNLIMITED = 2**62
STAGES = 100


class Budget:
    """A number of steps, or of episodes, counted from where the agent stands."""

    def __init__(self, agent: Agent, steps: int | None, episodes: int | None) -> None:
        if (steps is None) == (episodes is None):
            raise ValueError("give one budget: steps, or episodes=")
        self._agent, self.in_episodes = agent, steps is None
        self.unit = "episode" if self.in_episodes else "step"
        self.size = check_count(f"{self.unit}s", episodes if steps is None else steps, least=0)
        self.start = self._clock()

    def _clock(self) -> int:
        return len(self._agent.log) if self.in_episodes else self._agent.steps

    @property
    def spent(self) -> int:
        """How much of it has been used."""
        return self._clock() - self.start

    def next_stop(self, recording: bool) -> int:
        """What will have been spent at the next stage of a record, or else at the end."""
        stride = -(-self.size // STAGES) if recording else self.size
        return min((self.spent // stride + 1) * stride, self.size)


@dataclass(frozen=True, eq=False, repr=False)
class Stage:
    """An agent part of the way through a recorded run.

    Attributes:
        policy: Its `snapshot`.
        values: What it believed each state to be worth, or None if it has no such table.
        unit: What the run's budget counted: "step" or "episode".
    """

    policy: Policy
    values: Array | None
    steps: int
    episodes: int
    unit: str

    def __str__(self) -> str:
        count = self.steps if self.unit == "step" else self.episodes
        return f"after {count:,} {self.unit}{'s' * (count != 1)}"

    def __repr__(self) -> str:
        return f"Stage({self.steps:,} steps, {self.episodes:,} episodes)"

    def __deepcopy__(self, memo: Any) -> Stage:
        return self  # A snapshot of the agent would otherwise copy all the earlier ones.
