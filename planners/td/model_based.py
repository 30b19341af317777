"""Control that counts what it has seen, and plans on those counts between real steps."""

from typing import Any

import numpy as np

from mdp.builders.assemble import assemble
from mdp.checks import check_count, check_number
from mdp.model import MDP
from mdp.outcomes import Array
from mdp.problems import ProblemLike
from mdp.seeding import Seed
from mdp.training.schedules import ScheduleLike
from planners.td.learner import TabularLearner
from planners.td.memory import COUNT, PAIR, SUCCESSOR, Counts, Queue


class DynaQ(TabularLearner):
    """Q-learning that follows each real step with `planning_steps` imagined ones.

    The model remembers every outcome and how often it came, so it suits random worlds too.
    """

    def __init__(self, problem: ProblemLike, *, planning_steps: int = 10, **options: Any) -> None:
        super().__init__(problem, **options)
        self.planning_steps = check_count("planning_steps", planning_steps, least=0)
        self._rule = self._rule._replace(planning_steps=self.planning_steps)
        self._memory = self._memory._replace(counts=Counts.of(self._memory.table))


class PrioritizedSweeping(TabularLearner):
    """After each real step, back up the `planning_steps` pairs with the largest Bellman errors.

    A backup is the mean over the outcomes seen, so there is no step size. A change in a state's
    value queues the pairs that lead to it. Errors up to `threshold` are left alone.
    """

    def __init__(
        self,
        problem: ProblemLike,
        *,
        seed: Seed = None,
        discount: float | None = None,
        epsilon: ScheduleLike | None = None,
        temperature: ScheduleLike | None = None,
        initial: float = 0.0,
        planning_steps: int = 5,
        threshold: float = 0.0,
    ) -> None:
        super().__init__(
            problem,
            seed=seed,
            discount=discount,
            epsilon=epsilon,
            temperature=temperature,
            initial=initial,
        )
        self.planning_steps = check_count("planning_steps", planning_steps)
        self.threshold = check_number("threshold", threshold, least=0)
        self._rule = self._rule._replace(
            planning_steps=self.planning_steps, threshold=self.threshold
        )
        table = self._memory.table
        self._memory = self._memory._replace(counts=Counts.of(table), queue=Queue.of(table))


class RMax(PrioritizedSweeping):
    """Explore by optimism: a pair tried fewer than `known_after` times is worth the most possible.

    That is `max_reward / (1 - discount)`, so acting greedily seeks out what is unknown. It replans
    by prioritised sweeping when a pair becomes known, and whenever its count doubles. The policy
    that is scored has no optimism: it is optimal for the model of all the steps seen.

    Args:
        max_reward: A bound on a pair's mean reward. An MDP supplies it; an env needs it given.
    """

    def __init__(
        self,
        problem: ProblemLike,
        *,
        seed: Seed = None,
        discount: float | None = None,
        known_after: int = 50,
        max_reward: float | None = None,
        planning_steps: int = 100,
    ) -> None:
        if max_reward is None:
            if not isinstance(problem, MDP):
                raise ValueError("on an env, RMax needs max_reward: the most that a step can pay")
            max_reward = problem.rewards[problem.available].max()
        super().__init__(
            problem, seed=seed, discount=discount, epsilon=0, planning_steps=planning_steps
        )
        if self.discount == 1:
            raise ValueError("RMax needs a discount below 1, to bound a value: pass discount=0.99")
        self.known_after = check_count("known_after", known_after)
        self.max_reward = check_number("max_reward", max_reward)
        best = max(self.max_reward, 0.0) / (1 - self.discount)
        self._memory.table.q[:-1] = best
        self._rule = self._rule._replace(known_after=self.known_after, threshold=1e-9 * best)

    def _estimates(self) -> Array:
        from planners.exact import solve

        counts, q = self._memory.counts, self._memory.table.q[:-1]
        if counts is None or not counts.size[0]:
            return np.zeros(q.shape)
        solved = solve(_counted_model(counts, len(q), q.shape[1], self.discount)).q_values
        tried = np.isfinite(solved)
        # An action that was never tried ranks below all that were.
        return np.where(tried, solved, np.nextafter(min(solved[tried].min(), 0.0) * 2, -1))


def _counted_model(counts: Counts, n_states: int, n_actions: int, discount: float) -> MDP:
    """The model that the counts describe, in which a state that was never left is terminal."""
    pairs, successors, seen = counts.outcomes[: counts.size[0], [PAIR, SUCCESSOR, COUNT]].T
    states, actions = np.divmod(pairs, n_actions)
    ended = successors == n_states
    return assemble(
        states,
        actions,
        np.where(ended, states, successors),
        seen / counts.tries[pairs],
        counts.rewards[: counts.size[0]],
        ended,
        state_labels=range(n_states),
        action_labels=range(n_actions),
        discount=discount,
        terminal=np.bincount(states, minlength=n_states) == 0,
    )
