"""Dyna with networks (Sutton 1991), with short rollouts from real states (Janner et al. 2019)."""

from __future__ import annotations

from typing import Any

import numpy as np

from deep.agents.sac import SAC
from deep.model_based.fitting import FUNCTIONS, ModelLearner
from deep.model_based.mlp import MLPDynamics
from deep.parts.buffers import Batch, Replay, Steps, columns
from deep.parts.networks import Network
from deep.policies import sample_continuous
from deep.settings import settings
from mdp.continuous.dynamics import checked_step

_ROUNDS_KEPT = 4  # Older imagined steps came from a worse model and another policy.
_RANDOM_SHARE = 0.5  # of imagined actions: in a model, exploring costs nothing


@settings
class DeepDyna(ModelLearner, SAC):
    """Soft actor-critic, trained on its real steps and on steps imagined in a learned model.

    Imagined rollouts are short and start from real states, so that the model's errors have little
    room to grow. Only real steps are counted.
    """

    members: int = 3
    model_updates: int = 500
    warmup_steps: int = 200
    updates: int = 2
    target_rate: float = 0.03
    #: Real steps between rounds of imagining.
    imagine_every: int = 50
    #: Rollouts in each round.
    rollouts: int = 300
    #: Steps in each rollout.
    rollout_length: int = 15
    #: The share of each batch that is real.
    real_share: float = 0.2

    saved = (*SAC.saved, "imagined")

    def _build(self) -> Network:
        self._start_model(self.collector)
        capacity = _ROUNDS_KEPT * self.rollouts * self.rollout_length
        self.imagined = Replay(capacity, columns(self.observations, self.actions, masked=False))
        return super()._build()

    def _step(self) -> Steps:
        latest = super()._step()
        since = self.steps + 1 - max(self.warmup_steps, 1)
        if since >= 0 and since % self.fit_every == 0:
            self.diagnostics["model_error"] = self._refit(self.buffer, self.collector, self.rng)
        if self.dynamics is not None and since % self.imagine_every == 0:
            self._imagine(self.dynamics)
        return latest

    def _imagine(self, dynamics: MLPDynamics) -> None:
        """Roll the exploring policy out in the model, from states that were really seen."""
        rows = self.rng.choice(self.buffer.stored().observations, self.rollouts)
        for _ in range(self.rollout_length):
            actions = sample_continuous(self.actor, rows, self.rng, squashed=True)
            at_random = self.rng.random((len(rows), 1)) < _RANDOM_SHARE
            actions = np.where(at_random, self.rng.uniform(-1, 1, actions.shape), actions)
            states, taken = rows.astype(np.float64), self.actions.decode(actions)
            moved, rewards, ended = checked_step(dynamics, states, taken, self.rng)
            following, masks = moved.astype(np.float32), np.ones((len(rows), 0), dtype=bool)
            # Neighbouring rows belong to different rollouts, so each is an episode of its own.
            cut = np.ones(len(rows), dtype=bool)
            self.imagined.add(Steps(rows, masks, actions, rewards, following, masks, ended, cut))
            if ended.all():
                break
            rows = following[~ended]

    def _sample(self) -> Batch:
        count = round((1 - self.real_share) * self.batch_size) if self.imagined.size else 0
        real = self.replay.sample(self.batch_size - count, self.rng, self.n_step, self.discount)
        imagined = self.imagined.sample(count, self.rng, 1, self.discount)
        parts = zip(real, imagined, strict=True)
        return Batch._make(None if a is None else np.concatenate([a, b]) for a, b in parts)

    def _settings(self) -> dict[str, Any]:
        return {name: value for name, value in super()._settings().items() if name not in FUNCTIONS}

    def _state(self) -> dict[str, Any]:
        return super()._state() | {"dynamics": self.dynamics and self.dynamics._to_tree()}

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        self._restore_model(state)
