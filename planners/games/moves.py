"""The moves that given values call for.

At discount 1 it is not enough to be greedy. Going round in a circle keeps a value and earns
nothing, so the player who is ahead must make progress, and the one who is behind should stall.
"""

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.kernels import lean_kernel
from mdp.models.game import Game
from planners.exact.greedy import q_rounding_errors
from planners.exact.sparse_model import SparseModel


class Moves:
    """What each move is worth to its maker, if `values` are player 0's to within `bounds`.

    Attributes:
        worth: (S, A), and -inf where a move is not available.
        doubt: (S, A) How far each may be out.
        tied: (S, A) The moves that may be best.
    """

    def __init__(self, game: Game, values: Array, bounds: Array) -> None:
        self._game, self._values, self._bounds = game, values, bounds
        self._sparse = sparse = SparseModel.of(game.model)
        shape = game.available.shape
        q = np.where(game.available, sparse.q_values(values).reshape(shape), 0.0)
        self.worth = np.where(game.available, game._signs[:, None] * q, -np.inf)
        ahead = sparse.matrix @ np.append(bounds.clip(max=1e300), 0.0)
        self.doubt = (ahead + 2 * q_rounding_errors(sparse, values) + sparse.reward_error).reshape(
            shape
        )
        surely = (self.worth - self.doubt).max(axis=1, keepdims=True)
        self.tied = game.available & (self.worth + self.doubt >= surely)

    def best(self) -> Array:
        """Each state's first best move. At discount 1, whoever is ahead takes a quickest one."""
        chosen = self.tied.copy()
        for player in (0, 1) if self._game.discount == 1 else ():
            depths = self._depths(player)
            nearer = self.tied & (self._nearest(depths) < depths[:-1, None])
            heading = (self._game.players == player) & nearer.any(axis=1)
            chosen[heading] = nearer[heading]
        return chosen.argmax(axis=1)

    def improved(self, actions: Array, player: int) -> Array:
        """`actions`, with better moves for `player`, given that the values are what they secure."""
        own, states = self._game.players == player, np.arange(actions.size)
        if (worse := own & ~self.tied[states, actions]).any():
            return np.where(worse, (self.worth - self.doubt).argmax(axis=1), actions)
        if self._game.discount < 1:
            return actions
        # No one move gains, but a player who is behind gains by keeping the game going for ever.
        stalling = self.tied & np.isinf(self._nearest(self._depths(1 - player)))
        switches = own & stalling.any(axis=1) & ~stalling[states, actions]
        return np.where(switches, stalling.argmax(axis=1), actions)

    def _depths(self, player: int) -> Array:
        """In how few tied moves `player` can force a chance of collecting a lead; inf if in none.

        It is 0 where there is no lead to collect, and at the end, which comes last.
        """
        leads = (1 - 2 * player) * self._values > self._bounds
        needed = np.where(self._game.players == player, 1, self.tied.sum(axis=1))
        needed = np.append(np.where(leads, needed, 0), 0)
        columns, depths = self._sparse.matrix.tocsc(), np.where(needed > 0, np.inf, 0.0)
        queue = np.argsort(needed > 0, kind="stable")
        incoming = columns.indptr.astype(np.int64), columns.indices.astype(np.int64)
        unused, settled = self.tied.flatten(), int(np.count_nonzero(needed == 0))
        _attract(*incoming, self._game.n_actions, unused, needed, depths, queue, settled)
        return depths

    def _nearest(self, depths: Array) -> Array:
        """(S, A) The least depth among each move's outcomes."""
        sparse, nearest = self._sparse, np.zeros(self.tied.size)
        firsts = sparse.indptr[:-1][sparse.available]
        nearest[sparse.available] = np.minimum.reduceat(depths[sparse.successors], firsts)
        return nearest.reshape(self.tied.shape)


@lean_kernel
def _attract(
    indptr: Array,
    incoming: Array,
    n_actions: int,
    unused: Array,
    needed: Array,
    depths: Array,
    queue: Array,
    size: int,
) -> None:
    """Search backwards. A state is reached once `needed` of its moves may lead to reached ones."""
    head = 0
    while head < size:
        node, head = queue[head], head + 1
        for k in range(indptr[node], indptr[node + 1]):
            pair, state = incoming[k], incoming[k] // n_actions
            if unused[pair] and needed[state] > 0:
                unused[pair] = False
                needed[state] -= 1
                if needed[state] == 0:
                    depths[state], queue[size] = depths[node] + 1, state
                    size += 1
