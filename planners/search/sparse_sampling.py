"""Sparse sampling (Kearns, Mansour and Ng 2002): lookahead with a few samples of each action."""

from typing import Any

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.checks import check_count, require_memory
from mdp.training.hyperparameters import setting, settings
from planners.search.online import Decision, OnlineSearch, unique_states


@settings
class SparseSampling(OnlineSearch):
    """Q(s, a) is the mean of r + discount * max Q(s', .) over `width` samples, to a fixed depth.

    The cost does not depend on the number of states. Equal states at one depth share their samples,
    so where paths merge, as in a small model, the cost is linear in the depth.

    Args:
        width: The number of samples for each state and action: 30, or 2 on a Dynamics.
        horizon: The maximum depth: by default the step at which discount^step is 0.01, but at most
            100.
        budget: The maximum number of simulated steps, which may limit the depth; `search` reports
            the depth reached. By default 100,000, or 2,000 on a Dynamics.
    """

    width: int = setting(None, check_count)
    horizon: int = setting(None, check_count)
    budget: int = setting(None, check_count)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.width = self.width or (30 if self.has_probabilities else 2)
        self.horizon = self.horizon or self._default_horizon()
        one_level = self.width * self._simulator.n_actions
        self.budget = self.budget or max(100_000 if self.has_probabilities else 2000, one_level)
        self._check_budget()

    def _check_budget(self) -> None:
        check_count("budget", self.budget, least=self.width * self._simulator.n_actions)
        require_memory(64 * self.budget, f"A budget of {self.budget:,} steps")

    def _search(self, state: Any, rng: np.random.Generator) -> Decision:
        self._check_budget()  # `width` and `budget` may be assigned one after the other.
        states, calls = np.asarray(state)[None], 0
        levels: list[tuple[Array, Array, Array]] = []
        # Forward pass: sample one level of the tree at a time. A child of -1 is termination.
        while len(states) and len(levels) < self.horizon:
            available = self._simulator.available(states)
            rows, actions = np.repeat(np.nonzero(available), self.width, axis=1)
            if calls + len(rows) > self.budget:
                break
            next_states, rewards, terminated = self._simulator.step(states[rows], actions, rng)
            children = np.full(len(rows), -1)
            states, children[~terminated] = unique_states(next_states[~terminated])
            levels.append((available, rewards, children))
            calls += len(rows)

        # Backward pass: backward induction on the sampled tree.
        values = np.zeros(len(states))
        for available, rewards, children in reversed(levels):
            returns = rewards + self.discount * np.append(values, 0.0)[children]
            q_values = np.full(available.shape, -np.inf)
            q_values[available] = returns.reshape(-1, self.width).mean(axis=1)
            values = q_values.max(axis=1)
        action = int(q_values[0].argmax()) + self.action_start
        return Decision(action, q_values[0], calls, len(levels))
