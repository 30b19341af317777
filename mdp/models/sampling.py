"""Drawing a model's outcomes: by a table where the draws are many, and otherwise by a scan."""

from typing import NamedTuple

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.kernels import index32, inline_as, inner_kernel, kernel, signed
from mdp.models.model import MDP


class Sampler(NamedTuple):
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


def sampler_of(model: MDP) -> Sampler:
    """What a kernel needs to draw `model`'s steps."""
    stored = model.outcomes
    rows = stored.indptr, stored.probabilities, stored.successors, stored.each_reward()
    return _with_starts(model, model.n_actions, *rows)


def behavior_sampler(model: MDP, behavior: Array, target: Array) -> tuple[Sampler, Array]:
    """The one-action sampler of the (S, A) table `behavior`, and each outcome's ratio to it."""
    stored = model.outcomes
    pairs = stored.pairs()
    kept = np.flatnonzero(behavior.ravel()[pairs])
    indptr = np.searchsorted(kept, stored.indptr[:: model.n_actions])
    taken = behavior.ravel()[pairs[kept]]
    rows = stored.probabilities[kept] * taken, stored.successors[kept], stored.each_reward()[kept]
    return _with_starts(model, 1, indptr, *rows), target.ravel()[pairs[kept]] / taken


@inner_kernel
def draw_outcome(sampler: Sampler, row: int, uniform: float) -> int:
    """The outcome of `row` on which a `uniform` number falls."""
    place = uniform * signed(sampler.indptr[row + 1] - sampler.indptr[row])
    outcome = index32(sampler.indptr[row] + int(place))
    alias = sampler.aliases[outcome]
    return outcome if place - int(place) < sampler.thresholds[outcome] else alias


@inner_kernel
def draw_start(sampler: Sampler, uniform: float) -> int:
    """The first state of an episode, which is never terminal."""
    return sampler.successors[draw_outcome(sampler, sampler.n_states * sampler.n_actions, uniform)]


@kernel
def draw_outcomes(sampler: Sampler, pairs: Array, uniforms: Array) -> Array:
    """An outcome of each pair."""
    outcomes = np.empty(len(pairs), np.int64)
    for row, pair in enumerate(pairs):
        outcomes[row] = draw_outcome(sampler, pair, uniforms[row])
    return outcomes


def draw_by_scan(chances: Array, begin: int, end: int, uniform: float) -> int:
    """Draw an index from `begin` to `end - 1`. It needs no table, and Python runs it uncompiled."""
    last = begin
    for index in range(begin, end):
        chance = chances[index]
        if chance > 0.0:
            last, uniform = index, uniform - chance
            if uniform < 0.0:
                break
    return last


inline_as(draw_by_scan, draw_by_scan)


def _with_starts(
    model: MDP, n_actions: int, indptr: Array, chances: Array, successors: Array, rewards: Array
) -> Sampler:
    starts = np.flatnonzero(model.start * ~model.terminal).astype(np.uint32)
    if not starts.size:
        raise ValueError("this model always starts in a terminal state, so it has no episodes")
    indptr = np.append(indptr, len(chances) + len(starts)).astype(np.uint32)
    thresholds = np.append(chances, model.start[starts] / model.start[starts].sum())
    aliases = np.arange(len(thresholds), dtype=np.uint32)
    _pair_up(indptr, thresholds, aliases)
    rows = np.append(successors, starts), np.append(rewards, np.zeros(len(starts)))
    return Sampler(indptr, thresholds, aliases, *rows, model.n_states, n_actions)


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
