"""`from_simulator`: search an env's states, check what was found, and assemble the model."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec

from mdp._utils.arrays import frozen
from mdp._utils.checks import check_count
from mdp._utils.keywords import explains_keywords
from mdp._utils.seeding import Seed, spawn
from mdp._utils.spaces import choice_counts
from mdp.builders.assemble import assemble
from mdp.builders.estimated import EstimatedMDP
from mdp.envs.model_env import Env, time_limit
from mdp.envs.problem import Problem, ProblemLike
from mdp.errors import ModelError
from mdp.models.arguments import read_discount
from mdp.models.grid_layout import layout_of_env
from mdp.models.labels import Labels, sorted_labels
from mdp.models.model import MDP
from mdp.models.observations import EnvSource, ObservationTable
from mdp.simulators import errors, minigrid
from mdp.simulators.distributions import CONTINUES, TRUNCATED, Distribution
from mdp.simulators.episode_checks import (
    EpisodeCheck,
    PersistentState,
    check_restoring,
    is_repeatable,
    warm_up,
)
from mdp.simulators.hidden_state import HiddenStateCheck
from mdp.simulators.random_sources import overridden
from mdp.simulators.search import EnvSearch, UnboundedPastLimit
from mdp.simulators.simulator import SearchAgain, Simulator, as_label
from mdp.simulators.untried_values import check_untried_values

_MAX_ACTIONS = 100_000
# An env with more ways to start than this is first checked from a few seeds, for a few steps.
_MANY_STARTS, _PILOT_SEEDS, _PILOT_STEPS = 3000, 300, 3000
# Budgets of the checks, in steps of the env.
_INTERIM_EPISODE_STEPS, _EPISODE_STEPS, _MAX_EPISODE_STEPS = 200, 1000, 4000
_REPLAY_STEPS, _MAX_INTERIM_STEPS = 2000, 4000
_LIMIT_EPISODES = 6
_MIN_FINAL_STEPS, _AMPLE_STEPS = 3000, 20_000
# Sampled rewards are averaged if one next state has more distinct ones than this.
_MAX_DISTINCT_REWARDS = 32


@explains_keywords
def from_simulator(
    env: ProblemLike,
    *,
    discount: float,
    state: Callable[[Any], Any] | None = None,
    restore: Callable[[Any, Any], Any] | None = None,
    reward: Callable[[Any], Any] | None = None,
    seeds: Iterable[int] | None = None,
    samples: int | None = None,
    seed: Seed = 0,
    max_states: int = 1_000_000,
) -> MDP:
    """Build the model of a Gymnasium env, wrappers included, by enumerating its states.

    Every outcome of the env's random draws is tried, so the model is exact. It keeps the
    env's action masks and time limit, and each state's observation is in `model.observations`. An
    env that the model would not match raises ModelError, which names the cause. An env object is
    itself stepped, so reset it afterwards.

    Args:
        state: `state(env)` returns the current state. By default it is the observation, and
            MiniGrid has a state of its own.
        restore: `restore(env, state)` puts the env in a state, in place of copying or replaying.
        reward: `reward(reward)` replaces the env's reward.
        seeds: The resets to start from, equally likely, where they cannot all be enumerated.
        samples: Try each action this many times in each state, and return an `EstimatedMDP`. It
            is for draws that cannot be enumerated, such as `gamma`.
        seed: Fixes those samples.
        max_states: The search stops with an error past this many states.
    """
    discount = read_discount(discount)
    for name, function in ("state", state), ("restore", restore), ("reward", reward):
        if function is not None and not callable(function):
            raise TypeError(f"{name} must be a function, not {function!r}")
    samples = None if samples is None else check_count("samples", samples)
    max_states, seeds = check_count("max_states", max_states), _read_seeds(seeds)
    minigrid.register(env)
    given_by_id = isinstance(env, str | EnvSpec)
    with (problem := Problem.of(env)).open_envs() as (env,):
        _check_actions(env)
        notes, limit = [], time_limit(env)
        # The env gets its own generator back afterwards.
        overrides = {x: getattr(env.unwrapped, x) for x in ("_np_random", "_np_random_seed")}
        if minigrid.is_minigrid(env):
            if reward is None and (state is None or given_by_id):
                overrides["_reward"] = minigrid.success_reward
                notes.append(minigrid.REWARD_NOTE)
            if state is None:
                state = minigrid.state
                notes.append(minigrid.STATE_NOTE)
        rng = spawn(seed, 1)[0]
        simulator = Simulator(env, state, restore, reward, rng)
        if state is minigrid.state:
            minigrid.cache_observations(env, simulator.snapshots)
        with (
            overridden(simulator.core, render_mode=None, **overrides),
            simulator.sources.installed(int(rng.integers(2**32))),
        ):
            try:
                search, persistent = _checked_search(simulator, limit, seeds, samples, max_states)
            finally:
                simulator.restore_original()
        source = EnvSource(problem.given, state, seeds)
        return _assemble_model(search, discount, [*notes, *_notes(search, persistent)], source)


def _read_seeds(seeds: Any) -> list[int] | None:
    if seeds is None:
        return None
    listed = list(seeds) if isinstance(seeds, Iterable) else []
    if not listed:
        raise ValueError(f"seeds must list some seeds, as [0] and range(100) do, not {seeds!r}")
    return [check_count("a seed", seed, least=0) for seed in listed]


def _check_actions(env: Env) -> None:
    counts = choice_counts(env.action_space)
    if not counts or math.prod(counts) > _MAX_ACTIONS:
        raise ModelError(
            f"a model needs Discrete, MultiDiscrete or MultiBinary actions, at most "
            f"{_MAX_ACTIONS:,}, and this env has {env.action_space}. Wrap it in "
            "gymnasium.wrappers.TransformAction, or for a continuous problem use discretize"
        )


def _checked_search(
    simulator: Simulator,
    limit: int | None,
    seeds: Sequence[int] | None,
    samples: int | None,
    max_states: int,
) -> tuple[EnvSearch, list[str]]:
    """A finished search that passed the checks, and the attributes kept between episodes.

    It starts again without any of these assumptions that fails: large attributes are constant,
    snapshots restore the env, no move draws in a loop, and the states past the limit are finite.
    """
    step_source, reset_source = warm_up(simulator, seeds)
    if step_source and not samples:
        raise errors.other_random_source(step_source)
    seed = seeds[0] if seeds else 0
    past_limit, persistent = True, PersistentState(simulator, seed)
    while True:
        simulator.restore_original()
        simulator.reset(seed)
        simulator.start_snapshots()
        search = EnvSearch(simulator, limit, seeds, samples, max_states, past_limit)
        repeatable = not samples or (not step_source and is_repeatable(simulator, seeds))
        hidden = HiddenStateCheck(search, repeatable)
        episodes = EpisodeCheck(search, reset_source, repeatable)
        try:
            if not (seeds or samples) and simulator.estimate_branches(None, None) > _MANY_STARTS:
                pilot_seeds = range(_PILOT_SEEDS)
                _run_pilot(EnvSearch(simulator, limit, pilot_seeds, None, max_states, past_limit))
            _explore_and_check(search, hidden, episodes)
        except UnboundedPastLimit:
            past_limit = False
        except SearchAgain:
            pass
        except Exception as error:
            if simulator.snapshots.drop_changed_constants():
                continue
            should_replay = _replaying_may_help(error, search, hidden)
            # Starting again would model the env as these runs have left it, not as it was given.
            unexplained = type(error) in (errors.MismatchError, errors.RestoreError)
            if unexplained and not (step_source or reset_source) and (kept := persistent.names()):
                raise errors.kept_between_episodes(kept) from None
            if not should_replay:
                raise
            simulator.replays = True
        else:
            kept = _check_later_episodes(search, hidden, episodes, persistent)
            # What a reset draws from another source differs between resets without being kept.
            return search, [] if reset_source else kept


def _run_pilot(search: EnvSearch) -> None:
    """Look for a hidden variable from a few starts, before the long job of enumerating them all."""
    hidden = HiddenStateCheck(search, repeatable=True)
    search.find_starts()
    with suppress(UnboundedPastLimit):
        search.explore(lambda: None, max_steps=_PILOT_STEPS)
    hidden.try_variants(_PILOT_STEPS)


def _explore_and_check(search: EnvSearch, hidden: HiddenStateCheck, episodes: EpisodeCheck) -> None:
    """Run the search, with brief checks as it grows and thorough ones at its end."""
    simulator = search.simulator

    def check_assumptions() -> None:
        if simulator.snapshots.drop_changed_constants():
            raise SearchAgain
        is_enumerated = not (search.samples or simulator.replays)
        if is_enumerated and (source := simulator.sources.used_source()):
            raise errors.other_random_source(source)

    def check_episodes(steps: int) -> None:
        check_assumptions()
        episodes.check_steps(steps)
        simulator.sources.restart()  # The env's own episodes are not redirected.

    def interim_check() -> None:
        check_assumptions()
        hidden.try_variants(min((simulator.steps - steps_before) // 4, _MAX_INTERIM_STEPS))
        check_episodes(_INTERIM_EPISODE_STEPS)

    search.find_starts()
    episodes.check_starts()
    steps_before = simulator.steps
    simulator.sources.restart()
    search.explore(interim_check)

    # A small search can afford ten times its own steps in checks, and a large one half.
    work = simulator.steps - steps_before
    budget = max(_MIN_FINAL_STEPS, min(10 * work, _AMPLE_STEPS), work // 2)
    check_assumptions()
    hidden.try_variants(budget)
    check_episodes(_EPISODE_STEPS)  # Find a time limit before counters are moved past it.
    if hidden.repeatable:
        hidden.try_late_steps(min(budget // 4, _AMPLE_STEPS))
    check_assumptions()
    if simulator.state is None and not search.samples:
        check_untried_values(search, hidden, max(budget, _AMPLE_STEPS))
        check_assumptions()
    check_restoring(search, hidden, min(budget // 4, _REPLAY_STEPS))
    episodes.check_steps(min(budget, _MAX_EPISODE_STEPS))
    episodes.check_steps(_EPISODE_STEPS, seek_best_reward=True)
    if search.time_limit.terminates:  # Another counter would let some episode run for longer.
        episodes.check_steps(_LIMIT_EPISODES * (search.time_limit.steps or 0))
    simulator.sources.restart()


def _check_later_episodes(
    search: EnvSearch,
    hidden: HiddenStateCheck,
    episodes: EpisodeCheck,
    persistent: PersistentState,
) -> list[str]:
    """Refuse an env that would differ after many more episodes, or return what it keeps."""
    kept = persistent.names()
    # A counter may be a narrow integer, or an index into a table.
    with persistent.fast_forwarded() as has_counters, suppress(ArithmeticError, LookupError):
        if has_counters:
            try:
                episodes.check_starts()
                check_restoring(search, hidden, _REPLAY_STEPS)
                episodes.check_steps(_EPISODE_STEPS)
            except errors.MismatchError:
                raise errors.kept_between_episodes(kept) from None
    return kept


def _replaying_may_help(error: Exception, search: EnvSearch, hidden: HiddenStateCheck) -> bool:
    """Whether snapshots may have caused `error`. If the user's `restore` did, that is raised."""
    simulator = search.simulator
    if simulator.replays:
        return False
    if not isinstance(error, errors.MismatchError):
        # If the fault is the env's own, it will raise again when it is replayed.
        return not isinstance(error, ModelError) and simulator.restore is None
    try:
        check_restoring(search, hidden, 2 * _REPLAY_STEPS)
    except errors.RestoreError as restore_error:
        error = restore_error
    if isinstance(error, errors.RestoreError) and simulator.restore:
        raise error from None
    return isinstance(error, errors.RestoreError)


def _assemble_model(search: EnvSearch, discount: float, notes: list[str], source: EnvSource) -> MDP:
    """The model of a finished search, with its states sorted if their labels can be."""
    simulator, env = search.simulator, search.simulator.env
    observed = {label: result.observation for label, result in search.first_results.items()}
    observed |= search.terminal
    states = sorted_labels(list(observed), "state")[0]
    env_actions = simulator.actions.action(np.arange(simulator.actions.size))
    actions = Labels(map(as_label, env_actions), "action")
    rows = np.fromiter(_outcome_rows(search, states), "i8, i8, i8, f8, f8, ?")
    numbered_as_env = (
        states == range(getattr(env.observation_space, "n", 0))
        and simulator.state is None
        and env.action_space is simulator.core.action_space
    )
    model = assemble(
        *(rows[name] for name in rows.dtype.names or ()),
        state_labels=_as_range_if_consecutive(states),
        action_labels=_as_range_if_consecutive(actions),
        discount=discount,
        start={label: probability for (label, *_), probability in search.start.items()},
        terminal=np.array([label in search.terminal for label in states]),
        time_limit=search.time_limit.steps,
        grid=layout_of_env(env) if numbered_as_env else None,
    )
    observations = [simulator.observations[observed[label]] for label in states]
    table = ObservationTable.of(env.observation_space, env.action_space, observations, notes)
    model = dataclasses.replace(model, observations=dataclasses.replace(table, source=source))
    return _as_estimate(model, search) if search.samples else model


def _outcome_rows(search: EnvSearch, states: Labels) -> Iterator[tuple[Any, ...]]:
    """(state, action, next state, probability, reward, terminated) for each outcome."""
    index = {label: number for number, label in enumerate(states)}
    for label, transitions in search.transitions.items():
        for action, distribution in transitions.items():
            outcomes = _average_noisy_rewards(distribution) if search.samples else distribution
            for (next_label, reward, status), probability in outcomes.items():
                ends = status != CONTINUES
                yield index[label], action, index[next_label], probability, reward, ends


def _average_noisy_rewards(distribution: Distribution) -> Distribution:
    """A noisy reward would make an outcome of every sample, so each next state gets the mean."""
    by_next_state = defaultdict(list)
    for (label, reward, status), probability in distribution.items():
        by_next_state[label, status].append((reward, probability))
    if max(map(len, by_next_state.values())) <= _MAX_DISTINCT_REWARDS:
        return distribution
    averaged = {}
    for (label, status), samples in by_next_state.items():
        rewards, probabilities = np.transpose(samples)
        averaged[label, np.average(rewards, weights=probabilities), status] = probabilities.sum()
    return averaged


def _mean_square(distribution: Distribution) -> float:
    return math.fsum(p * reward**2 for (_, reward, _), p in distribution.items())


def _as_range_if_consecutive(labels: Labels) -> Labels:
    if type(labels[0]) is not int:
        return labels
    numbers = range(labels[0], labels[0] + len(labels))
    return Labels(numbers, labels.kind) if labels == numbers else labels


def _notes(search: EnvSearch, persistent: list[str]) -> Iterator[str]:
    """Sentences for the model's description. They are part of its digest in a results folder."""
    if persistent:
        yield (
            f"The env carries {errors.code_list(persistent)} from one episode to the next, and no "
            "effect of that was seen."
        )
    if cut := search.simulator.largest_cut:
        yield f"The tails of unbounded draws are cut: at most {cut:.0e} of a step's probability."
    if search.simulator.has_noise:
        yield "Noise in the reward is replaced by its mean."
    if search.time_limit.terminates:
        yield f"The env always terminates at step {search.time_limit.steps:,}, its time limit."
    if search.seeds:
        count = len(search.seeds)
        yield f"Episodes start as they do from {count:,} seed{'s' * (count > 1)}."
    distributions = (each for actions in search.transitions.values() for each in actions.values())
    if any(status == TRUNCATED for distribution in distributions for *_, status in distribution):
        yield "Where the state decides that the env truncates, the episode ends."


def _as_estimate(model: MDP, search: EnvSearch) -> EstimatedMDP:
    starts = "" if search.seeds else f", and from {search.n_resets:,} resets"
    noise = np.zeros(model.available.shape)
    for label, transitions in search.transitions.items():
        for action, distribution in transitions.items():
            lost = _mean_square(distribution) - _mean_square(_average_noisy_rewards(distribution))
            noise[model.index(label), action] = math.sqrt(max(lost, 0.0))
    return EstimatedMDP._of(
        model,
        _reward_noise=frozen(noise),
        _start_samples=None if search.seeds else search.n_resets,
        counts=frozen(model.available * (search.samples or 0)),
        dead_ends=frozen(np.zeros(model.n_states, bool)),
        report=(
            f"Estimated from {search.samples:,} samples of each action in each state{starts}. It "
            "is not exact, and an outcome that is rarer than that may be missing."
        ),
    )
