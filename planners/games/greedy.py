"""Greedy action selection in a game, given approximate values.

At discount 1 a greedy policy need not be optimal. A cycle of greedy actions preserves the value and
never collects it, so the player who is ahead must make progress towards termination, and the one
who is behind should avoid it.
"""

import numpy as np

from mdp._utils.arrays import Array
from mdp.models.game import Game
from planners.exact.graphs import TransitionGraph
from planners.exact.greedy import q_rounding_errors
from planners.exact.sparse_model import SparseModel


class GameQValues:
    """The Q values of the player to move, given player 0's `values` and their error `bounds`.

    Attributes:
        q: (S, A), with -inf for unavailable actions.
        errors: (S, A) A bound on the error of each.
        tied: (S, A) The actions that may be optimal, given those errors.
    """

    def __init__(self, game: Game, values: Array, bounds: Array) -> None:
        self._game, self._values, self._bounds = game, values, bounds
        sparse, shape = SparseModel.of(game.model), game.available.shape
        self._graph = TransitionGraph(sparse)
        q = np.where(game.available, sparse.q_values(values).reshape(shape), 0.0)
        self.q = np.where(game.available, game._signs[:, None] * q, -np.inf)
        propagated = sparse.expected(bounds.clip(max=1e300))
        errors = propagated + 2 * q_rounding_errors(sparse, values) + sparse.reward_error
        self.errors = errors.reshape(shape)
        best_lower = (self.q - self.errors).max(axis=1, keepdims=True)
        self.tied = game.available & (self.q + self.errors >= best_lower)

    def best(self) -> Array:
        """Each state's first greedy action. At discount 1, a player who is ahead makes progress."""
        chosen = self.tied.copy()
        for player in (0, 1) if self._game.discount == 1 else ():
            depths = self._depths(player)
            closer = self.tied & (self._min_successor_depth(depths) < depths[:-1, None])
            progresses = (self._game.players == player) & closer.any(axis=1)
            chosen[progresses] = closer[progresses]
        return chosen.argmax(axis=1)

    def improved(self, actions: Array, player: int) -> Array:
        """One policy improvement for `player`. The values must be those against a best response."""
        on_turn, states = self._game.players == player, np.arange(actions.size)
        if (improvable := on_turn & ~self.tied[states, actions]).any():
            return np.where(improvable, (self.q - self.errors).argmax(axis=1), actions)
        if self._game.discount < 1:
            return actions
        # No single action improves, but a player who is behind gains by never letting the game end.
        stalling = self.tied & np.isinf(self._min_successor_depth(self._depths(1 - player)))
        switches = on_turn & stalling.any(axis=1) & ~stalling[states, actions]
        return np.where(switches, stalling.argmax(axis=1), actions)

    def _depths(self, player: int) -> Array:
        """Each state's depth in `player`'s attractor, or inf outside it.

        The targets, at depth 0, are termination (the last entry) and the states where `player` is
        not ahead. From depth d, `player` can force a positive probability of reaching a target
        within d steps, when both players take only tied actions.
        """
        is_ahead = (1 - 2 * player) * self._values > self._bounds
        needed = np.where(self._game.players == player, 1, self.tied.sum(axis=1))
        return self._graph.distances(self.tied.ravel(), ~is_ahead, needed)

    def _min_successor_depth(self, depths: Array) -> Array:
        return self._graph.nearest(depths).reshape(self.tied.shape)
