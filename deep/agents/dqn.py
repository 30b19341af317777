"""Deep Q-networks (Mnih et al. 2015), with the usual refinements as options."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from deep.additions import NO_BONUS, AgentWithAdditions
from deep.checks import check_probability_schedule
from deep.families import OffPolicyAgent
from deep.parts.exploration import EpsilonGreedy
from deep.parts.networks import Network
from deep.parts.observations import Array
from deep.parts.optimizers import Adam, optimizer_step
from deep.parts.replay import Batch, PrioritizedReplay, Replay
from deep.parts.trace_cutting import TraceCutter
from deep.rules import best_values, greedy, masked, pick, squared_error, td_targets
from mdp._utils.checks import check_count, check_flag
from mdp.training.hyperparameters import ByKind, by_kind, setting, settings
from mdp.training.schedules import Schedule, ScheduleLike


@settings
class DQN(OffPolicyAgent, AgentWithAdditions):
    """Fits Q(s, a) to r + discount x Q'(s', argmax Q(s', .)), where Q' is the target network.

    It needs discrete actions, and as a policy it is greedy.
    """

    # by_kind gives the default for vector observations, then for discrete ones or images.
    hidden: tuple[int, ...] = by_kind((128, 128), index=(64,), image=(64,))
    step_size: ScheduleLike = by_kind(Schedule.linear(1e-3, 0), index=Schedule.linear(3e-3, 0))
    batch_size: int = by_kind(64, index=128, image=32)
    update_every: int | str = by_kind(4, index=8)
    n_step: int = by_kind(3, index=4)
    #: Watkins's trace cutting: end a return before any action that is not greedy now. Giving
    #: `n_step` switches this off. Without it, discrete observations default to one step.
    cut_returns: bool = setting(by_kind(False, index=True), check_flag)
    target_every: int = by_kind(64, index=8)
    target_rate: float = 1.0
    #: The probability of an exploring action.
    epsilon: ScheduleLike = setting(
        by_kind(Schedule.linear(1, 0.02, over=0.2), index=Schedule.linear(1, 0.1, over=0.5)),
        check_probability_schedule,
    )
    #: On discrete observations, explore by the least tried action, and take untried ones first.
    least_tried: bool = setting(True, check_flag, fixed=True)
    count_bonus: ScheduleLike = by_kind(NO_BONUS, index=Schedule.linear(1, 0, over=0.3))
    restarts: bool = by_kind(False, index=True)
    #: The most steps for which an exploring action is repeated.
    max_repeat: int = setting(by_kind(30, index=1), check_count)
    #: Choose the next action by Q, not by Q'.
    double: bool = setting(True, check_flag)
    #: Learn Q as a state's value plus each action's advantage.
    dueling: bool = setting(True, check_flag, fixed=True)
    #: Replay steps with large errors more often.
    prioritized: bool = setting(False, check_flag, fixed=True)
    #: Add learned noise to the weights. To explore by that alone, also pass `epsilon=0`.
    noisy: bool = setting(False, check_flag, fixed=True)

    action_kinds = ("discrete",)
    saved = (*OffPolicyAgent.saved, "network", "target", "optimizer", "explorer")
    _addition_parts = (*AgentWithAdditions._addition_parts, "cutter")

    def __post_init__(self) -> None:
        own = vars(self)
        given = {name for name in own if not isinstance(own[name], ByKind)}
        if "epsilon" in given and "count_bonus" not in given:
            self.count_bonus = NO_BONUS
        if "n_step" in given and isinstance(self.cut_returns, ByKind):
            self.cut_returns = False
        if own.get("cut_returns") is False and "n_step" not in given:
            self.n_step = replace(own["n_step"], index=1)
        super().__post_init__()

    def _build(self) -> Network:
        if self.noisy and not self.hidden:
            raise ValueError("Noisy layers follow a hidden layer: give hidden at least one size.")
        # A dueling network's extra output, the state's value, never affects a choice of action.
        self.network = self._network(self.actions.size + self.dueling, noisy=self.noisy)
        self.target = self.network.clone()
        self.optimizer = Adam(self.network, self.max_gradient_norm, self.dense_share)
        counted = self.least_tried and self.observations.kind == "index"
        states = self.observations.width if counted else 0
        self.explorer = EpsilonGreedy(states, self.actions.size, self.rng)
        self._build_replay(self.network, PrioritizedReplay if self.prioritized else Replay)
        self.cutter = TraceCutter(self.replay)
        return self.network

    def _train(self, steps: int) -> None:
        for _ in range(steps):
            step = self.collector.step(self._explore(), self.log, self.steps)
            self.steps += 1
            self.replay.store(step, self.steps)
            self.novelty.learn(step, self._bonus() > 0)
            for _ in range(self._updates_due(step)):
                batch = self.replay.draw(self.batch_size, self.rng, self.n_step, self.discount)
                if self.cut_returns:
                    batch = self.cutter.cut(batch, self._q_of_rows, self.n_step, self.discount)
                self._update(self.replay.tensors(batch))

    def _explore(self) -> Array:
        """The most novel action with probability `count_bonus`, and otherwise epsilon-greedy."""
        collector, bonus, actions = self.collector, self._bonus(), []
        epsilon = 1.0 if self.steps < self.warmup_steps else self._now(self.epsilon)
        for i, episode in enumerate(collector.steppers):  # One, unless the env has many agents.
            rows, explorer = collector.rows[i : i + 1], self.explorer.of_row(i)
            masks = None if collector.masks is None else collector.masks[i : i + 1]
            action: int | None
            if bonus and self.rng.random() < bonus:
                action = self.novelty.choose(rows, masks, self.rng)[0]
            else:
                action = explorer.choose(
                    rows[0], masks, epsilon, self.max_repeat, not episode.length
                )
            if action is None:
                outputs = self.network.predict(rows, noise=self.rng if self.noisy else None)
                action = greedy(outputs[:, : self.actions.size], masks)[0]
            explorer.record(rows[0], action)
            actions.append(action)
        return np.array(actions)

    def _update(self, batch: Batch) -> None:
        loss, errors = self._loss(batch)
        self.diagnostics["loss"] = optimizer_step(loss, (self.optimizer, self._now(self.step_size)))
        if isinstance(self.replay, PrioritizedReplay):
            self.replay.prioritize(batch.indices, errors.cpu().numpy()[:, 0])
            self.replay.correction = self._now(Schedule.linear(0.4, 1))
        if self.optimizer.updates % self.target_every == 0:
            self.target.polyak_update(self.network, self.target_rate)

    def _loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The mean of (Q(s, a) - target)^2, and each step's TD error."""
        values = pick(self._q(self.network, batch.observations), batch.actions)
        targets = self._targets(batch)
        return squared_error(values, targets, batch.weights), targets - values.detach()

    def _targets(self, batch: Batch) -> Tensor:
        """r + discount x Q'(s', a'), for the best available a'. A termination's discount is 0."""
        with torch.no_grad():
            scores = target_q = self._q(self.target, batch.next_observations)
            if self.double:
                outputs = self.network(batch.next_observations, noise=self.rng)
                scores = outputs[:, : self.actions.size]
            best = masked(scores, batch.next_masks).argmax(dim=1)
            # With n_step, a return sums n rewards, and its discount is discount^n.
            return td_targets(batch.returns, batch.discounts, pick(target_q, best))

    def _q(self, network: Network, inputs: Tensor) -> Tensor:
        outputs = network(inputs, noise=self.rng)
        return dueling_q(outputs) if self.dueling else outputs

    def _additions(self) -> list[str]:
        on = {name: getattr(self, name) for name in ("double", "dueling", "prioritized", "noisy")}
        on |= {"n_step": self.n_step > 1, "cut_returns": self.cut_returns and self.n_step > 1}
        on |= {"max_repeat": self.max_repeat > 1, "least_tried": len(self.explorer.tries)}
        return [name for name in on if on[name]] + super()._additions()

    def q_values(self, observations: Any) -> Array:
        """Q(s, a) for a batch of observations. Those of unavailable actions mean nothing."""
        return self._q_of_rows(self.observations.encode(observations))

    def _q_of_rows(self, rows: Array) -> Array:
        outputs = torch.from_numpy(self.network.predict(rows))
        return self.replay.in_reward_units(dueling_q(outputs) if self.dueling else outputs)

    def values(self, observations: Any) -> Array:
        """The highest Q(s, a) for a batch of observations: on a model, among available actions."""
        return best_values(self.q_values(observations), observations, self.model)


def dueling_q(outputs: Tensor) -> Tensor:
    """Q(s, a) = V(s) + A(s, a) - mean A(s, .), from outputs that hold each A and then V."""
    advantages, value = outputs.split_with_sizes((outputs.shape[1] - 1, 1), dim=1)
    return advantages + (value - advantages.mean(dim=1, keepdim=True))
