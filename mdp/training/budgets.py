"""How long one call of `Agent.learn` lasts."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mdp._utils.checks import check_count
from mdp.envs.stepper import training_limit
from mdp.errors import warn
from mdp.training.history import STAGES
from mdp.training.schedules import Episodes

if TYPE_CHECKING:
    from mdp.training.agent import Agent

UNLIMITED = 2**62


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

    def set_total(self, total: int | None) -> None:
        """Fix what the agent's schedules run over, and warn once if this budget goes past it."""
        agent = self._agent
        if total is None and agent.total is None and self.size:
            total = self.start + self.size
        if total is not None:
            by_episode = self.in_episodes or isinstance(total, Episodes)
            total = check_count("total", total)
            agent.total = Episodes.of(total, agent.log) if by_episode else total
        by_episode = isinstance(agent.total, Episodes)
        # A budget in the other unit is known only to go on from here.
        end = len(agent.log) if by_episode else agent.steps
        end += self.size if by_episode == self.in_episodes else 1
        past = agent.total and self.size and end > agent.total
        if past and not agent._warned and agent._has_schedules():
            agent._warned = True
            warn(
                f"learning goes past the {agent.total:,} {'episodes' if by_episode else 'steps'} "
                "that the schedules run over, so they hold their last values. To learn in parts, "
                "pass total= to the first call"
            )


def require_episodes(agent: Agent) -> None:
    """Refuse to wait for ever for an agent that logs none."""
    if agent.log or agent.steps <= 1000:
        return
    problem, envs = agent._resolved, getattr(agent, "envs", 1)
    longest = problem.time_limit or training_limit(problem.shown_model)
    if agent.steps > 2 * longest * (envs if isinstance(envs, int) else 1):
        raise ValueError(
            f"{type(agent).__name__} has logged no episode in {agent.steps:,} steps. Give its "
            "budget in steps, or call self.log.add at the end of each episode"
        )
