"""A game that ends after a fixed number of moves, solved by minimax backward induction."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from mdp._utils.arrays import Array, frozen
from mdp.builders.periods import with_step_in_state
from mdp.models.game import Game
from mdp.policies.games import move_probabilities
from planners.exact.backward_induction import HorizonSolution, work_backwards
from planners.games.solution import GameRegret, game_regret


@dataclass(frozen=True, eq=False, repr=False)
class GameHorizonSolution(HorizonSolution):
    """A `HorizonSolution` with player 0's minimax values, and a policy for both players."""

    game: Game = field(kw_only=True)

    def regret(self, policy: Any) -> GameRegret:
        """The exploitability of `policy` over the horizon, averaged over the two seats."""
        game, horizon = self.game, self.horizon
        timed = Game(with_step_in_state(game.model, horizon), np.tile(game.players, horizon))
        tables = [move_probabilities(policy, game, step=step) for step in range(horizon)]
        bounds = np.where(timed.terminal, 0.0, self.error_bound)
        regret = game_regret(np.concatenate(tables), timed, self.values[:-1].ravel(), bounds)
        return replace(
            regret,
            per_state=regret.per_state[: game.n_states],
            blame=frozen(regret.blame.reshape(horizon, -1).sum(axis=0)),
            _labels=game.state_labels,
        )

    def _q_table(self, step: int) -> Array:
        unavailable = np.where(self.game.players == 1, np.inf, -np.inf)[:, None]
        return np.where(self.game.available, super()._q_table(step), unavailable)

    @property
    def _is_plain(self) -> bool:
        return False


def solve_game_horizon(game: Game, horizon: int) -> GameHorizonSolution:
    """See `solve`."""
    plan = work_backwards([game.model], horizon, signs=game._signs)
    parts = plan.values, plan.policy, plan.error_bound, plan._models
    return GameHorizonSolution(game.model, horizon, *parts, game=game)
