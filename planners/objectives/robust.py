"""The best worst case, when nature may move each pair's probabilities (Iyengar 2005)."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mdp._utils.arrays import Array, frozen
from mdp._utils.progress import Progress
from mdp.errors import ConvergenceError
from mdp.io.frames import Spelling, policy_frame
from mdp.io.results import Tabulated
from mdp.linalg.total_reward import TotalReward, expectation
from mdp.models.model import MDP
from mdp.policies.tabular import TabularPolicy
from planners.exact.greedy import check_model
from planners.exact.solve import solve
from planners.exact.sparse_model import SparseModel, max_abs
from planners.objectives.uncertainty_sets import Nature, within_confidence, within_radius

_MOST_ROUNDS = 1_000
_MARGIN = 1e-9  # A share of the largest reward.


@dataclass(frozen=True, eq=False, repr=False)
class RobustSolution(Tabulated):
    """A plan, and what it is guaranteed to earn.

    Attributes:
        values: (S,) The policy earns at least this in every model that was allowed for, and no
            policy's guarantee is better by more than rounding.
        assumptions: What the guarantee rests on, in words.
    """

    model: MDP
    values: Array
    policy: TabularPolicy
    assumptions: str

    @property
    def start_value(self) -> float:
        """The guarantee from the model's start."""
        return expectation(self.model.start, self.values)

    def _frame(self, spell: Spelling | None) -> Any:
        return policy_frame(self.policy, spell, {"value": self.values})

    def __repr__(self) -> str:
        return f"RobustSolution(earns at least {self.start_value:.6g})\n{self.assumptions}"


def robust(
    model: MDP,
    *,
    radius: Any = None,
    confidence: float | None = None,
    reward_range: tuple[float, float] | None = None,
) -> RobustSolution:
    """Solve V(s) = max over a of min over p of E_p[reward + discount * V(next)].

    Nature picks p within an L1 distance of the model's probabilities. Its best reply moves half
    that distance from the best outcomes to the worst state, even one that the pair was never seen
    to reach. Give one of `radius` and `confidence`.

    Args:
        radius: The distance, from 0 to 2: one number, or one for each state and action.
        confidence: For a model from `estimate_model`, the chance with which the guarantee is to
            hold in the world that wrote the log. Each pair's distance, and the doubt about its
            reward, then follow from its count.
        reward_range: With `confidence`, the least and the most that a step can pay. By default,
            those in the log.
    """
    check_model(model)
    if (radius is None) == (confidence is None):
        raise ValueError("give one of radius, such as 0.1, and confidence, such as 0.95")
    if confidence is not None:
        nature = within_confidence(model, confidence, reward_range)
    elif reward_range is not None:
        raise ValueError("reward_range goes with confidence: a radius leaves the rewards alone")
    else:
        nature = within_radius(model, radius)
    if not nature.budgets.any():
        best = solve(model)
        values = frozen(best.values - 2 * best.error_bounds)
        return RobustSolution(model, values, best.policy, nature.assumptions)

    # Where errors do not fade, the plan is made for slightly smaller rewards. If it then holds
    # with room to spare, it holds however long nature draws an episode out.
    margin = 0.0 if nature.contraction < 1 else _MARGIN * nature.largest_reward
    sparse = SparseModel.of(model)
    values, policy = _iterate(nature, sparse, margin)
    backed_up = np.where(policy >= 0, nature.reply(values).q[policy], 0.0)
    rounding = 4 * sparse.rounding_error(max_abs(values) + nature.largest_reward)
    shortfall = float((values - backed_up)[policy >= 0].max()) + rounding
    if nature.contraction < 1:
        values = values - (policy >= 0) * max(shortfall, 0.0) / (1 - nature.contraction)
    elif shortfall >= 0:
        raise _endless()
    actions = np.where(policy >= 0, policy % model.n_actions, -1)
    return RobustSolution(
        model, frozen(values), TabularPolicy(actions, model=model), nature.assumptions
    )


def _iterate(nature: Nature, sparse: SparseModel, margin: float) -> tuple[Array, Array]:
    """Policy iteration, in which nature runs its own against each policy (Hoffman and Karp)."""
    values = np.zeros(sparse.n_states)
    for _ in range(5 if nature.contraction < 1 else min(10 * sparse.n_states, 1_000)):
        policy = sparse.argmax(q := nature.reply(values).q)
        values = np.where(policy >= 0, q[policy] - margin, 0.0)
    live, reply = policy >= 0, nature.reply(values)
    with Progress("robust", unit="round") as progress:
        for _ in range(_MOST_ROUNDS):
            values = TotalReward(reply.chain(policy, margin), sparse.discount).values(values)
            if not np.isfinite(values).all():
                raise _endless()
            reply = nature.reply(values)
            tie = 16 * sparse.rounding_error(max_abs(values) + nature.largest_reward)
            if (values - reply.q[policy] + margin)[live].max() <= tie:
                policy, before = sparse.argmax(reply.q, policy, tie), policy
                if np.array_equal(policy, before):
                    break
            progress.update()
    return values, policy


def _endless() -> ConvergenceError:
    return ConvergenceError(
        "nothing can be guaranteed at discount 1, since nature can draw an episode out without "
        "limit: use a discount below 1, a smaller radius or more data"
    )
