"""Rollouts: the steps of a fixed policy, sampled from a model or from an env.

Scoring needs a fixed number of whole episodes: `ModelRollouts` and `env_rollouts`. Learning needs
a stream of steps, in which each episode follows the last: `step_source`. On a model, a policy that
is a table is followed in a compiled kernel.
"""

from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Discrete
from gymnasium.utils.env_checker import data_equivalence

from mdp._utils.arrays import Array, frozen
from mdp._utils.kernels import index32, inner_kernel, kernel, kernel_with, signed
from mdp._utils.progress import Progress
from mdp._utils.seeding import Seed, env_seed, spawn
from mdp._utils.spaces import Numbering, map_parts
from mdp.envs.generators import GLOBAL_GENERATORS, own_generators, state_of
from mdp.envs.indexed_env import IndexedEnv
from mdp.envs.model_env import Env
from mdp.envs.problem import Problem
from mdp.envs.stepper import stepper_for, training_limit
from mdp.errors import PolicyError
from mdp.evaluation.return_range import is_deterministic
from mdp.models.model import MDP
from mdp.models.sampling import (
    Sampler,
    behavior_sampler,
    draw_by_scan,
    draw_outcome,
    draw_start,
    finish_step,
)
from mdp.policies.conversion import as_policy
from mdp.policies.policy import Policy, update_memory
from mdp.policies.query import PolicyQuery, choose_actions, is_table, policy_table, query_policy

# A kernel returns to Python this often, so that progress is shown and Ctrl-C works.
_STEPS_PER_CALL = 2_000_000
_STEPS_PER_RECORD = 2**15
_MAX_TIME_LIMIT = 2**62  # A kernel's step counter is a 64-bit integer.


class EpisodeResults(NamedTuple):
    """Each episode's discounted return, its number of steps, and whether it was truncated."""

    returns: Array
    lengths: Array
    truncated: Array

    @classmethod
    def zeros(cls, episodes: int) -> "EpisodeResults":
        return cls(np.zeros(episodes), np.zeros(episodes, np.int64), np.zeros(episodes, bool))


class ModelSteps(NamedTuple):
    """Steps of a model: each one's episode, time step, row `s * A + a` and path.

    A path has the index in `Outcomes.unrolled` of each stage's outcome, or -1 if it was skipped.
    """

    episodes: Array
    times: Array
    pairs: Array
    paths: Array

    @property
    def last_outcomes(self) -> Array:
        """The outcome with which each step ended."""
        return self.paths.max(axis=1)


class ModelRollouts:
    """A fixed number of episodes of a model.

    Attributes:
        first_states: The state in which each episode starts, which may be terminal.
        table: After `run`, the policy's (S, A) probabilities, if it has them.
    """

    def __init__(self, model: MDP, episodes: int, seed: Seed) -> None:
        self._model = model
        self.table: Array | None = None
        self._model_rng, self._policy_rng = spawn(seed, 2)
        self.first_states = self._model_rng.choice(model.n_states, size=episodes, p=model.start)
        # The state `n_states` marks an episode that has terminated.
        terminal = model.terminal[self.first_states]
        self._states = np.where(terminal, model.n_states, self.first_states)
        self._results = EpisodeResults.zeros(episodes)
        table, self._n_stages = model.outcomes.unrolled, len(model.outcomes.stages)
        per_outcome = table.outcome_rewards is not None
        rewards = table.outcome_rewards if per_outcome else table.rewards
        sizes = model.n_states, model.available.size, table.n_states
        transitions = table.indptr, table.successors, table.probabilities
        self._dynamics = (*transitions, rewards, per_outcome, *sizes)

    def run(
        self, policy: Policy, max_steps: int, record: Callable[[ModelSteps], None] | None = None
    ) -> EpisodeResults:
        """Run each episode for at most `max_steps` steps, passing them to `record` in batches."""
        if is_table(policy):
            self.table = frozen(policy_table(policy, self._model))
            self._run_table(self.table, max_steps, record)
        else:
            self._run_in_lockstep(policy, max_steps, record)
        self._results.truncated[:] = self._states < self._model.n_states
        return self._results

    def _run_table(
        self, table: Array, max_steps: int, record: Callable[[ModelSteps], None] | None
    ) -> None:
        setting = (table, self._dynamics, self._model.discount, max_steps)
        progress = (self._states, self._results.returns, self._results.lengths)
        log = np.empty((_STEPS_PER_RECORD if record else 0, 3 + self._n_stages), np.int64)
        episodes, finished = self._states.size, 0
        with Progress("evaluate", total=episodes, unit="episode") as bar:
            while (before := finished) < episodes:
                finished, steps = _follow_table(*setting, *progress, before, self._model_rng, log)
                if record:
                    taken = log[:steps].copy()
                    record(ModelSteps(taken[:, 0], taken[:, 1], taken[:, 2], taken[:, 3:]))
                bar.update(finished - before)

    def _run_in_lockstep(
        self, policy: Policy, max_steps: int, record: Callable[[ModelSteps], None] | None
    ) -> None:
        """Advance all the episodes together, so that the policy is queried in batches."""
        model, episodes = self._model, self._states.size
        progress = (self._states, self._results.returns, self._results.lengths)
        running, actions, memory = np.arange(episodes), np.zeros(episodes, np.int64), None
        for step in range(max_steps):
            continuing = self._states[running] < model.n_states
            running = running[continuing]
            if running.size == 0:
                break
            states = self._states[running]
            if policy.has_memory:
                previous = map_parts(itemgetter(continuing), memory) if step else None
                memory = update_memory(policy, previous, actions[continuing], states)
            query = PolicyQuery.on_model(policy, model, states, self._policy_rng, step, memory)
            actions = query.actions()
            pairs, weight = states * model.n_actions + actions, model.discount**step
            paths = np.empty((running.size, self._n_stages), np.int64)
            _step_all(running, pairs, self._dynamics, weight, *progress, self._model_rng, paths)
            if record:
                record(ModelSteps(running, np.full(running.size, step), pairs, paths))


@inner_kernel
def _sample_step(
    row: int, dynamics: tuple[Any, ...], rng: np.random.Generator, path: Array
) -> tuple[int, float]:
    """Sample the successor and reward of a state-action pair, and write the `path` to them."""
    indptr, successors, probabilities, rewards, per_outcome, n_states, n_pairs, n_nodes = dynamics
    node, reward = 0, 0.0
    for stage in range(path.size):
        path[stage] = -1
        if node < n_nodes:
            outcome = draw_by_scan(
                probabilities, signed(indptr[row]), signed(indptr[row + 1]), rng.random()
            )
            path[stage], node = outcome, signed(successors[outcome])
            reward += rewards[outcome if per_outcome else row]
            row = n_pairs + node - n_states
    return min(node, n_states), reward


@kernel
def _follow_table(
    table: Array,
    dynamics: tuple[Any, ...],
    discount: float,
    max_steps: int,
    states: Array,
    returns: Array,
    lengths: Array,
    episode: int,
    rng: np.random.Generator,
    log: Array,
) -> tuple[int, int]:
    """Continue from `episode` until `log` is full or, if it has no rows, for `_STEPS_PER_CALL`.

    Returns the first unfinished episode, and the number of steps taken.
    """
    n_states, n_actions = table.shape
    path = np.empty(log.shape[1] - 3, np.int64)
    taken, budget = 0, len(log) if len(log) else _STEPS_PER_CALL
    while episode < states.size and taken < budget:
        state, length, weight = states[episode], lengths[episode], discount ** lengths[episode]
        while state < n_states and length < max_steps and taken < budget:
            pair = state * n_actions + draw_by_scan(table[state], 0, n_actions, rng.random())
            state, reward = _sample_step(pair, dynamics, rng, path)
            if len(log):
                log[taken, 0], log[taken, 1], log[taken, 2] = episode, length, pair
                for stage in range(path.size):
                    log[taken, 3 + stage] = path[stage]
            returns[episode] += weight * reward
            length, weight, taken = length + 1, weight * discount, taken + 1
        states[episode], lengths[episode] = state, length
        if state == n_states or length == max_steps:
            episode += 1
    return episode, taken


@kernel
def _step_all(
    running: Array,
    pairs: Array,
    dynamics: tuple[Any, ...],
    weight: float,
    states: Array,
    returns: Array,
    lengths: Array,
    rng: np.random.Generator,
    paths: Array,
) -> None:
    """Take one step in each running episode, and write their `paths`."""
    for i, episode in enumerate(running):
        states[episode], reward = _sample_step(pairs[i], dynamics, rng, paths[i])
        returns[episode] += weight * reward
        lengths[episode] += 1


def env_rollouts(
    policy: Policy, envs: Sequence[Env], episodes: int, discount: float, max_steps: int, seed: Seed
) -> tuple[EpisodeResults, bool]:
    """Run `episodes` episodes, one on each env at a time, so that the policy is queried in batches.

    Every episode that is started is counted: keeping the first to finish would favour short ones.
    The flag is whether they are deterministic: all ended alike, and the env drew no random number.
    """
    seed_rng, policy_rng = spawn(seed, 2)
    results = EpisodeResults.zeros(episodes)
    steppers = [stepper_for(env, max_steps) for env in envs]
    before: list[Any] = []
    ending, deterministic = None, True
    has_certain_outcomes = is_deterministic(envs[0])  # It may still draw, as toy-text envs do.
    with Progress("evaluate", total=episodes, unit="episode") as bar:
        for first in range(0, episodes, len(envs)):
            batch = dict(zip(range(first, episodes), steppers, strict=False))
            for stepper in batch.values():
                stepper.reset(env_seed(seed_rng))
            before = _generator_states(envs[0]) if first == 0 else before
            results.truncated[list(batch)] = True
            for step in range(max_steps):
                running = {episode: each for episode, each in batch.items() if each.running}
                if not running:
                    break
                actions = choose_actions(policy, list(running.values()), policy_rng)
                for (episode, stepper), action in zip(running.items(), actions, strict=True):
                    _, reward, terminated, _ = stepper.step(action)
                    results.returns[episode] += discount**step * reward
                    results.truncated[episode] = not terminated
            results.lengths[list(batch)] = [stepper.length for stepper in batch.values()]
            if deterministic:
                endings = [(each.length, each.observation, each.action) for each in batch.values()]
                ending = ending or deepcopy(endings[0])
                deterministic = (
                    all(data_equivalence(each, ending, exact=True) for each in endings)
                    and data_equivalence(before, _generator_states(envs[0]), exact=True)
                    and (has_certain_outcomes or not _has_drawn_since_seed(envs[0]))
                )
            bar.update(len(batch))
    return results, deterministic


def _generator_states(env: Env) -> list[Any]:
    """The states of the generators that an env may draw from, other than its `np_random`."""
    generators = (*own_generators(env), *GLOBAL_GENERATORS)
    seeded = getattr(env.unwrapped, "_np_random", None)
    return [state_of(each) for each in generators if each is not seeded]


def _has_drawn_since_seed(env: Env) -> bool:
    # A PettingZoo env has neither attribute.
    generator, seed = (getattr(env.unwrapped, x, None) for x in ("_np_random", "_np_random_seed"))
    if generator is None or seed is None or seed < 0:
        return False
    return bool(state_of(generator) != state_of(np.random.default_rng(seed)))


def step_through_episode(
    policy: Policy, env: Env, max_steps: int, rng: np.random.Generator
) -> Iterator[tuple[Any, float]]:
    """Yield (observation, return so far) after the reset and after each step of one episode."""
    stepper = stepper_for(env)
    yield stepper.reset(env_seed(rng)), 0.0
    while stepper.running and stepper.length < max_steps:
        stepper.step(choose_actions(policy, [stepper], rng)[0])
        yield stepper.observation, stepper.episode_return


BLOCK_STEPS = 16384
"""The usual length of a `StepBlock`."""

block_kernel = kernel_with(interpreted_size=BLOCK_STEPS)
"""Decorates a tiered kernel that makes one pass over a block of steps."""


class StepBlock(NamedTuple):
    """Consecutive steps between numbered states, with an entry for each step.

    Attributes:
        successors: The next state, or the number of states if the episode terminated.
        last: Whether the episode ends here. If it was truncated, the successor still has a value.
        ratios: The importance sampling ratio, target(a | s) / behavior(a | s).
    """

    states: Array
    rewards: Array
    successors: Array
    last: Array
    ratios: Array

    @classmethod
    def empty(cls, size: int) -> "StepBlock":
        """Uninitialised arrays for `size` steps."""
        dtypes = (np.uint32, np.float64, np.uint32, np.bool_, np.float64)
        return cls(*(np.empty(size, dtype) for dtype in dtypes))


def step_source(
    policy: Any, problem: Problem, behavior: Any, seed: Seed
) -> "_ModelStepSource | _EnvStepSource":
    """The steps of `behavior` with their ratios to `policy`, or of `policy` if `behavior` is None.

    The result has the `shape` of a table of state values, and `fill(out, episodes, enough)`. That
    writes steps to the StepBlock `out`, and returns how many. It stops when `out` is full, after
    `episodes` episodes, or at the first end of an episode after `enough` steps.
    """
    policies = [as_policy(each, problem) for each in (policy, behavior) if each is not None]
    if policy is None or any(each.uses_step or each.has_memory for each in policies):
        raise PolicyError(
            "to give each state one value, pass a policy that does not use the step or memory"
        )
    have_probabilities = all(each.has_probabilities for each in policies)
    if behavior is not None and not (
        have_probabilities and isinstance(problem.action_space, Discrete)
    ):
        raise PolicyError(
            "importance sampling needs both policies to define probabilities, of Discrete actions"
        )
    if problem.model and have_probabilities:
        return _ModelStepSource(policies, problem.model, seed)
    if problem.model:  # Values belong to states, even where two have the same observation.
        problem = Problem(problem.model.replace(observations=None))
    return _EnvStepSource(policies, problem, seed)


class _ModelStepSource:
    def __init__(self, policies: list[Policy], model: MDP, seed: Seed) -> None:
        tables = [policy_table(policy, model) for policy in policies]
        target, behavior = tables[0], tables[-1]
        for state, action in np.argwhere((target > 0) & (behavior == 0)):
            raise _coverage_error(model.state_labels[state], model.action_labels[action])
        self.shape: tuple[int, ...] = (model.n_states,)
        time_limit = min(training_limit(model), _MAX_TIME_LIMIT)
        self._chain = (*behavior_sampler(model, behavior, target), time_limit)
        self._position = np.array([-1, 0])
        (self._rng,) = spawn(seed, 1)

    def fill(self, out: StepBlock, episodes: int, enough: int) -> int:
        return _fill_from_chain(*self._chain, self._position, episodes, enough, self._rng, out)


class _EnvStepSource:
    def __init__(self, policies: list[Policy], problem: Problem, seed: Seed) -> None:
        states = Numbering(problem.observation_space)
        self._policies, self._env = policies, IndexedEnv(problem, states)
        self.shape: tuple[int, ...] = states.shape
        (self._rng,) = spawn(seed, 1)
        self._state = -1

    def fill(self, out: StepBlock, episodes: int, enough: int) -> int:
        env = self._env
        for count in range(1, len(out.states) + 1):
            state = self._state if env.stepper.running else env.reset(self._rng)
            (action,) = choose_actions(self._policies[-1], [env.stepper], self._rng)
            ratio = self._ratio(action) if len(self._policies) > 1 else 1.0
            reward, self._state, _ = env.step(action)
            last = not env.stepper.running
            for column, value in zip(out, (state, reward, self._state, last, ratio), strict=True):
                column[count - 1] = value
            episodes -= last
            if last and (episodes == 0 or count >= enough):
                break
        return count

    def _ratio(self, action: int) -> Any:
        stepper, first = self._env.stepper, self._env.actions.action(0)
        queries = (query_policy(policy, [stepper], self._rng) for policy in self._policies)
        target, behavior = (query.probabilities()[0] for query in queries)
        for column in np.flatnonzero((target > 0) & (behavior == 0)).tolist():
            raise _coverage_error(stepper.observation, first + column)
        return target[action - first] / behavior[action - first]


def _coverage_error(state: Any, action: Any) -> PolicyError:
    return PolicyError(
        f"in state {state!r} the policy takes action {action!r} and the behavior never does, so "
        "its steps cannot estimate the policy's values. Use a behavior that explores"
    )


@block_kernel
def _fill_from_chain(
    chain: Sampler,
    ratios: Array,
    time_limit: int,
    position: Array,
    episodes: int,
    enough: int,
    rng: np.random.Generator,
    out: StepBlock,
) -> int:
    """`fill`, for the one-action `chain` of the behaviour policy.

    `position` holds the state (or -1) and length of the unfinished episode between calls.
    """
    state, length, count = position[0], position[1], 0
    while count < len(out.states):
        if state < 0:
            state = draw_start(chain, rng.random())
        outcome = draw_outcome(chain, index32(state), rng.random())
        reward, node = finish_step(chain, outcome, rng)
        successor = signed(node)
        length += 1
        last = successor == chain.n_states or length == time_limit
        out.states[count], out.rewards[count] = state, reward
        out.successors[count], out.last[count], out.ratios[count] = successor, last, ratios[outcome]
        state, count = successor, count + 1
        if last:
            state, length, episodes = -1, 0, episodes - 1
            if episodes == 0 or count >= enough:
                break
    position[0], position[1] = state, length
    return count
