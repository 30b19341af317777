"""The steps of a fixed policy, drawn a block at a time for the prediction methods."""

from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Discrete

from mdp._utils.arrays import Array
from mdp._utils.kernels import index32, kernel, signed
from mdp._utils.seeding import Seed, spawn
from mdp.envs.problem import Problem
from mdp.envs.stepper import ask, choose, training_limit
from mdp.errors import PolicyError
from mdp.models.model import MDP
from mdp.models.sampling import Sampler, behavior_sampler, draw_outcome, draw_start
from mdp.policies.conversion import as_policy
from mdp.policies.policy import Policy
from mdp.policies.query import policy_table
from planners.tabular.parts.envs import NumberedEnv


class StepBlock(NamedTuple):
    """Whole episodes, one after another, with an entry for each step.

    Attributes:
        successors: The next state, or the number of states if the episode terminated.
        last: Whether the episode stops here. If it was cut, its successor still has a value.
        ratios: The action's probability under the target policy over the behaviour policy's.
    """

    states: Array
    rewards: Array
    successors: Array
    last: Array
    ratios: Array

    @classmethod
    def empty(cls, size: int) -> "StepBlock":
        """Room for `size` steps."""
        kinds = (np.uint32, np.float64, np.uint32, np.bool_, np.float64)
        return cls(*(np.empty(size, kind) for kind in kinds))


def episodes_of(policy: Any, problem: Problem, behavior: Any, seed: Seed) -> "_OnModel | _OnEnv":
    """The steps of `behavior`, or of `policy` if that is None, weighted towards `policy`.

    The result has `fill`, which does what `_draw_episodes` does, and the `shape` of the values.
    """
    policies = [as_policy(x, problem) for x in (policy, behavior) if x is not None]
    if policy is None or any(each.uses_step or each.has_memory for each in policies):
        raise PolicyError(
            "to give each state one value, pass a policy that does not use the step or memory"
        )
    tabulated = all(each.has_probabilities for each in policies)
    if behavior is not None and not (tabulated and isinstance(problem.action_space, Discrete)):
        raise PolicyError(
            "importance sampling needs both policies to define probabilities, of Discrete actions"
        )
    if problem.model and tabulated:
        return _OnModel(policies, problem.model, seed)
    if problem.model:  # The values are the states', whatever they show.
        problem = Problem(problem.model.replace(observations=None))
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
        self._chain = *behavior_sampler(model, behavior, target), min(training_limit(model), 2**62)
        self._place = np.array([-1, 0])
        (self._rng,) = spawn(seed, 1)

    def fill(self, out: StepBlock, episodes: int, enough: int) -> int:
        return _draw_episodes(*self._chain, self._place, episodes, enough, self._rng, out)


class _OnEnv:
    def __init__(self, policies: list[Policy], problem: Problem, seed: Seed) -> None:
        self._policies, self._env = policies, NumberedEnv(problem)
        self.shape: tuple[int, ...] = self._env.states.shape
        self._state = -1
        (self._rng,) = spawn(seed, 1)

    def fill(self, out: StepBlock, episodes: int, enough: int) -> int:
        env = self._env
        for count in range(1, len(out.states) + 1):
            state = env.reset(self._rng) if self._state < 0 else self._state
            (action,) = choose(self._policies[-1], [env.stepper], self._rng)
            ratio = self._ratio(action) if len(self._policies) > 1 else 1.0
            reward, successor, _ = env.step(action)
            last = not env.stepper.running
            for array, value in zip(out, (state, reward, successor, last, ratio), strict=True):
                array[count - 1] = value
            self._state, episodes = -1 if last else successor, episodes - last
            if last and (episodes == 0 or count >= enough):
                break
        return count

    def _ratio(self, action: int) -> float:
        stepper, actions = self._env.stepper, self._env.actions
        questions = (ask(each, [stepper], self._rng) for each in self._policies)
        target, behavior = (question.probabilities()[0] for question in questions)
        for column in np.flatnonzero((target > 0) & (behavior == 0)).tolist():
            raise _uncovered(stepper.observation, actions.action(column))
        return target[actions(action)] / behavior[actions(action)]


@kernel
def _draw_episodes(
    chain: Sampler,
    ratios: Array,
    time_limit: int,
    place: Array,
    episodes: int,
    enough: int,
    rng: np.random.Generator,
    out: StepBlock,
) -> int:
    """Fill `out` with episodes of a one-action `chain`, and return the number of steps.

    It stops after `episodes`, or at the first episode's end after `enough` steps, or when `out` is
    full. `place` carries an unfinished episode's state (or -1) and length from call to call.
    """
    state, length, count = place[0], place[1], 0
    while count < len(out.states):
        if state < 0:
            state = draw_start(chain, rng.random())
        outcome = draw_outcome(chain, index32(state), rng.random())
        successor = signed(chain.successors[outcome])
        length += 1
        last = successor == chain.n_states or length == time_limit
        out.states[count], out.rewards[count] = state, chain.rewards[outcome]
        out.successors[count], out.last[count], out.ratios[count] = successor, last, ratios[outcome]
        state, count = successor, count + 1
        if last:
            state, length, episodes = -1, 0, episodes - 1
            if episodes == 0 or count >= enough:
                break
    place[0], place[1] = state, length
    return count
