"""Asynchronous Q-learning (Mnih et al. 2016): Hogwild workers share one network, without locks."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from deep.agent import DeepAgent
from deep.checks import check_probability_schedule
from deep.parts.exploration import EpsilonGreedy
from deep.parts.hogwild import Counter, HogwildWorkers, Share
from deep.parts.networks import Network
from deep.parts.optimizers import RMSProp, optimizer_step
from deep.parts.replay import Batch, Replay
from deep.rules import best_values, greedy, masked, pick
from mdp._utils.arrays import Array
from mdp._utils.checks import check_count, check_flag
from mdp.training.agent import UNLIMITED
from mdp.training.history import EpisodeLog
from mdp.training.hyperparameters import by_kind, setting, settings
from mdp.training.schedules import Schedule, ScheduleLike

# Workers raise epsilon to these powers in turn: from 0.1, the paper's 0.1, 0.01 and 0.5.
EPSILON_POWERS = (1.0, 2.0, 0.3)
# Values are learned in units of the mean size of the first so many rewards that are not 0.
REWARDS_IN_UNIT = 1000


@settings
class AsyncQLearning(DeepAgent):
    """Workers fit one shared Q(s, a) to r + discount x max Q'(s', .), each on its latest steps.

    Each worker is a process with an env and an epsilon of its own, and none waits for another's
    update. There is no replay. With more than one worker a run cannot be repeated exactly,
    whatever the seed. It needs discrete actions, and as a policy it is greedy.
    """

    #: RMSProp's learning rate: a number or a Schedule.
    step_size: ScheduleLike = by_kind(Schedule.linear(1e-3, 0), index=Schedule.linear(2e-3, 0))
    #: Processes that each step an env and learn; 1 is this process alone.
    workers: int = setting(2, check_count, fixed=True)
    #: The first worker's exploration rate. The second uses its square, the third its 0.3th
    #: power, and so on in turn.
    epsilon: ScheduleLike = setting(
        by_kind(Schedule.linear(1, 0.1, over=0.3), index=Schedule.linear(1, 0.4, over=0.3)),
        check_probability_schedule,
    )
    #: The most steps for which an exploring action is repeated.
    max_repeat: int = setting(by_kind(30, index=1), check_count)
    #: On discrete observations, explore by the least tried action, and take untried ones first.
    least_tried: bool = setting(True, check_flag, fixed=True)
    #: A worker's steps between its updates.
    update_every: int = setting(32, check_count, fixed=True)
    #: The most rewards in a target before it bootstraps.
    n_step: int = setting(by_kind(5, index=1), check_count)
    #: Updates, by all the workers, between copies of Q to Q'.
    target_every: int = setting(by_kind(10, index=2), check_count)
    #: Learn Q as a state's value plus each action's advantage.
    dueling: bool = setting(True, check_flag, fixed=True)

    action_kinds = ("discrete",)
    saved = (*DeepAgent.saved, "network", "target", "optimizer", "explorer", "counters")
    _plain: ClassVar[dict[str, Any]] = DeepAgent._plain | {
        "dueling": False,
        "least_tried": False,
        "max_repeat": 1,
        "n_step": 1,
    }

    def _build(self) -> Network:
        if self.device != "cpu":
            raise ValueError("AsyncQLearning's workers share the CPU's memory: use device='cpu'.")
        self.network = self._network(self.actions.size + self.dueling, dueling=self.dueling)
        self.target = self.network.clone()
        self.optimizer = RMSProp(self.network, self.max_gradient_norm)
        self.explorer = EpsilonGreedy(self.collector, self.least_tried, self.streams)
        rows = self.update_every * self.collector.agents
        self.buffer = self.latest = Replay(rows, self.collector.columns(), self.network)
        self.hogwild = HogwildWorkers(self.workers)
        self.counters = [Counter(self.workers) for _ in range(3)]
        self.updates, self.rewards_seen, self.reward_sizes = self.counters
        return self.network

    def _share(self, share: Share) -> None:
        """Move what the workers have in common into shared memory."""
        self.network.share(share)
        self.target.share(share)
        self.optimizer.square = torch.from_numpy(share(self.optimizer.square.numpy()))
        self.explorer.tries = share(self.explorer.tries)
        if normalizer := self.observations.normalizer:
            normalizer.shift, normalizer.scale = share(normalizer.shift), share(normalizer.scale)
        for counter in self.counters:
            counter.share(share, self.hogwild.number)

    def _train(self, steps: int) -> None:
        self.hogwild.run(self, steps, UNLIMITED)

    def _train_episodes(self, episodes: int, steps: int) -> None:
        self.hogwild.run(self, steps, episodes)

    def _work(self, log: EpisodeLog) -> None:
        """What every worker does, all at the same time."""
        hogwild = self.hogwild
        while hogwild.may_step():
            episodes = len(log)
            self.latest.add(
                self.collector.step(self._choose_actions(), log, int(hogwild.steps.value))
            )
            hogwild.steps.add(1)
            if len(log) > episodes:
                hogwild.episodes.add(1)
            if self.latest.length == self.update_every:
                self._update(self._take_latest())

    def _choose_actions(self) -> Array:
        """With this worker's epsilon an exploring action, and otherwise that with the highest Q."""
        power = EPSILON_POWERS[self.hogwild.number % len(EPSILON_POWERS)]
        outputs = self.network.predict(self.collector.rows)
        actions = greedy(outputs, self.collector.masks)
        epsilon = self._now(self.epsilon) ** power
        return self.explorer.record(self.explorer.explore(actions, epsilon, self.max_repeat))

    def _take_latest(self) -> Batch:
        """This worker's steps since its last update. They are used once, and then forgotten."""
        batch = self.latest.batch(np.arange(len(self.latest)), self.n_step, self.discount)
        steps = self.latest.drain()
        if self.hogwild.number == 0:  # One writer keeps the running statistics consistent.
            self.observations.track(steps.observations)
        if self.scale_rewards and self.rewards_seen.value < REWARDS_IN_UNIT:
            self.reward_sizes.add(np.abs(steps.rewards).sum())
            self.rewards_seen.add(int(np.count_nonzero(steps.rewards)))
        self.latest.reward_unit[...] = self._output_unit()
        return self.latest.tensors(batch)

    def _update(self, batch: Batch) -> None:
        """Step the shared weights. The worker whose update is each n-th also copies them."""
        number = int(self.updates.add(1))
        self.optimizer.updates = number - 1
        step = self.optimizer, self._now(self.step_size)
        self.diagnostics["loss"] = optimizer_step(self._losses(batch), step)
        if number % self.target_every == 0:
            self.target.polyak_update(self.network)

    def _losses(self, batch: Batch) -> Tensor:
        """Each step's (Q(s, a) - r - discount x max Q'(s', .))^2. A termination's discount is 0."""
        with torch.no_grad():
            next_q = masked(self.target(batch.next_observations), batch.next_masks)
            targets = batch.returns + batch.discounts * next_q.amax(dim=-1)
        values = pick(self.network(batch.observations), batch.actions)
        return (values - targets).square()

    def _output_unit(self) -> float:
        seen = self.rewards_seen.value
        return self.reward_sizes.value / seen if seen else 1.0

    def _now(self, schedule: Any, step: int | None = None) -> float:
        return schedule(self.hogwild.clock.value, self.hogwild.total)

    @contextmanager
    def _training_context(self) -> Iterator[None]:
        with super()._training_context(), self.hogwild.in_use():
            if self.workers > 1:  # Leave the cores to the workers. This is undone after `learn`.
                torch.set_num_threads(1)
            yield

    def _additions(self) -> list[str]:
        on = {
            "dueling": self.dueling,
            "n_step": self.n_step > 1,
            "max_repeat": self.max_repeat > 1,
            "least_tried": len(self.explorer.tries),
        }
        return [name for name in on if on[name]] + super()._additions()

    def _end_run(self) -> None:
        self.hogwild.stop()

    def q_values(self, observations: Any) -> Array:
        """Q(s, a) for a batch of observations. Those of unavailable actions mean nothing."""
        q = self.network.predict(self.observations.encode(observations))
        return q.astype(np.float64) * self._output_unit()

    def values(self, observations: Any) -> Array:
        """The highest Q(s, a) for a batch of observations: on a model, among available actions."""
        return best_values(self.q_values(observations), observations, self.model)
