"""How a game goes once both sides' moves are fixed. It is a Markov chain, so nothing is sampled.

Whoever has collected more reward, undiscounted, when no more can follow is the winner.
"""

from typing import NamedTuple

import numpy as np

from mdp import Game
from mdp._utils.arrays import Array
from mdp.linalg.sparse_chain import SparseChain, reachable_from
from mdp.linalg.total_reward import TotalReward, expectation

_NEGLIGIBLE, _SAME_SCORE = 1e-13, 1e-9  # A chance; and a share of the smallest reward.
_MOST_WORK, _WORK_A_MOVE = 20_000_000, 500  # In outcomes followed.


class Pairing(NamedTuple):
    """The first player's chances, which are nan if they cannot be told, and expected reward."""

    wins: float
    draws: float
    losses: float
    value: float


class _Moves(NamedTuple):
    """The outcomes that can happen, in order of the state that they leave."""

    states: Array
    successors: Array
    chances: Array
    rewards: Array


def play(game: Game, first: Array, second: Array) -> Pairing:
    """The result if player 0 follows the (S, A) probabilities `first`, and player 1 `second`."""
    table, stored = np.where((game.players == 0)[:, None], first, second), game.model.outcomes
    chain = SparseChain.of_policy(stored, table)
    reached = reachable_from(chain.transitions, game.start > 0)
    pairs = stored.pairs()
    chances = (table * reached[:, None]).ravel()[pairs] * stored.probabilities
    # From here on only the states that can be reached are counted, and the end comes after them.
    used, numbers = chances > 0, np.append(reached, True).cumsum() - 1
    moves = _Moves(
        numbers[pairs[used] // game.n_actions],
        numbers[stored.successors[used]],
        chances[used],
        stored.each_reward()[used],
    )
    chain, start = chain.restricted_to(reached), game.start[reached]
    totals = TotalReward(chain, 1.0)
    if moves.rewards[moves.successors < start.size].any():
        found = _by_running_score(moves, totals, start)
    else:
        found = _by_ending(moves, totals, start)
    values = (totals if game.discount == 1 else TotalReward(chain, game.discount)).values()
    losses, draws, wins = (found / found.sum()).tolist()
    return Pairing(wins, draws, losses, expectation(start, values))


def _by_sign(scores: Array, chances: Array) -> Array:
    """The chances of a loss, a draw and a win."""
    return np.bincount(np.sign(scores).astype(int) + 1, chances, 3).astype(float)


def _by_ending(moves: _Moves, totals: TotalReward, start: Array) -> Array:
    """If only the last move pays, it decides. A game that goes on for ever is drawn."""
    visits = totals.accumulate(start, transposed=True).clip(min=0)
    over = np.append(totals.recurrent | ~np.isin(np.arange(start.size), moves.states), True)
    last = over[moves.successors]
    found = _by_sign(moves.rewards[last], (visits[moves.states] * moves.chances)[last])
    found[1] += start[over[:-1]].sum()
    return found


def _by_running_score(moves: _Moves, totals: TotalReward, start: Array) -> Array:
    """Follow the chance of each state and score, move by move, until next to none is left."""
    paying = np.isin(np.arange(start.size), moves.states[moves.rewards != 0])
    swings = moves.rewards.min() < 0 < moves.rewards.max()  # If not, the first point decides.
    if swings and (paying & totals.recurrent).any():
        return np.full(3, np.nan)
    is_open = np.append(reachable_from(totals.chain.transitions.T, paying), False)
    firsts = np.searchsorted(moves.states, np.arange(start.size + 1))
    grain = _SAME_SCORE * np.abs(moves.rewards[moves.rewards != 0]).min()
    states, found, work = np.flatnonzero(start), np.zeros(3), 0
    scores, chances = np.zeros(states.size), start[states]
    while True:
        rounded = np.round(scores / grain)
        going = is_open[states] & (swings | (rounded == 0))
        found += _by_sign(rounded[~going], chances[~going])
        if chances[going].sum() <= _NEGLIGIBLE:
            return found
        keys = (states + 1j * rounded)[going]
        _, kept, alike = np.unique(keys, return_index=True, return_inverse=True)
        states, scores = states[going][kept], scores[going][kept]
        chances, counts = np.bincount(alike, chances[going]), firsts[states + 1] - firsts[states]
        if (work := work + counts.sum() + _WORK_A_MOVE) > _MOST_WORK:
            return np.full(3, np.nan)
        taken = np.arange(counts.sum()) + np.repeat(firsts[states + 1] - counts.cumsum(), counts)
        states, scores = moves.successors[taken], scores.repeat(counts) + moves.rewards[taken]
        chances = chances.repeat(counts) * moves.chances[taken]
