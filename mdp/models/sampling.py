"""Sampling a model's outcomes: by the alias method for many draws, or else by a linear scan."""

from typing import NamedTuple

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.kernels import index32, inline_as, inner_kernel, kernel, signed, tiered_kernel
from mdp.models.model import MDP


class Sampler(NamedTuple):
    """A model's outcomes as alias tables, which sample in constant time (Walker, 1977).

    A uniform number is multiplied by the length of a row. The integer part selects an outcome,
    which is kept if the fractional part is below its threshold, and otherwise replaced by its
    alias. Row `s * A + a` belongs to that state-action pair, and a last row holds the initial state
    distribution. The successor `n_states` terminates an episode. In a model in stages, a higher
    one is a post-decision state, and their rows follow in the same order.
    """

    indptr: Array
    thresholds: Array
    aliases: Array
    successors: Array
    rewards: Array
    n_states: int
    n_actions: int


def sampler_of(model: MDP) -> Sampler:
    """Build the alias tables with which kernels sample the transitions of `model`."""
    stored = model.outcomes.unrolled
    rows = stored.indptr, stored.probabilities, stored.successors, stored.each_reward()
    return _build_sampler(model, model.n_actions, *rows)


def behavior_sampler(model: MDP, behavior: Array, target: Array) -> tuple[Sampler, Array]:
    """Build a sampler with one action, which stands for following the (S, A) policy `behavior`.

    Also return each outcome's importance sampling ratio, target(a | s) / behavior(a | s).
    """
    stored = model.outcomes.unrolled
    behavior, target = (
        np.pad(x.ravel(), (0, stored.rewards.size - x.size), constant_values=1)
        for x in (behavior, target)
    )
    pairs = stored.pairs()
    kept = np.flatnonzero(behavior[pairs])
    indptr = np.searchsorted(kept, node_offsets(model))
    taken = behavior[pairs[kept]]
    rows = stored.probabilities[kept] * taken, stored.successors[kept], stored.each_reward()[kept]
    return _build_sampler(model, 1, indptr, *rows), target[pairs[kept]] / taken


def node_offsets(model: MDP) -> Array:
    """Where the outcomes of each state, and then post-decision state, begin in `unrolled`."""
    indptr, n_pairs = model.outcomes.unrolled.indptr, model.available.size
    return np.r_[indptr[: n_pairs : model.n_actions], indptr[n_pairs:]]


@inner_kernel
def draw_outcome(sampler: Sampler, row: int, uniform: float) -> int:
    """Sample an outcome of `row`, given a uniform random number in [0, 1)."""
    scaled = uniform * signed(sampler.indptr[row + 1] - sampler.indptr[row])
    outcome = index32(sampler.indptr[row] + signed(scaled))
    alias = sampler.aliases[outcome]
    return outcome if scaled - signed(scaled) < sampler.thresholds[outcome] else alias


@inner_kernel
def finish_step(sampler: Sampler, outcome: int, rng: np.random.Generator) -> tuple[float, int]:
    """Return the reward and successor of a step that begins with `outcome`, after any stages."""
    reward, successor = sampler.rewards[outcome], sampler.successors[outcome]
    while successor > sampler.n_states:
        row = sampler.n_states * (sampler.n_actions - 1) + signed(successor)
        later = draw_outcome(sampler, row, rng.random())
        reward, successor = reward + sampler.rewards[later], sampler.successors[later]
    return reward, successor


@inner_kernel
def draw_start(sampler: Sampler, uniform: float) -> int:
    """Sample the initial state of an episode, which is never terminal."""
    return sampler.successors[draw_outcome(sampler, sampler.n_states * sampler.n_actions, uniform)]


@kernel
def draw_steps(sampler: Sampler, rows: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Sample the reward and the successor of each of these rows."""
    rewards, successors = np.empty(len(rows)), np.empty(len(rows), np.int64)
    for i, row in enumerate(rows):
        rewards[i], successors[i] = finish_step(
            sampler, draw_outcome(sampler, row, rng.random()), rng
        )
    return rewards, successors


def draw_by_scan(probabilities: Array, begin: int, end: int, uniform: float) -> int:
    """Sample an index from `begin` to `end - 1` by inverting the cumulative distribution.

    It needs no table. Kernels inline it, and Python runs it without compiling.
    """
    last = begin
    for index in range(begin, end):
        probability = probabilities[index]
        if probability > 0.0:
            last, uniform = index, uniform - probability
            if uniform < 0.0:
                break
    return last


inline_as(draw_by_scan, draw_by_scan)


def _build_sampler(
    model: MDP,
    n_actions: int,
    indptr: Array,
    probabilities: Array,
    successors: Array,
    rewards: Array,
) -> Sampler:
    """Insert the row of initial states, and build the alias table of every row."""
    starts = np.flatnonzero(model.start * ~model.terminal).astype(np.uint32)
    if not starts.size:
        raise ValueError("this model always starts in a terminal state, so it has no episodes")
    n_states, n_nodes = model.n_states, model.outcomes.unrolled.n_states
    if n_nodes > n_states:
        successors = np.where(
            successors == n_nodes, np.uint32(n_states), successors + (successors >= n_states)
        )
    row = n_states * n_actions
    at = int(indptr[row])
    indptr = np.r_[indptr[: row + 1], indptr[row:] + len(starts)].astype(np.uint32)

    def with_starts(column: Array, entries: Array) -> Array:
        return np.concatenate([column[:at], entries, column[at:]])

    thresholds = with_starts(probabilities, model.start[starts] / model.start[starts].sum())
    aliases = np.arange(len(thresholds), dtype=np.uint32)
    _build_alias_tables(indptr, thresholds, aliases)
    rows = with_starts(successors, starts), with_starts(rewards, np.zeros(len(starts)))
    return Sampler(indptr, thresholds, aliases, *rows, model.n_states, n_actions)


@tiered_kernel
def _build_alias_tables(indptr: Array, thresholds: Array, aliases: Array) -> None:
    """Convert probabilities, in place, to the thresholds and aliases of the alias method.

    Probabilities are scaled to average 1 in each row. An outcome below 1 takes its deficit from a
    donor above 1, which becomes its alias. If the donor then falls below 1, it is filled next.
    """
    for row in range(len(indptr) - 1):
        first, stop = signed(indptr[row]), signed(indptr[row + 1])
        for outcome in range(first, stop):
            thresholds[outcome] *= stop - first
        donor = first
        for outcome in range(first, stop):
            recipient = outcome
            while thresholds[recipient] < 1 and aliases[recipient] == recipient:
                while donor < stop and thresholds[donor] < 1:
                    donor += 1
                if donor == stop:  # The remaining deficit is rounding error.
                    break
                aliases[recipient] = donor
                thresholds[donor] -= 1 - thresholds[recipient]
                recipient = donor
