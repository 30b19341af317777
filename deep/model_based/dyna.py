"""Dyna with networks (Sutton 1991), with short rollouts from real states (Janner et al. 2019)."""

from __future__ import annotations

from typing import Any

import numpy as np

from deep.agents.sac import SAC
from deep.model_based.fitting import Fitter, ModelSettings
from deep.parts.buffers import Transitions
from deep.parts.distributions import sample_squashed
from deep.parts.networks import Network
from deep.parts.replay import Batch, Replay, updates_due
from mdp._utils.checks import check_count, check_fraction
from mdp.continuous.dynamics import checked_step
from mdp.training.hyperparameters import setting, settings

_ROUNDS_KEPT = 4  # Older imagined steps came from a worse model and another policy.
_RANDOM_SHARE = 0.5  # of imagined actions: in a model, exploring costs nothing


@settings
class DeepDyna(ModelSettings, SAC):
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
    imagine_every: int = setting(50, check_count)
    #: Rollouts in each round.
    rollouts: int = setting(300, check_count)
    #: Steps in each rollout.
    rollout_length: int = setting(15, check_count)
    #: The fraction of each batch that is real.
    real_share: float = setting(0.2, check_fraction)

    saved = (*SAC.saved, "imagined")
    batches_seeds = False

    def _build(self) -> Network:
        self.fitter = Fitter(self.collector, type(self).__name__)
        actor, capacity = super()._build(), _ROUNDS_KEPT * self.rollouts * self.rollout_length
        self.imagined = Replay(capacity, self.collector.columns(), actor)
        return actor

    def _train(self, steps: int) -> None:
        for _ in range(steps):
            step = self.collector.step(self._choose_actions(), self.log, self.steps)
            self.steps += 1
            self.replay.add(step)
            since = self.steps - max(self.warmup_steps, 1)
            if since >= 0 and since % self.fit_every == 0:
                error = self.fitter.refit(self.replay.stored(), self, self.rng)
                self.diagnostics["model_error"] = error
            if self.dynamics is not None and since % self.imagine_every == 0:
                self._imagine()
            self.replay.track(self.steps)
            for _ in range(updates_due(self, step)):
                self._update(self._sample())

    def _imagine(self) -> None:
        """Roll the exploring policy out in the model, from states that were really seen."""
        rows = self.rng.choice(self.buffer.stored().observations, self.rollouts)
        for _ in range(self.rollout_length):
            actions = sample_squashed(self.actor, rows, self.rng)
            at_random = self.rng.random((len(rows), 1)) < (0 if self.plain else _RANDOM_SHARE)
            actions = np.where(at_random, self.rng.uniform(-1, 1, actions.shape), actions)
            states, taken = rows.astype(np.float64), self.actions.decode(actions)
            moved, rewards, ended = checked_step(self.dynamics, states, taken, self.rng)
            next_rows, masks = moved.astype(np.float32), np.ones((len(rows), 0), dtype=bool)
            # Neighbouring rows belong to different rollouts, so each is an episode of its own.
            last = np.ones(len(rows), dtype=bool)
            steps = Transitions(rows, masks, actions, rewards, next_rows, masks, ended, last)
            self.imagined.add(steps)
            if ended.all():
                break
            rows = next_rows[~ended]

    def _sample(self) -> Batch:
        count = round((1 - self.real_share) * self.batch_size) if self.imagined.size else 0
        indices = self.replay.draw(self.batch_size - count, self.streams)
        real = self.replay.batch(indices, self.n_step, self.discount)
        imagined = self.imagined.batch(self.imagined.draw(count, self.streams), 1, self.discount)
        parts = zip(real, imagined, strict=True)
        mixed = Batch._make(None if a is None else np.concatenate([a, b]) for a, b in parts)
        return self.replay.tensors(mixed)

    def _state(self) -> dict[str, Any]:
        return super()._state() | {"dynamics": self.dynamics and self.dynamics._to_tree()}

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        self.fitter.restore(state["dynamics"], self)
