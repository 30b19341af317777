"""The uniformly random policy, the baseline for any kind of problem."""

from typing import Any

import numpy as np
from gymnasium import Space, spaces

from mdp._utils.arrays import Array
from mdp._utils.spaces import Numbering, batch_size
from mdp.envs.problem import Problem, ProblemLike
from mdp.policies.functions import stack_actions
from mdp.policies.policy import Context, Policy, sample
from mdp.policies.pomdp import MemorylessPolicy
from mdp.policies.tabular import TabularPolicy


def uniform_random(problem: ProblemLike, *, seed: int | None = None) -> Policy:
    """Each available action with the same probability."""
    problem = Problem.of(problem)
    if problem.model is not None:
        return TabularPolicy.uniform(problem.model)
    if problem.pomdp is not None and isinstance(problem.action_space, spaces.Discrete):
        available = problem.pomdp._available_actions
        return MemorylessPolicy(problem.pomdp, available / available.sum(axis=1, keepdims=True))
    return _UniformOverSpace(problem.action_space)


class _UniformOverSpace(Policy):
    """Samples an env's action space, within the mask if there is one."""

    def __init__(self, space: Space[Any]) -> None:
        self._space = space

    def act(self, observations: Any, context: Context) -> Array:
        space, n = self._space, batch_size(observations)
        if isinstance(space, spaces.Discrete):
            weights = np.ones((n, space.n)) if context.mask is None else context.mask
            return sample(weights, context.rng) + space.start
        if context.mask is not None:
            masks = np.split(context.mask, np.cumsum(Numbering(space).shape)[:-1], axis=1)
            actions = np.column_stack([sample(mask, context.rng) for mask in masks])
            return actions + getattr(space, "start", 0)
        space.seed(int(context.rng.integers(2**63)))
        return stack_actions(space, [space.sample() for _ in range(n)])
