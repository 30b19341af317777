"""Self-play by minimax Q-learning (Littman 1994), with one network for both players."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from deep.agent import DeepAgent, training_mode
from deep.checks import check_count_or_zero, check_probability_schedule
from deep.collectors.boards import Boards, BothSeats
from deep.parts.buffers import Buffer, Transitions
from deep.parts.networks import Network
from deep.parts.observations import Observations
from deep.parts.optimizers import Adam, optimizer_step
from deep.parts.positions import position_features
from deep.parts.spaces import Actions
from deep.parts.streams import Streams
from deep.policies import NetworkPolicy
from deep.rules import best_actions, greedy, pick
from mdp._utils.arrays import Array
from mdp._utils.checks import check_count
from mdp.io.files import FilePath
from mdp.models.game import Game
from mdp.training.agent import Agent
from mdp.training.hyperparameters import setting, settings
from mdp.training.schedules import Schedule, ScheduleLike

_TENTHS = Schedule.linear(0, 10)


@dataclass(eq=False, repr=False)
class Snapshot(NetworkPolicy):
    """The agent's frozen policy after `steps` steps."""

    steps: int = 0

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"steps": self.steps}


@settings
class SelfPlay(DeepAgent):
    """Plays a two-player `Game` against itself, and learns each move's value to the mover.

    It fits Q(s, a) to r + discount x max Q(s', .), negated if the other player moves in s'. A step
    is one move by either side. As a policy it is greedy among the available moves, in both seats.
    The network reads the game's features, or else the parts of its states' labels.

    Attributes:
        snapshots: Its earlier policies, oldest first. Each has the attribute `steps`.
    """

    problem: Any = setting(kw_only=False, fixed=True, stored=False)
    hidden: tuple[int, ...] = (128, 128, 128)
    step_size: ScheduleLike = Schedule.linear(3e-3, 1e-4)
    #: The probability of a random move, without which it never sees what an opponent might try.
    epsilon: ScheduleLike = setting(Schedule.linear(1, 0.3, over=0.5), check_probability_schedule)
    #: Games that are played side by side.
    envs: int = setting(64, check_count, fixed=True)
    #: The move at which a game is truncated and restarted.
    time_limit: int = setting(1000, check_count)
    #: Moves in each update.
    batch_size: int = setting(256, check_count)
    #: Moves that replay holds.
    buffer_size: int = setting(1_000_000, check_count, fixed=True)
    #: Moves before the first update.
    warmup_steps: int = setting(1000, check_count_or_zero)
    #: Moves between updates.
    update_every: int = setting(64, check_count)
    #: Updates between copies of Q to the target network.
    target_every: int = setting(50, check_count)
    #: Steps between snapshots; by default, a tenth of the budget.
    snapshot_every: int | None = setting(None, check_count)

    saved = (*DeepAgent.saved, "network", "target", "optimizer")

    def __post_init__(self) -> None:
        seats = BothSeats(self.problem)
        Agent.__init__(self, seats, seed=self.seed, discount=self.discount)
        self._game: Game = self.problem
        game, rewards = self._game, np.abs(self._game.model.outcomes.each_reward())
        features = position_features(game) if game.features is None else game.features
        self.observations = Observations(seats.observation_space, features)
        assert self.observations.features is not None
        self._rows: Array = self.observations.features
        if self.normalize:
            self.observations.normalize()
            self.observations.track(self._rows)
        self._unit = rewards[rewards > 0].mean() if self.scale_rewards and rewards.any() else 1.0
        self.actions, self.snapshots = Actions(seats.action_space), list[Snapshot]()
        self.collector: Any = Boards(game, self.envs, self.rng)
        self.buffer = Buffer(self.buffer_size, Boards.columns(), "buffer_size")
        dueling = not self.plain
        self.network = self._network(game.n_actions + dueling, dueling=dueling)
        self.target = self.network.clone()
        self.optimizer = Adam(self.network, self.max_gradient_norm)
        self.streams = Streams(self.rng)
        self._policy = self._playing(self.network, 0)

    def _additions(self) -> list[str]:
        scaling = [name for name in ("normalize", "scale_rewards") if getattr(self, name)]
        return scaling if self.plain else ["double", "dueling", *scaling]

    def _train(self, steps: int) -> None:
        boards, buffer = self.collector, self.buffer
        for _ in range(steps):
            if self.steps % self.envs == 0:  # All the games move at once, and count one by one.
                actions = self._explore(boards.states)
                buffer.add(boards.step(actions, self.time_limit, self.log, self.steps))
            self.steps += 1
            if self.steps % self.update_every == 0 and self.steps >= self.warmup_steps:
                drawn = self.rng.integers(len(buffer), size=self.batch_size)
                losses = self._losses(Transitions(*(field[drawn] for field in buffer.fields)))
                step_size = self._now(self.step_size)
                self.diagnostics["loss"] = optimizer_step(losses, (self.optimizer, step_size))
                if self.optimizer.updates % self.target_every == 0:
                    self.target.polyak_update(self.network)
            if self._snapshot_is_due():
                self.snapshots.append(self._playing(self.network.clone(), self.steps))

    def _explore(self, states: Array) -> Array:
        """With probability epsilon any available move, and otherwise the one with the highest Q."""
        scores = self.network.predict(self._rows[states])
        explores = self.rng.random((len(states), 1)) < self._now(self.epsilon)
        scores = np.where(explores, self.rng.random(scores.shape), scores)
        return greedy(scores, self._game.available[states])

    def _losses(self, moves: Transitions) -> Tensor:
        """Each step's (Q(s, a) - target)^2. Q selects the next move, and Q' evaluates it."""
        tensor, signs = self.network.tensor, self._game._signs
        states, following = moves.observations, moves.next_observations
        with torch.no_grad():
            available = tensor(self._game.available[following])
            selector = self.target if self.plain else self.network
            best = best_actions(self._q(selector, following), available)
            targets = negamax_targets(
                tensor(moves.rewards / self._unit),
                tensor(self.discount * ~moves.terminated),
                pick(self._q(self.target, following), best),
                tensor(signs[states]),
                tensor(signs[following]),
            )
        values = pick(self._q(self.network, states), tensor(moves.actions))
        return (values - targets).square()

    def _q(self, network: Network, states: Array) -> Tensor:
        return network(network.inputs(self._rows[states]))

    def _output_unit(self) -> float:
        return float(self._unit)

    def values(self, observations: Any) -> Array:
        """The estimated values for player 0 of a batch of states, given by index."""
        states, game = np.asarray(observations), self._game
        q = self.network.predict(self._rows[states])
        best = greedy(q, game.available[states])
        return game._signs[states] * self._unit * q[np.arange(len(q)), best]

    def snapshot(self) -> Snapshot:
        """The greedy policy as it is now, frozen."""
        return self._playing(self.network.frozen(), self.steps)

    @classmethod
    def load(cls, path: FilePath, problem: Any, **overrides: Any) -> Self:
        """Read what `save` wrote, with its snapshots. Learning goes on exactly where it stopped."""
        return super().load(path, BothSeats(problem), **overrides)

    def _playing(self, network: Network, steps: int) -> Snapshot:
        available, names = self._game.available, self.model_labels
        return Snapshot(network, self.actions, False, available, model_labels=names, steps=steps)

    def _snapshot_is_due(self) -> bool:
        if self.snapshot_every is not None:
            return self.steps % self.snapshot_every == 0
        return self._now(_TENTHS) >= len(self.snapshots) + 1 - 1e-9

    def _training_context(self) -> Any:
        return training_mode(self.network)

    def _state(self) -> dict[str, Any]:
        old = [[each.steps, each.network.state()] for each in self.snapshots]
        return super()._state() | {"snapshots": old}

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        for steps, weights in state["snapshots"]:
            self.snapshots.append(self._playing(self.network.clone(), steps))
            self.snapshots[-1].network.restore(weights)

    _reindex_state = Agent._reindex_state


def negamax_targets(
    rewards: Tensor, discounts: Tensor, following: Tensor, signs: Tensor, next_signs: Tensor
) -> Tensor:
    """A move's value to the mover, from player 0's reward and the next mover's value.

    A sign is 1 on player 0's turn and -1 on player 1's, so a player may also move twice running.
    """
    return signs * (rewards + discounts * next_signs * following)
