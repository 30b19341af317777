"""A model estimated from logged or sampled transitions."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

from mdp._utils.arrays import Array
from mdp.models.model import MDP


@dataclass(frozen=True, eq=False, repr=False)
class EstimatedMDP(MDP):
    """An MDP estimated from data, with the counts behind the estimate.

    It stays one when it is changed or saved. Results on it are marked as estimates, and `solve`,
    `evaluate` and `regret` give 95% intervals for the problem that the data came from.

    Attributes:
        counts: The (S, A) number of times that each action was tried in each state.
        dead_ends: The boolean (S,) array of the states that the log enters without the episode
            ending, and never leaves. They are terminal in the model.
        report: The counts, and what was done about untried actions and dead ends, in words.
    """

    counts: Array = field(kw_only=True)
    dead_ends: Array = field(kw_only=True)
    report: str = field(kw_only=True)
    # The (S, A) mean rewards, and the smallest and the largest reward of any one step.
    _logged_rewards: tuple[Array, float, float] | None = field(default=None, kw_only=True)
    # The (S, A) standard deviation of the rewards, and of each measure, around the outcomes' means.
    _reward_noise: Array | None = field(default=None, kw_only=True)
    _measure_noise: Mapping[str, Array] = field(default_factory=dict, kw_only=True)
    # The number of episodes from which `start` was estimated, or None if it was given.
    _start_samples: int | None = field(default=None, kw_only=True)
    _estimated: ClassVar[bool] = True

    @classmethod
    def _of(cls, model: MDP, **facts: Any) -> "EstimatedMDP":
        return cls(**model._fields(), **facts)

    @property
    def untried(self) -> Array:
        """The boolean (S, A) array of the actions that a non-terminal state has no data for."""
        return ~self.available & ~self.terminal[:, None]

    def __repr__(self) -> str:
        return f"{super().__repr__()}\n{self.report}"
