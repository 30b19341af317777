"""Several games in play at once, in which one learner makes both sides' moves."""

from __future__ import annotations

from typing import Any

import numpy as np

from deep.parts.buffers import Columns, Transitions
from deep.parts.state import Stateful
from mdp._utils.arrays import Array
from mdp.envs.problem import Problem
from mdp.models.game import Game
from mdp.models.sampling import draw_steps, sampler_of
from mdp.training.history import EpisodeLog


class BothSeats(Problem):
    """A game as self-play sees it: every state and action of its model."""

    def __init__(self, game: Any) -> None:
        if not isinstance(game, Game):
            raise TypeError(
                f"SelfPlay needs a two-player Game, not {type(game).__name__}. For one player, "
                "use DQN or PPO"
            )
        super().__init__(game.model)
        self.given = game

    def __reduce__(self) -> tuple[Any, ...]:
        return BothSeats, (self.given,)


class Boards(Stateful):
    """Keeps `count` games going, whose `states` are indices. Rewards are player 0's."""

    saved = ("states", "lengths", "earned")
    resumed = True  # A checkpoint holds all that there is to know of the games under way.

    def __init__(self, game: Game, count: int, rng: np.random.Generator) -> None:
        self.rng, self._sampler = rng, sampler_of(game.model)
        self.states = self._starts(count)
        self.lengths, self.earned = np.zeros(count, np.int64), np.zeros(count)

    @staticmethod
    def columns() -> Columns:
        """The type of one row of each field of the steps. Masks come from the game itself."""
        index, flag, no_mask = np.dtype(np.int64), np.dtype(bool), np.dtype((bool, (0,)))
        return [index, no_mask, index, np.dtype(np.float64), index, no_mask, flag, flag]

    def step(self, actions: Array, limit: int, log: EpisodeLog, step: int) -> Transitions:
        """Make one move in each game, after `step` in all. A game is truncated at `limit` moves."""
        sampler, states = self._sampler, self.states
        rewards, reached = draw_steps(sampler, states * sampler.n_actions + actions, self.rng)
        terminated = reached == sampler.n_states
        self.lengths += 1
        self.earned += rewards
        ended = terminated | (self.lengths >= limit)
        for game in np.flatnonzero(ended).tolist():
            log.add(step + game + 1, self.lengths[game], self.earned[game], not terminated[game])
        self.states = reached.copy()
        self.states[ended] = self._starts(np.count_nonzero(ended))
        self.lengths[ended], self.earned[ended] = 0, 0.0
        reached[terminated], no_masks = states[terminated], np.ones((len(states), 0), bool)
        return Transitions(states, no_masks, actions, rewards, reached, no_masks, terminated, ended)

    def _starts(self, count: Any) -> Array:
        row = self._sampler.n_states * self._sampler.n_actions
        return draw_steps(self._sampler, np.full(count, row), self.rng)[1]

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        if not 0 <= self.states.min() <= self.states.max() < self._sampler.n_states:
            raise ValueError("its games stand in states that do not exist")
