"""The returns that a sample may have missed, for which its confidence interval must allow.

The bounds on a return are usually too remote for that: a hundred episodes would never rule out
falling off a cliff at every step. So the interval allows for an average episode in which one
outcome is the best that the policy can get, and for one in which it is the worst.
"""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from mdp._utils.arrays import Array, concatenate_ranges
from mdp._utils.statistics import UNBOUNDED, Range, mean_interval
from mdp.envs.model_env import Env, POMDPEnv, check_wrappers, model_of
from mdp.errors import ModelError
from mdp.models.model import MDP
from mdp.models.stages import StagedOutcomes


class ReturnRange(NamedTuple):
    """The range of what one outcome can change in a return, and the bounds on a return."""

    changes: Range = UNBOUNDED
    bounds: Range = UNBOUNDED

    @staticmethod
    def of(rewards: Array, terminated: Array, discount: float, steps: int) -> "ReturnRange":
        """From the rewards of the possible outcomes, in episodes of at most `steps` steps."""
        weight = steps if discount == 1 else min(steps, 1 / (1 - discount))
        during, last = rewards[~terminated], rewards[terminated]
        least = weight * during.min(initial=0) + last.min(initial=0)
        greatest = weight * during.max(initial=0) + last.max(initial=0)
        # An outcome adds its own reward, and may forfeit the one with which the episode would end.
        worst = rewards.min(initial=0) - last.max(initial=0)
        best = rewards.max(initial=0) - last.min(initial=0)
        return ReturnRange((worst, best), (least, greatest))

    @staticmethod
    def of_pairs(model: MDP, pairs: Array, discount: float, steps: int) -> "ReturnRange":
        """For a policy that takes only these state-action pairs, as rows `s * A + a`."""
        if isinstance(stored := model.outcomes, StagedOutcomes):
            return ReturnRange.of(*stored.extreme_rewards(pairs), discount, steps)
        firsts = stored.indptr[pairs].astype(np.int64)
        counts = stored.indptr[pairs + 1] - firsts
        outcomes = concatenate_ranges(firsts, counts)
        rewards = stored.rewards_at(np.repeat(pairs, counts), outcomes)
        terminated = stored.successors[outcomes] == model.n_states
        return ReturnRange.of(rewards, terminated, discount, steps)

    @staticmethod
    def of_env(env: Env, discount: float, steps: int) -> "ReturnRange":
        """From the env's model or transition table. The range is unknown if it has neither."""
        table = _transition_table(env)
        return ReturnRange() if table is None else ReturnRange.of(*table[:2], discount, steps)

    def interval(self, returns: Array) -> Range:
        """The 95% confidence interval for the mean of returns that are not known to be constant."""
        mean = float(returns.mean())
        extremes = (mean + self.changes[0], mean + self.changes[1])
        if not returns.any():  # They show no scale at all.
            if self.bounds == UNBOUNDED:
                return UNBOUNDED
            extremes = self.bounds
        elif np.ptp(returns) == 0:  # They show no spread, so allow for one of their own size.
            worst, best = (0, 0) if self.changes == UNBOUNDED else self.changes
            extremes = (mean + min(worst, -abs(mean)), mean + max(best, abs(mean)))
        _, low, high = mean_interval(returns, bounds=self.bounds, extremes=extremes)
        return float(low), float(high)


def is_deterministic(env: Env) -> bool:
    """Whether the env has a model or a table, with one start and one outcome for each action."""
    table = _transition_table(env)
    return table is not None and table[2]


def _transition_table(env: Env) -> tuple[Array, Array, bool] | None:
    """Each outcome's reward, whether it terminates, and whether the env is deterministic."""
    core: Any = env.unwrapped
    with suppress(ModelError, AttributeError, TypeError, ValueError):
        check_wrappers(env, "")
        if model := core.pomdp.model if isinstance(core, POMDPEnv) else model_of(env):
            stored = model.outcomes
            is_certain = stored.counts.max() == 1 and np.count_nonzero(model.start) == 1
            is_certain &= not isinstance(core, POMDPEnv)
            if isinstance(stored, StagedOutcomes):
                return *stored.extreme_rewards(np.flatnonzero(model.available)), bool(is_certain)
            return stored.each_reward(), stored.terminated(), bool(is_certain)
        outcomes = [x for row in core.P.values() for listed in row.values() for x in listed]
        probabilities, _, rewards, terminated = zip(*outcomes, strict=True)
        is_certain = min(probabilities) == 1 == np.max(getattr(core, "initial_state_distrib", 0))
        return np.array(rewards), np.array(terminated, bool), bool(is_certain)
    return None
