"""Deep Q-networks (Mnih et al. 2015), with the usual refinements as options."""

from __future__ import annotations

from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from deep.additions import NO_BONUS, Additions
from deep.agent import DeepAgent
from deep.checks import check_cadence, check_count_or_zero, check_probability_schedule, check_rate
from deep.collectors.epsilon_greedy import can_compile, epsilon_greedy_steps
from deep.parts.buffers import Transitions
from deep.parts.exploration import EpsilonGreedy
from deep.parts.networks import Network
from deep.parts.optimizers import Adam, optimizer_step
from deep.parts.replay import Batch, PrioritizedReplay, Replay, updates_due
from deep.parts.state import held_by
from deep.parts.trace_cutting import TraceCutter
from deep.rules import best_actions, best_values, greedy, masked, pick
from mdp._utils.arrays import Array
from mdp._utils.checks import check_count, check_flag
from mdp.training.hyperparameters import ByKind, by_kind, setting, settings
from mdp.training.schedules import Schedule, ScheduleLike

# How fully prioritised replay's importance weights undo its bias (beta, in Schaul et al.).
IMPORTANCE_CORRECTION = Schedule.linear(0.4, 1)
_PROGRESS = Schedule.linear(0, 1)


@settings
class DQN(DeepAgent):
    """Fits Q(s, a) to r + discount x Q'(s', argmax Q(s', .)), where Q' is the target network.

    It needs discrete actions, and as a policy it is greedy.
    """

    # by_kind gives the default for vector observations, then for discrete ones or images.
    hidden: tuple[int, ...] = by_kind((128, 128), index=(64,), image=(64,))
    step_size: ScheduleLike = by_kind(Schedule.linear(1e-3, 0), index=Schedule.linear(3e-3, 0))
    #: Steps in each update.
    batch_size: int = setting(by_kind(64, index=128, image=32), check_count)
    #: Steps that replay holds. By default a million, or as many as fit in 1 GiB.
    buffer_size: int | None = setting(None, check_count, fixed=True)
    #: Steps of random actions before the first update.
    warmup_steps: int = setting(1000, check_count_or_zero)
    #: Steps between rounds of updates, or "episode" for a round at each episode's end.
    update_every: int | str = setting(by_kind(4, index=8), check_cadence)
    #: Updates in each round.
    updates: int = setting(1, check_count)
    #: Rewards in each target before it bootstraps.
    n_step: int = setting(by_kind(3, index=4), check_count)
    #: Gradient steps between updates of the target network.
    target_every: int = setting(by_kind(64, index=8), check_count)
    #: The Polyak rate (tau) of the target network: 1 is a hard copy.
    target_rate: float = setting(1.0, check_rate)
    #: Watkins's trace cutting: end a return before any action that is not greedy now.
    #: Without it, discrete observations default to one step.
    cut_returns: bool = setting(by_kind(False, index=True), check_flag)
    #: The probability of an exploring action.
    epsilon: ScheduleLike = setting(
        by_kind(Schedule.linear(1, 0.02, over=0.2), index=Schedule.linear(1, 0.1, over=0.5)),
        check_probability_schedule,
    )
    #: On discrete observations, explore by the least tried action, and take untried ones first.
    least_tried: bool = setting(True, check_flag, fixed=True)
    #: The probability of taking the action with the greatest discounted count-based bonus. The
    #: default is 0 if `epsilon` is changed.
    count_bonus: ScheduleLike = setting(
        by_kind(NO_BONUS, index=Schedule.linear(1, 0, over=0.3)), check_probability_schedule
    )
    #: Where the problem has no time limit, truncate episodes after 1, 1, 2, 1, 1, 2, 1, 1, 4...
    #: times 1 / (1 - discount) steps, taken as 10 to 100.
    restarts: bool = setting(by_kind(False, index=True), check_flag, fixed=True)
    #: Scales the learning rate of the layers after the embedding of a discrete observation.
    dense_share: float = setting(1.0, check_rate, fixed=True)
    #: Use the Huber loss, which is linear in a TD error above 1, in place of its square.
    huber: bool = setting(False, check_flag)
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
    batches_seeds = True
    reward_unit = held_by("replay", "reward_unit")
    saved = (*DeepAgent.saved, "reward_unit", "network", "target", "optimizer", "explorer")
    _plain: ClassVar[dict[str, Any]] = DeepAgent._plain | {
        "huber": True,
        "epsilon": Schedule.linear(1, 0.1, over=0.1),
        "step_size": 1e-3,
        "count_bonus": 0,
        "max_repeat": 1,
        "n_step": 1,
        **dict.fromkeys(("double", "dueling", "cut_returns", "least_tried", "restarts"), False),
    }

    def _train(self, steps: int) -> None:
        end = self.steps + steps
        while self.steps < end:
            latest = self._collect(end - self.steps)
            for _ in range(updates_due(self, latest)):
                self._update(self._sample())

    def _collect(self, limit: int) -> Transitions:
        """Take a step and store it; or, where one kernel can, all those until the next update."""
        if can_compile(self) and isinstance(every := self.update_every, int):
            count = min(every - self.steps % every, self.replay.until_tracking(self.steps), limit)
            rates = [self._exploration_rates(self.steps + step) for step in range(count)]
            steps = epsilon_greedy_steps(self, rates)
        else:
            count, (epsilon, bonus) = 1, self._exploration_rates(self.steps)
            steps = self.collector.step(self._choose_actions(epsilon, bonus), self.log, self.steps)
            self.additions.count(steps, bonus)
        self.steps += count
        self.replay.store(steps, self.steps)
        return steps

    def _exploration_rates(self, step: int) -> tuple[float, float]:
        """Epsilon, which is 1 during the warm-up, and the probability of the count bonus."""
        epsilon = 1.0 if step < self.warmup_steps else self._now(self.epsilon, step)
        return epsilon, self._now(self.count_bonus, step)

    def _choose_actions(self, epsilon: float, bonus: float) -> Array:
        """Epsilon-greedy actions or, with probability `bonus`, the most novel ones."""
        q = self.network.predict(self.collector.rows, noise=self.streams)
        actions = self.explorer.explore(greedy(q, self.collector.masks), epsilon, self.max_repeat)
        return self.explorer.record(self.additions.explore(actions, bonus, self.streams))

    def _update(self, batch: Batch) -> None:
        with torch.no_grad():
            targets = self.compute_targets(batch)
        q = self.online_q(batch.observations)
        losses = self._weighted(batch, self.compute_losses(batch, q, targets))
        step_size = self._now(self.step_size)
        self.diagnostics["loss"] = optimizer_step(losses, (self.optimizer, step_size))
        if isinstance(self.replay, PrioritizedReplay):
            errors = targets - pick(q.detach(), batch.actions)
            self.replay.prioritize(batch.indices, errors.cpu().numpy())
            self.replay.correction = self._now(IMPORTANCE_CORRECTION)
        if self.optimizer.updates % self.target_every == 0:
            self.target.polyak_update(self.network, self.target_rate)

    def compute_targets(self, batch: Batch) -> Tensor:
        """Hook: each step's target, r + discount x Q'(s', a') for the best available a'."""
        next_q = self.target_q(batch.next_observations)
        scores = self.online_q(batch.next_observations) if self.double else next_q
        next_values = pick(next_q, best_actions(scores, batch.next_masks))
        return batch.returns + batch.discounts * next_values

    def compute_losses(self, batch: Batch, q: Tensor, targets: Tensor) -> Tensor:
        """Hook: each step's loss, from Q(s, .) for every action and the step's target."""
        loss = functional.huber_loss if self.huber else functional.mse_loss
        return loss(pick(q, batch.actions), targets, reduction="none")

    def online_q(self, observations: Tensor, masks: Tensor | None = None) -> Tensor:
        """Q(s, .) for a batch's observations, for hooks. An action that is masked gets -1e30."""
        return masked(self.network(observations, noise=self.streams), masks)

    def target_q(self, observations: Tensor, masks: Tensor | None = None) -> Tensor:
        """Likewise Q'(s, .), from the target network."""
        return masked(self.target(observations, noise=self.streams), masks)

    def _weighted(self, batch: Batch, losses: Tensor) -> Tensor:
        return losses if batch.weights is None else batch.weights * losses

    def _sample(self) -> Batch:
        if not (self.cut_returns and self.n_step > 1):
            return self.replay.sample(self.batch_size, self.streams, self.n_step, self.discount)
        indices, cutter = self.replay.draw(self.batch_size, self.streams), self.additions.cutter
        assert cutter is not None
        cutter.adapt(self._now(_PROGRESS), self.discount)
        lengths = cutter.lengths(indices, self.network.predict, self.n_step, self.discount)
        return self.replay.tensors(self.replay.batch(indices, lengths, self.discount))

    def _default(self, name: str, by_kind: ByKind) -> Any:
        if name == "count_bonus" and self._changed("epsilon"):
            return NO_BONUS
        if name == "n_step" and self.cut_returns is False and self.observations.kind == "index":
            return 1
        return super()._default(name, by_kind)

    def _build(self) -> Network:
        if self.noisy and not self.hidden:
            raise ValueError("Noisy layers follow a hidden layer: give hidden at least one size.")
        outputs = self.actions.size + self.dueling  # With dueling, the last is the state's value.
        self.network = self._network(outputs, noisy=self.noisy, dueling=self.dueling)
        self.target = self.network.clone()
        self.optimizer = Adam(self.network, self.max_gradient_norm, self.dense_share)
        self.explorer = EpsilonGreedy(self.collector, self.least_tried, self.streams)
        self.buffer = self.replay = (PrioritizedReplay if self.prioritized else Replay)(
            self.buffer_size, self.collector.columns(), self.network, self.scale_rewards
        )
        self.buffer_size = self.replay.capacity
        reduces_noise = self.network.looks_up and not self._changed("step_size", "dense_share")
        cutter = TraceCutter(self.replay, self.optimizer, reduces_noise)
        self.additions = Additions(self._resolved, self.collector, cutter)
        return self.network

    def _additions(self) -> list[str]:
        on = {name: getattr(self, name) for name in ("double", "dueling", "prioritized", "noisy")}
        on |= {"n_step": self.n_step > 1, "cut_returns": self.cut_returns and self.n_step > 1}
        on |= {"max_repeat": self.max_repeat > 1, "least_tried": len(self.explorer.tries)}
        return [name for name in on if on[name]] + super()._additions()

    def _output_unit(self) -> float:
        return float(self.reward_unit) or 1.0

    def q_values(self, observations: Any) -> Array:
        """Q(s, a) for a batch of observations. Those of unavailable actions mean nothing."""
        q = self.network.predict(self.observations.encode(observations))
        return q.astype(float) * self._output_unit()

    def values(self, observations: Any) -> Array:
        """The highest Q(s, a) for a batch of observations: on a model, among available actions."""
        return best_values(self.q_values(observations), observations, self.model)
