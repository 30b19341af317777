"""The best reward for each step, in the long run."""

from dataclasses import dataclass

import numpy as np

from mdp.chains.long_run import gain_and_bias
from mdp.chains.totals import expectation
from mdp.model import MDP
from mdp.outcomes import Array, frozen
from mdp.progress import Progress
from mdp.tabular import TabularPolicy
from planners.exact.choices import Choices, fingerprint, magnitude, taken
from planners.exact.one_step import check_model, policy_of


@dataclass(frozen=True, eq=False, repr=False)
class AverageRewardSolution:
    """A policy with the highest gain in every state.

    Attributes:
        gain: (S,) The long-run reward a step. It differs between states only if some cannot
            reach others, and an episode that has ended gains 0.
        bias: (S,) The policy's total reward in excess of its gain. Its long-run mean is 0.
        iterations: How many times the policy was improved.
    """

    model: MDP
    gain: Array
    bias: Array
    policy: TabularPolicy
    iterations: int

    @property
    def start_gain(self) -> float:
        """The expected gain from the first state."""
        return expectation(self.model.start, self.gain)

    def __repr__(self) -> str:
        return f"AverageRewardSolution(gain {self.start_gain:.6g} a step from the start)"


def average_reward(model: MDP) -> AverageRewardSolution:
    """Maximise the long-run reward a step, ignoring the model's discount.

    This is Howard's policy iteration with exact evaluation, in the form that is right on periodic
    and multichain models. It solves g = max P g and g + h = max (r + P h), where the second
    maximum is over the actions that attain the first.
    """
    choices = Choices.of(check_model(model).replace(discount=1.0))
    gain, bias, pairs, iterations = best_gain(choices)
    policy = policy_of(pairs, model)
    return AverageRewardSolution(model, frozen(gain), frozen(bias), policy, iterations)


def best_gain(choices: Choices) -> tuple[Array, Array, Array, int]:
    """The gain, bias and pairs of a gain-optimal policy, and the number of improvements."""
    policy = choices.best(np.where(choices.offered, choices.rewards, -np.inf))
    seen: set[bytes] = set()
    with Progress("average reward", unit="iteration") as progress:
        while True:
            seen.add(fingerprint(policy))
            gain, bias = gain_and_bias(choices.chain(policy))
            # First head for a better gain; only among equal gains does the bias decide.
            ahead = np.where(choices.offered, choices.matrix @ np.append(gain, 0.0), -np.inf)
            tie = 64 * choices.rounding(magnitude(taken(choices.rewards, policy)))
            improved = choices.best(ahead, policy, tie)
            if np.array_equal(improved, policy):
                q = np.where(
                    ahead >= gain[choices.owners] - 2 * tie, choices.action_values(bias), -np.inf
                )
                improved = choices.best(q, policy, tie + 4 * choices.rounding(magnitude(bias)))
            if fingerprint(improved) in seen:
                return gain, bias, policy, len(seen) - 1
            policy = improved
            progress.update()
