"""The additions to the published algorithms that DQN and the policy-gradient agents share."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

from deep.agent import DeepAgent
from deep.checks import check_probability_schedule, check_rate
from deep.parts.novelty import Novelty
from deep.parts.observations import Array
from mdp._utils.checks import check_flag
from mdp.training.exploration import restart_horizon
from mdp.training.hyperparameters import ByKind, setting, settings
from mdp.training.schedules import Schedule, ScheduleLike

NO_BONUS = Schedule.constant(0)


@settings
class AgentWithAdditions(DeepAgent):
    """A deep agent with a count-based bonus, restarts, and a learning rate for dense layers."""

    #: The probability of taking the action with the greatest discounted count-based bonus.
    count_bonus: ScheduleLike = setting(NO_BONUS, check_probability_schedule)
    #: Where the problem has no time limit, truncate episodes after 1, 1, 2, 1, 1, 2, 1, 1, 4...
    #: times 1 / (1 - discount) steps, taken as 10 to 100.
    restarts: bool = setting(False, check_flag, fixed=True)
    #: Scales the learning rate of the dense layers, which need a smaller one than the embedding of
    #: a discrete observation. The default is 1 if a step size is given.
    dense_share: float = setting(1.0, check_rate, fixed=True)

    _addition_parts: ClassVar[tuple[str, ...]] = ("novelty",)

    def __post_init__(self) -> None:
        sizes = self.step_size, getattr(self, "critic_step_size", self.step_size)
        if isinstance(self.dense_share, ByKind) and not all(isinstance(x, ByKind) for x in sizes):
            self.dense_share = 1.0
        restarts_given = self.restarts is True
        bonus_given = not isinstance(self.count_bonus, ByKind)
        super().__post_init__()
        if self._resolved.is_team and restarts_given:
            raise ValueError("An env of many agents is not restarted: give it a time limit.")
        if not self.actions.discrete and not bonus_given:
            self.count_bonus = NO_BONUS
        self.novelty = Novelty(self.observations, self.actions.size)
        self._bonus()

    @property
    def visits(self) -> Array:
        """How often each action has been taken in each state, for discrete observations."""
        if not (self.novelty.exact and self.actions.discrete):
            raise AttributeError("visits are counted only for indices and discrete actions")
        return self.novelty.visits.copy()

    def _bonus(self) -> float:
        """The current probability of acting on the count bonus."""
        bonus: Any = self.count_bonus
        if not any(bonus.values):
            return 0.0
        if not self.actions.discrete:
            raise ValueError("A count bonus counts discrete actions: pass count_bonus=0.")
        return self._now(bonus)

    def _horizon(self) -> int:
        endless = not (self._resolved.is_team or self._resolved.time_limit)
        return restart_horizon(self.discount) if self.restarts and endless else 0

    @contextmanager
    def _training_context(self) -> Iterator[None]:
        self.collector.horizon = self._horizon()
        with super()._training_context():
            yield

    def _additions(self) -> list[str]:
        bonus: Any = self.count_bonus
        on = {
            "count_bonus": any(bonus.values),
            "restarts": self._horizon(),
            "dense_share": self.dense_share < 1,
        }
        return [name for name in on if on[name]] + super()._additions()

    def _state(self) -> dict[str, Any]:
        return super()._state() | {
            name: getattr(self, name).state() for name in self._addition_parts
        }

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        for name in self._addition_parts:
            if name in state:  # Without one, as in format 1, the part stays as it was built.
                getattr(self, name).restore(state[name])
