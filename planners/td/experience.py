"""The steps of a fixed policy, drawn a block at a time for the prediction methods."""

from typing import Any, Protocol

import numpy as np
from gymnasium.vector.utils import concatenate, create_empty_array

from mdp.adapters import as_policy
from mdp.asking import policy_table
from mdp.errors import PolicyError
from mdp.model import MDP
from mdp.outcomes import Array
from mdp.policy import Context, Policy, checked_probabilities
from mdp.problems import ProblemLike
from mdp.seeding import Seed, spawn
from planners.sampling import Steps, chain_of, draw_episodes
from planners.td.envs import NumberedEnv


class Experience(Protocol):
    """A source of steps.

    Attributes:
        shape: How the values of its numbered states are laid out for the user.
    """

    shape: tuple[int, ...]

    def fill(self, out: Steps, episodes: int, enough: int) -> int:
        """Write steps as `draw_episodes` does, and return how many."""


def experience(policy: Any, problem: ProblemLike, behavior: Any, seed: Seed) -> Experience:
    """The steps of `behavior`, or of `policy` if that is None, weighted towards `policy`."""
    policies = [as_policy(x, problem) for x in (policy, behavior) if x is not None]
    if policy is None or any(each.uses_step for each in policies):
        raise PolicyError("to give each state one value, pass a policy that does not use the step")
    tabulated = all(each.has_probabilities for each in policies)
    if behavior is not None and not tabulated:
        raise PolicyError("importance sampling needs both policies to define probabilities")
    if isinstance(problem, MDP) and tabulated:
        return _OnModel(policies, problem, seed)
    return _OnEnv(policies, problem, seed)


def _uncovered(state: Any, action: Any) -> PolicyError:
    return PolicyError(
        f"in state {state!r} the policy takes action {action!r} and the behavior never does, so "
        "its steps cannot estimate the policy's values. Use a behavior that explores"
    )


class _OnModel:
    def __init__(self, policies: list[Policy], model: MDP, seed: Seed) -> None:
        tables = [policy_table(each, model) for each in policies]
        target, behavior = tables[0], tables[-1]
        for state, action in np.argwhere((target > 0) & (behavior == 0)):
            raise _uncovered(model.state_labels[state], model.action_labels[action])
        self.shape: tuple[int, ...] = (model.n_states,)
        self._chain = chain_of(model, behavior, target)
        self._place = np.array([-1, 0])
        (self._rng,) = spawn(seed, 1)

    def fill(self, out: Steps, episodes: int, enough: int) -> int:
        return draw_episodes(*self._chain, self._place, episodes, enough, self._rng, out)


class _OnEnv:
    def __init__(self, policies: list[Policy], problem: ProblemLike, seed: Seed) -> None:
        self._policies, self._env = policies, NumberedEnv(problem)
        self.shape: tuple[int, ...] = self._env.numbering.shape
        self._state = -1
        (self._rng,) = spawn(seed, 1)

    def fill(self, out: Steps, episodes: int, enough: int) -> int:
        env = self._env
        for count in range(1, len(out.states) + 1):
            state = env.reset(self._rng) if self._state < 0 else self._state
            action = self._policies[-1](env.observation, mask=env.mask, rng=self._rng)
            column = env.column(action)
            ratio = self._ratio(column) if len(self._policies) > 1 else 1.0
            successor, reward, last = env.step(column)
            for array, value in zip(out, (state, reward, successor, last, ratio), strict=True):
                array[count - 1] = value
            self._state, episodes = -1 if last else successor, episodes - last
            if last and (episodes == 0 or count >= enough):
                break
        return count

    def _ratio(self, column: int) -> float:
        env = self._env
        space = env.env.observation_space
        room: Any = create_empty_array(space, 1)
        batch = concatenate(space, [env.observation], room)
        context = Context(self._rng, None if env.mask is None else env.mask[None])

        def chances(policy: Policy) -> Array:
            return checked_probabilities(policy, batch, context, env.n_actions)[0]

        target, behavior = map(chances, self._policies)
        for action in np.flatnonzero((target > 0) & (behavior == 0)):
            raise _uncovered(env.observation, int(action) + env.action_start)
        return target[column] / behavior[column]
