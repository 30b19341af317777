"""A model as a simulator: the arrays that kernels draw from, and batches of drawn steps."""

from typing import NamedTuple

import numpy as np

from mdp.kernels import kernel, kernel_with
from mdp.model import MDP
from mdp.outcomes import Array
from mdp.problems import training_limit

# For a kernel that only kernels call, once a step, and that allocates nothing. Counting references
# to its arrays, and passing them from call to call, would cost more than its arithmetic.
inner_kernel = kernel_with(_nrt=False, forceinline=True, no_cpython_wrapper=True)


class World(NamedTuple):
    """A model's outcomes, each with its reward and the running total of its pair's chances.

    The successor `n_states` ends an episode.
    """

    indptr: Array
    successors: Array
    cumulative: Array
    rewards: Array
    n_states: int
    n_actions: int


class Starts(NamedTuple):
    """Where episodes begin, with running totals of their chances, and when they are cut."""

    states: Array
    cumulative: Array
    time_limit: int


class Steps(NamedTuple):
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
    def empty(cls, size: int) -> "Steps":
        """Room for `size` steps."""
        kinds = (np.int64, np.float64, np.int64, np.bool_, np.float64)
        return cls(*(np.empty(size, kind) for kind in kinds))


def world_of(model: MDP) -> World:
    """What a kernel needs to draw `model`'s outcomes."""
    stored = model.outcomes
    cumulative = _running_totals(stored.probabilities, stored.indptr)
    arrays = stored.indptr, stored.successors, cumulative, stored.each_reward()
    return World(*arrays, model.n_states, model.n_actions)


def chain_of(model: MDP, behavior: Array, target: Array) -> tuple[World, Array]:
    """The one-action world of following the (S, A) table `behavior`, and each outcome's ratio."""
    stored = model.outcomes
    pairs = stored.pairs()
    kept = np.flatnonzero(behavior.ravel()[pairs])
    indptr = np.searchsorted(kept, stored.indptr[:: model.n_actions])
    chances = behavior.ravel()[pairs[kept]]
    cumulative = _running_totals(stored.probabilities[kept] * chances, indptr)
    arrays = indptr, stored.successors[kept], cumulative, stored.each_reward()[kept]
    return World(*arrays, model.n_states, 1), target.ravel()[pairs[kept]] / chances


def _running_totals(chances: Array, indptr: Array) -> Array:
    totals = np.r_[0.0, chances.cumsum()]
    return totals[1:] - np.repeat(totals[indptr[:-1]], np.diff(indptr))


def starts_of(model: MDP) -> Starts:
    """What a kernel needs to begin and cut `model`'s training episodes."""
    states = np.flatnonzero(model.start * ~model.terminal)
    if not states.size:
        raise ValueError("this model always starts in a terminal state, so it has no episodes")
    cumulative = model.start[states].cumsum()
    return Starts(states, cumulative / cumulative[-1], training_limit(model))


@inner_kernel
def _pick(world: World, pair: int, draw: float) -> int:
    """The outcome of `pair` on which a uniform `draw` falls."""
    outcome = first = np.int64(world.indptr[pair])
    for index in range(first, np.int64(world.indptr[pair + 1]) - 1):
        outcome += world.cumulative[index] <= draw
    return outcome


@kernel
def draw_outcomes(world: World, pairs: Array, draws: Array) -> Array:
    """An outcome of each pair, given a uniform draw for each."""
    outcomes = np.empty(len(pairs), np.int64)
    for row, pair in enumerate(pairs):
        outcomes[row] = _pick(world, pair, draws[row])
    return outcomes


@kernel
def draw_episodes(
    chain: World,
    ratios: Array,
    starts: Starts,
    place: Array,
    episodes: int,
    enough: int,
    rng: np.random.Generator,
    out: Steps,
) -> int:
    """Fill `out` with episodes of a one-action `chain`, and return the number of steps.

    It stops after `episodes`, or at the first episode's end after `enough` steps, or when `out` is
    full. `place` carries an unfinished episode's state (or -1) and length from call to call.
    """
    state, length, count = place[0], place[1], 0
    while count < len(out.states):
        if state < 0:
            state = starts.states[np.searchsorted(starts.cumulative, rng.random(), side="right")]
        outcome = _pick(chain, state, rng.random())
        successor = np.int64(chain.successors[outcome])
        length += 1
        last = successor == chain.n_states or length == starts.time_limit
        out.states[count], out.rewards[count] = state, chain.rewards[outcome]
        out.successors[count], out.last[count], out.ratios[count] = successor, last, ratios[outcome]
        state, count = successor, count + 1
        if last:
            state, length, episodes = -1, 0, episodes - 1
            if episodes == 0 or count >= enough:
                break
    place[0], place[1] = state, length
    return count
