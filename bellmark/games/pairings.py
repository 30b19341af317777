"""The exact result of a game between two fixed policies, from the Markov chain that they induce.

The winner is the player with the greater undiscounted total reward once no more can follow.
"""

from typing import NamedTuple

import numpy as np

from mdp import Game
from mdp._utils.arrays import Array
from mdp.linalg.sparse_chain import SparseChain, reachable_from
from mdp.linalg.total_reward import TotalReward, expectation

_NEGLIGIBLE_MASS = 1e-13
_SCORE_RESOLUTION = 1e-9  # Scores are equal within this fraction of the smallest reward.
_MAX_WORK, _WORK_PER_MOVE = 20_000_000, 500  # In outcomes expanded.


class Pairing(NamedTuple):
    """Player 0's probabilities of each result, NaN if undetermined, and expected return."""

    wins: float
    draws: float
    losses: float
    value: float


class _PairingOutcomes(NamedTuple):
    """The outcomes with positive probability, sorted by source state."""

    states: Array
    successors: Array
    probabilities: Array
    rewards: Array


def play(game: Game, first: Array, second: Array) -> Pairing:
    """The result if player 0 follows the (S, A) probabilities `first`, and player 1 `second`."""
    table, stored = np.where((game.players == 0)[:, None], first, second), game.model.outcomes
    chain = SparseChain.of_policy(stored, table)
    reached = reachable_from(chain.transitions, game.start > 0)
    pairs = stored.pairs()
    probabilities = (table * reached[:, None]).ravel()[pairs] * stored.probabilities
    # Renumber the reachable states. Termination gets the last index.
    used, numbers = probabilities > 0, np.append(reached, True).cumsum() - 1
    moves = _PairingOutcomes(
        numbers[pairs[used] // game.n_actions],
        numbers[stored.successors[used]],
        probabilities[used],
        stored.each_reward()[used],
    )
    chain, start = chain.restricted_to(reached), game.start[reached]
    totals = TotalReward(chain, 1.0)
    if moves.rewards[moves.successors < start.size].any():
        results = _results_by_running_score(moves, totals, start)
    else:
        results = _results_by_final_reward(moves, totals, start)
    values = (totals if game.discount == 1 else TotalReward(chain, game.discount)).values()
    losses, draws, wins = (results / results.sum()).tolist()
    return Pairing(wins, draws, losses, expectation(start, values))


def _result_probabilities(scores: Array, probabilities: Array) -> Array:
    """The probabilities of a loss, a draw and a win, from a distribution over scores."""
    return np.bincount(np.sign(scores).astype(int) + 1, probabilities, 3).astype(float)


def _results_by_final_reward(moves: _PairingOutcomes, totals: TotalReward, start: Array) -> Array:
    """The case in which only the last move has a reward. A game that never ends is a draw."""
    visits = totals.accumulate(start, transposed=True).clip(min=0)
    decided = np.append(totals.recurrent | ~np.isin(np.arange(start.size), moves.states), True)
    last = decided[moves.successors]
    frequencies = visits[moves.states] * moves.probabilities
    results = _result_probabilities(moves.rewards[last], frequencies[last])
    results[1] += start[decided[:-1]].sum()
    return results


def _results_by_running_score(moves: _PairingOutcomes, totals: TotalReward, start: Array) -> Array:
    """Propagate the distribution over (state, score) until the undecided mass is negligible."""
    has_reward = np.isin(np.arange(start.size), moves.states[moves.rewards != 0])
    both_signs = moves.rewards.min() < 0 < moves.rewards.max()  # Else one reward decides.
    if both_signs and (has_reward & totals.recurrent).any():
        return np.full(3, np.nan)
    can_score = np.append(reachable_from(totals.chain.transitions.T, has_reward), False)
    offsets = np.searchsorted(moves.states, np.arange(start.size + 1))
    resolution = _SCORE_RESOLUTION * np.abs(moves.rewards[moves.rewards != 0]).min()
    states, results, work = np.flatnonzero(start), np.zeros(3), 0
    scores, probabilities = np.zeros(states.size), start[states]
    while True:
        rounded = np.round(scores / resolution)
        undecided = can_score[states] & (both_signs | (rounded == 0))
        results += _result_probabilities(rounded[~undecided], probabilities[~undecided])
        if probabilities[undecided].sum() <= _NEGLIGIBLE_MASS:
            return results
        # A complex key lets np.unique merge equal (state, score) pairs.
        keys = (states + 1j * rounded)[undecided]
        _, kept, merged = np.unique(keys, return_index=True, return_inverse=True)
        states, scores = states[undecided][kept], scores[undecided][kept]
        probabilities = np.bincount(merged, probabilities[undecided])
        counts = offsets[states + 1] - offsets[states]
        if (work := work + counts.sum() + _WORK_PER_MOVE) > _MAX_WORK:
            return np.full(3, np.nan)
        taken = np.arange(counts.sum()) + np.repeat(offsets[states + 1] - counts.cumsum(), counts)
        states, scores = moves.successors[taken], scores.repeat(counts) + moves.rewards[taken]
        probabilities = probabilities.repeat(counts) * moves.probabilities[taken]
