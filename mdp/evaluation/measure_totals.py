"""What a policy earns of each measure, and how it stands to each group of states."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from mdp._utils.arrays import Array
from mdp.evaluation.exact import LimitedScore, UnlimitedScore
from mdp.linalg.total_reward import TotalReward, expectation
from mdp.models.model import MDP


class ExactMeasures:
    """The figures that follow from an exact score. Each is computed when it is first read."""

    def __init__(
        self, score: UnlimitedScore | LimitedScore, model: MDP, blind: Array | None
    ) -> None:
        """`blind` marks the states from which the policy can reach one it has no action for."""
        self._score, self.model, self._blind = score, model, False if blind is None else blind

    @cached_property
    def columns(self) -> dict[str, Array]:
        """Each measure's expected total from each state."""
        scores = {x: self._score.on(self.model.replace(rewards=x)) for x in self.model.measures}
        return {name: np.where(self._blind, np.nan, x.values) for name, x in scores.items()}

    @cached_property
    def totals(self) -> dict[str, float]:
        return {name: expectation(self.model.start, x) for name, x in self.columns.items()}

    @cached_property
    def visits(self) -> dict[str, float]:
        groups = self.model.groups.items()
        return {name: float(self._score.occupancy[members].sum()) for name, members in groups}

    @cached_property
    def chances(self) -> dict[str, float]:
        groups = self.model.groups.items()
        return {name: min(max(self._chance(members), 0.0), 1.0) for name, members in groups}

    def _chance(self, members: Array) -> float:
        model, score, stored = self.model, self._score, self.model.outcomes
        if not (members.any() and model.start[~members].any()):
            return float(members.any())
        # An outcome that ends the episode in the group has reached it too.
        hits = stored.probabilities * members[stored.next_states()]
        entering = np.bincount(stored.pairs(), hits, model.available.size)
        entering = entering.reshape(model.available.shape) * ~members[:, None]
        if isinstance(score, UnlimitedScore):
            chain = score.totals.chain.terminating_at(members)
            totals = TotalReward(replace(chain, rewards=(score.table * entering).sum(axis=1)), 1.0)
            return expectation(model.start, np.where(members, 1.0, totals.values(atol=1e-290)))
        reached, outside = model.start[members].sum(), model.start * ~members
        for table, chain, _ in score.steps():
            reached += outside @ (table * entering).sum(axis=1)
            outside = (outside @ chain.transitions) * ~members
            if outside.sum() <= 1e-17 * reached:
                break
        return float(reached)
