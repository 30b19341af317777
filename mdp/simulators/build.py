"""`from_simulator`: explore an env, check what was found, and assemble the model."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from gymnasium.envs.registration import EnvSpec

from mdp.checks import check_count
from mdp.env import Env, time_limit
from mdp.errors import ModelError
from mdp.model import MDP
from mdp.options import read_discount
from mdp.problems import Problem, ProblemLike
from mdp.simulators import minigrid, refusals
from mdp.simulators.episodes import Episodes, check_copies, first_look
from mdp.simulators.findings import model_of_search
from mdp.simulators.search import EndAtLimit, Search
from mdp.simulators.simulator import Simulator
from mdp.simulators.variants import Variants
from mdp.spaces import choice_counts

_MOST_ACTIONS = 100_000


class _TableChanged(Exception):
    """An attribute that was shared as a constant has to be copied after all."""


def from_simulator(
    env: ProblemLike,
    *,
    discount: float,
    state: Callable[[Any], Any] | None = None,
    restore: Callable[[Any, Any], Any] | None = None,
    reward: Callable[[Any], Any] | None = None,
    seeds: Iterable[int] | None = None,
    samples: int | None = None,
    max_states: int = 1_000_000,
) -> MDP:
    """Build the model of a Gymnasium env, wrappers included, by exploring it.

    Every way that the env's draws from `np_random` can go is tried, so the model is exact. It
    keeps the env's masks and time limit, and what the env shows is `model.observations`. An env
    that the model would not match raises ModelError, which names the cause. An env object is
    played, so reset it afterwards.

    Args:
        state: `state(env)` names the current state. By default the observation does, and MiniGrid
            has a state of its own.
        restore: `restore(env, state)` puts the env in a state, in place of copying or replaying.
        reward: `reward(reward)` replaces what the env pays.
        seeds: The resets to start from, equally likely, where they cannot all be listed.
        samples: Try each action this many times in each state, and return an `EstimatedMDP`. It
            is for draws that cannot be listed, such as `normal`.
        max_states: Exploring stops with an error past this many states.
    """
    discount = read_discount(discount)
    with explored(env, state, restore, reward, seeds, samples, max_states) as (search, notes):
        return model_of_search(search, discount, notes)


@contextmanager
def explored(
    problem: ProblemLike,
    state: Callable[[Any], Any] | None = None,
    restore: Callable[[Any, Any], Any] | None = None,
    reward: Callable[[Any], Any] | None = None,
    seeds: Iterable[int] | None = None,
    samples: int | None = None,
    max_states: int = 1_000_000,
) -> Iterator[tuple[Search, list[str]]]:
    """A checked search whose env is still open, and notes of what was changed in the env."""
    for name, function in ("state", state), ("restore", restore), ("reward", reward):
        if function is not None and not callable(function):
            raise TypeError(f"{name} must be a function, not {function!r}")
    samples = None if samples is None else check_count("samples", samples)
    max_states, seeds = check_count("max_states", max_states), _read_seeds(seeds)
    minigrid.register(problem)
    with Problem.of(problem).playing() as (env,):
        _check_actions(env)
        notes, changes, limit = [], {"render_mode": None}, time_limit(env)
        if minigrid.is_minigrid(env):
            by_name = isinstance(problem, str | EnvSpec)
            if reward is None and (state is None or by_name):
                changes["_reward"] = minigrid.success_reward
                notes.append(minigrid.REWARD_NOTE)
            if state is None:
                state = minigrid.state
                notes.append(minigrid.STATE_NOTE)
        simulator = Simulator(env, state, restore, reward)
        with _changed(simulator, changes):
            searching = partial(Search, simulator, limit, seeds, samples, max_states)
            yield _search(simulator, searching, seeds, samples), notes


def _search(
    simulator: Simulator, searching: Callable[[bool], Search], seeds: Any, samples: int | None
) -> Search:
    """Explore, and begin again whenever a short cut turns out not to suit this env."""
    in_steps, in_resets = first_look(simulator, seeds)
    if in_steps and not samples:
        raise refusals.other_source(in_steps)
    past_limit = True
    while True:
        simulator.be_original()
        simulator.reset(seeds[0] if seeds else 0)
        simulator.begin_copying()
        search = searching(past_limit)
        variants = Variants(search, not samples or (not in_steps and _repeats(simulator, seeds)))
        try:
            _explore(search, variants, Episodes(search, in_resets))
        except EndAtLimit:
            past_limit = False
        except _TableChanged:
            pass
        except Exception as error:
            if simulator.snapshots.changed_tables():
                continue
            if not _copies_are_at_fault(error, search, variants):
                raise
            simulator.replays = True
        else:
            return search


def _explore(search: Search, variants: Variants, episodes: Episodes) -> None:
    simulator, watch = search.simulator, search.simulator.watch

    def check(last: bool = False) -> None:
        work = simulator.steps - began
        budget = max(3000, min(10 * work, 20_000), work // 2) if last else min(work // 4, 4000)
        variants.hunt(budget)
        if simulator.snapshots.changed_tables():
            raise _TableChanged
        if not (search.samples or simulator.replays) and (source := watch.drawn_from()):
            raise refusals.other_source(source)
        if last:
            check_copies(search, variants, min(budget // 4, 2000))
        episodes.play(min(budget, 5000) if last else 200, variants.repeatable)
        watch.begin()

    search.find_starts()
    episodes.check_starts()
    began = simulator.steps
    watch.begin()
    search.explore(check)
    check(last=True)


def _copies_are_at_fault(error: Exception, search: Search, variants: Variants) -> bool:
    """Whether replaying may succeed where copying failed. A faulty `restore` is raised."""
    simulator = search.simulator
    if simulator.replays or (
        isinstance(error, ModelError) and not isinstance(error, refusals.Mismatch)
    ):
        return False
    if not isinstance(error, refusals.Mismatch):
        return simulator.restore is None  # If the env itself raises, it will do so again.
    try:
        check_copies(search, variants, 4000)
    except refusals.BadCopy as fault:
        error = fault
    if isinstance(error, refusals.BadCopy) and simulator.restore:
        raise error from None
    return isinstance(error, refusals.BadCopy)


def _repeats(simulator: Simulator, seeds: Any) -> bool:
    """Whether the env plays the same episodes twice, given the same luck."""

    def play(number: int) -> list[Any]:
        seen = [simulator.reset(seeds[0] if seeds else number)]
        simulator.set_luck(number)
        while len(seen) < 50 and not seen[-1].end:
            seen.append(
                simulator.step(seen[-1].actions[(number + len(seen)) % len(seen[-1].actions)])
            )
        return seen

    return all(play(number) == play(number) for number in range(10))


@contextmanager
def _changed(simulator: Simulator, changes: dict[str, Any]) -> Iterator[None]:
    """Give the env these attributes for a while, and afterwards its own and its generator."""
    own = vars(simulator.core)
    names = [*changes, "_np_random", "_np_random_seed"]
    before = {name: own[name] for name in names if name in own}
    own.update(changes)
    try:
        yield
    finally:
        simulator.be_original()
        for name in names:
            with suppress(KeyError):
                del own[name]
        own.update(before)


def _check_actions(env: Env) -> None:
    counts = choice_counts(env.action_space)
    if not counts or math.prod(counts) > _MOST_ACTIONS:
        raise ModelError(
            f"a model needs Discrete, MultiDiscrete or MultiBinary actions, at most "
            f"{_MOST_ACTIONS:,}, and this env has {env.action_space}. Wrap it in "
            "gymnasium.wrappers.TransformAction, or for a continuous problem use discretize"
        )


def _read_seeds(seeds: Any) -> list[int] | None:
    if seeds is None:
        return None
    listed = list(seeds) if isinstance(seeds, Iterable) else []
    if not listed:
        raise ValueError(f"seeds must list some seeds, as [0] and range(100) do, not {seeds!r}")
    return [check_count("a seed", seed, least=0) for seed in listed]
