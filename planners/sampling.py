"""A model as a simulator: the arrays that kernels draw from, and batches of drawn steps."""

from typing import Any, NamedTuple

import numpy as np

from mdp.errors import PolicyError
from mdp.kernels import kernel, kernel_with, signed
from mdp.model import MDP
from mdp.outcomes import Array
from mdp.problems import training_limit

# For a kernel that only kernels call, once a step, and that allocates nothing. Counting references
# to its arrays, and passing them from call to call, would cost more than its arithmetic.
inner_kernel = kernel_with(_nrt=False, forceinline=True, no_cpython_wrapper=True)

# Like `unsigned`, but as wide as the indices that a model stores.
index32: Any = np.uint32


class World(NamedTuple):
    """A model's outcomes, laid out for Walker's alias method, which draws one in constant time.

    A uniform draw falls on one of a row's outcomes. It is kept if the draw's remainder is below the
    outcome's threshold, and otherwise gives way to its alias. Row `s * A + a` is that pair's, and
    one more row holds the starts. The successor `n_states` ends an episode.
    """

    indptr: Array
    thresholds: Array
    aliases: Array
    successors: Array
    rewards: Array
    n_states: int
    n_actions: int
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
        kinds = (np.uint32, np.float64, np.uint32, np.bool_, np.float64)
        return cls(*(np.empty(size, kind) for kind in kinds))


def state_indices(model: MDP, observations: Any) -> Array:
    """`observations` as indices of states. NumPy would take -1, or a tuple label, for others."""
    states = np.asarray(observations)
    if isinstance(observations, tuple) or states.ndim > 1 or states.dtype.kind not in "iu":
        raise PolicyError("on an MDP an observation is a state's index: see model.index(label)")
    if (outside := states[(states < 0) | (states >= model.n_states)]).size:
        raise PolicyError(f"the states are 0 to {model.n_states - 1}, not {outside[0]}")
    return states.astype(np.int64)


def world_of(model: MDP) -> World:
    """What a kernel needs to draw `model`'s steps."""
    stored = model.outcomes
    rows = stored.indptr, stored.probabilities, stored.successors, stored.each_reward()
    return _with_starts(model, model.n_actions, *rows)


def chain_of(model: MDP, behavior: Array, target: Array) -> tuple[World, Array]:
    """The one-action world of following the (S, A) table `behavior`, and each outcome's ratio."""
    stored = model.outcomes
    pairs = stored.pairs()
    kept = np.flatnonzero(behavior.ravel()[pairs])
    indptr = np.searchsorted(kept, stored.indptr[:: model.n_actions])
    taken = behavior.ravel()[pairs[kept]]
    rows = stored.probabilities[kept] * taken, stored.successors[kept], stored.each_reward()[kept]
    return _with_starts(model, 1, indptr, *rows), target.ravel()[pairs[kept]] / taken


def _with_starts(
    model: MDP, n_actions: int, indptr: Array, chances: Array, successors: Array, rewards: Array
) -> World:
    starts = np.flatnonzero(model.start * ~model.terminal).astype(np.uint32)
    if not starts.size:
        raise ValueError("this model always starts in a terminal state, so it has no episodes")
    indptr = np.append(indptr, len(chances) + len(starts)).astype(np.uint32)
    thresholds = np.append(chances, model.start[starts] / model.start[starts].sum())
    aliases = np.arange(len(thresholds), dtype=np.uint32)
    _pair_up(indptr, thresholds, aliases)
    rows = np.append(successors, starts), np.append(rewards, np.zeros(len(starts)))
    limit = min(training_limit(model), 2**62)
    return World(indptr, thresholds, aliases, *rows, model.n_states, n_actions, limit)


@kernel
def _pair_up(indptr: Array, shares: Array, aliases: Array) -> None:
    """Turn chances into thresholds: an outcome with too small a share tops up from a large one."""
    for row in range(len(indptr) - 1):
        first, stop = signed(indptr[row]), signed(indptr[row + 1])
        for outcome in range(first, stop):
            shares[outcome] *= stop - first
        donor = first
        for outcome in range(first, stop):
            needy = outcome
            while shares[needy] < 1 and aliases[needy] == needy:
                while donor < stop and shares[donor] < 1:
                    donor += 1
                if donor == stop:  # Only rounding is left over.
                    break
                aliases[needy] = donor
                shares[donor] -= 1 - shares[needy]
                needy = donor


@inner_kernel
def _pick(world: World, row: int, draw: float) -> int:
    """The outcome of `row` on which a uniform `draw` falls."""
    place = draw * signed(world.indptr[row + 1] - world.indptr[row])
    outcome = index32(world.indptr[row] + int(place))
    alias = world.aliases[outcome]
    return outcome if place - int(place) < world.thresholds[outcome] else alias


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
            state = chain.successors[_pick(chain, chain.n_states, rng.random())]
        outcome = _pick(chain, index32(state), rng.random())
        successor = signed(chain.successors[outcome])
        length += 1
        last = successor == chain.n_states or length == chain.time_limit
        out.states[count], out.rewards[count] = state, chain.rewards[outcome]
        out.successors[count], out.last[count], out.ratios[count] = successor, last, ratios[outcome]
        state, count = successor, count + 1
        if last:
            state, length, episodes = -1, 0, episodes - 1
            if episodes == 0 or count >= enough:
                break
    place[0], place[1] = state, length
    return count
