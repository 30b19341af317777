"""Behaviour cloning: supervised learning of a teacher's actions."""

from __future__ import annotations

from dataclasses import field
from typing import Any, ClassVar

from deep.agent import DeepAgent
from deep.checks import check_probability_schedule
from deep.parts.distributions import Categorical
from deep.parts.networks import Network
from deep.parts.optimizers import Adam, optimizer_step
from deep.parts.replay import Batch, Replay
from deep.teaching import IN_CHECKPOINT, ask, has_log, logged_steps, warn_of_unused_log
from mdp._utils.checks import check_count
from mdp.policies.conversion import as_policy
from mdp.training.hyperparameters import by_kind, setting, settings
from mdp.training.schedules import Schedule, ScheduleLike


@settings
class BehaviorCloning(DeepAgent):
    """Fits a teacher's actions, by cross-entropy if they are discrete and least squares if not.

    Each step labels one more observation with the teacher's action. With only logged steps the
    environment is never stepped, and `steps` just sets the number of updates. Rewards are not used.
    """

    #: Any policy. It is not saved, so pass it again to `load` to go on learning from it.
    teacher: Any = setting(None, stored=False)
    #: Logged steps, with the columns state and action.
    demonstrations: Any = setting(None, fixed=True, stored=False)
    #: The probability of taking a random action in place of the teacher's, which is still the
    #: label. The network then also sees how the teacher recovers from a mistake.
    epsilon: ScheduleLike = setting(0.2, check_probability_schedule)
    step_size: ScheduleLike = by_kind(Schedule.linear(5e-3, 0), index=Schedule.linear(1e-2, 0))
    batch_size: int = setting(by_kind(128, image=32), check_count)
    #: Labelled observations that are kept. By default a million, or as many as fit in 1 GiB.
    buffer_size: int | None = setting(None, check_count, fixed=True)
    #: Steps between updates.
    update_every: int = setting(by_kind(2, index=8), check_count)

    scale_rewards: bool = field(default=False, init=False)
    steps_in_python = True
    saved = (*DeepAgent.saved, "network", "optimizer", "taught")
    _plain: ClassVar[dict[str, Any]] = {"normalize": False, "epsilon": 0}

    def _build(self) -> Network:
        self.network = self._network(self.actions.size, output_gain=0.1)
        self.optimizer = Adam(self.network, self.max_gradient_norm)
        self.buffer = self.replay = Replay(self.buffer_size, self.collector.columns(), self.network)
        self.buffer_size, self.taught = self.replay.capacity, self.teacher is not None
        if has_log(self):
            steps = logged_steps(self.demonstrations, self.collector, ("state", "action"))
            if len(steps.actions) > self.replay.capacity:
                raise ValueError(
                    f"The {len(steps.actions):,} demonstrations do not fit in "
                    f"buffer_size={self.replay.capacity:,}: raise it."
                )
            self.replay.add(steps)
            self.observations.track(self.replay.stored().observations)
        if self.taught:
            self.teacher = as_policy(self.teacher, self._resolved)
        return self.network

    def _train(self, steps: int) -> None:
        if self.teacher is not None:  # It may have been assigned since the last call.
            self.teacher, self.taught = as_policy(self.teacher, self._resolved), True
        elif self.taught:
            raise ValueError("A file holds no teacher: to go on learning, pass teacher= to load.")
        for _ in range(steps):
            if self.teacher is not None:
                label = ask(self.teacher, self.collector, self.rng)
                slips = self.rng.random() < self._now(self.epsilon)
                action = self.collector.random_actions(self.rng) if slips else label
                step = self.collector.step(action, self.log, self.steps)
                self.replay.store(step._replace(actions=label), self.steps + 1)
            self.steps += 1
            if self.steps % self.update_every == 0:
                self._update(self.replay.sample(self.batch_size, self.streams, 1, self.discount))

    def _additions(self) -> list[str]:
        epsilon: Any = self.epsilon
        return ["epsilon"] * (self.taught and any(epsilon.values)) + super()._additions()

    def _update(self, batch: Batch) -> None:
        outputs = self.network(batch.observations)
        if self.actions.discrete:
            losses = -Categorical(outputs, None).log_probability(batch.actions)
        else:
            losses = (outputs - batch.actions).square().mean(dim=-1)
        self.diagnostics["loss"] = optimizer_step(
            losses, (self.optimizer, self._now(self.step_size))
        )

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {"demonstrations": IN_CHECKPOINT}

    def _restore(self, state: dict[str, Any]) -> None:
        warn_of_unused_log(self)
        super()._restore(state)
