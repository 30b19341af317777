"""The settings and parts that a family of agents shares. How each learns is in its own file."""

from __future__ import annotations

from typing import Any, ClassVar, cast

import numpy as np
import torch
from torch import Tensor

from deep.additions import NO_BONUS, Additions
from deep.agent import DeepAgent
from deep.checks import (
    check_cadence,
    check_count_or_zero,
    check_probability_schedule,
    check_rate,
    check_schedule,
)
from deep.parts.buffers import Buffer, Transitions
from deep.parts.critics import ActionCritics, Critic, GainEstimate, Rollout
from deep.parts.distributions import sample_actions
from deep.parts.memories import RecurrentCritic, SequenceBuffer
from deep.parts.networks import Network
from deep.parts.observations import Array
from deep.parts.optimizers import Adam, optimizer_step
from deep.parts.replay import Batch, Replay
from deep.parts.state import held_by
from deep.policies import NetworkPolicy
from mdp._utils.checks import check_count, check_flag, check_fraction
from mdp.errors import PolicyError
from mdp.training.hyperparameters import ByKind, by_kind, setting, settings
from mdp.training.schedules import Schedule, ScheduleLike

MEMORY_SIZE = 64


@settings
class OffPolicyAgent(DeepAgent):
    """Acts in one environment, and holds a replay buffer."""

    #: Steps in each update.
    batch_size: int = setting(by_kind(128, image=32), check_count)
    #: Steps that replay holds. By default a million, or as many as fit in 1 GiB.
    buffer_size: int | None = setting(None, check_count, fixed=True)
    #: Steps of random actions before the first update.
    warmup_steps: int = setting(1000, check_count_or_zero)
    #: Steps between rounds of updates, or "episode" for a round at each episode's end.
    update_every: int | str = setting(1, check_cadence)
    #: Updates in each round.
    updates: int = setting(1, check_count)
    #: Rewards in each target before it bootstraps.
    n_step: int = setting(1, check_count)
    #: Gradient steps between updates of the target networks.
    target_every: int = setting(1, check_count)
    #: The Polyak rate (tau) of the target networks: 1 is a hard copy.
    target_rate: float = setting(0.01, check_rate)

    saved: ClassVar[tuple[str, ...]] = (*DeepAgent.saved, "reward_unit")
    reward_unit = held_by("replay", "reward_unit")
    _plain: ClassVar[dict[str, Any]] = DeepAgent._plain | {"n_step": 1}

    def _build_replay(self, network: Network, kind: type[Replay] = Replay) -> None:
        self.replay = kind(self.buffer_size, self.collector.columns(), network, self.scale_rewards)
        self.buffer, self.buffer_size = self.replay, self.replay.capacity

    def _updates_due(self, step: Transitions) -> int:
        """How many updates follow the latest step."""
        every = self.update_every
        due = all(step.ended) if isinstance(every, str) else self.steps % every == 0
        return self.updates if due and self.steps >= self.warmup_steps else 0

    def _sample(self) -> Batch:
        """The steps for one update."""
        return self.replay.sample(self.batch_size, self.streams, self.n_step, self.discount)

    def _steps_between_updates(self) -> int:
        return max(100, cast(int, self.update_every))

    def _can_batch(self) -> bool:
        return super()._can_batch() and self.update_every != "episode"


@settings
class ContinuousAgent(OffPolicyAgent):
    """Also holds an actor whose outputs are squashed by tanh, and critics Q(s, a)."""

    step_size: ScheduleLike = Schedule.linear(2e-3, 0)
    #: The critics' step size; `step_size` is the actor's.
    critic_step_size: ScheduleLike = setting(Schedule.linear(3e-3, 0), check_schedule)

    action_kinds = ("bounded",)
    squashed = batches_seeds = True
    critic_count: ClassVar[int] = 1
    saved = (*OffPolicyAgent.saved, "actor", "optimizer", "critics", "targets", "critic_optimizers")
    critics, targets = held_by("critic", "networks"), held_by("critic", "targets")
    critic_optimizers = held_by("critic", "optimizers")

    def _build_actor_and_critics(self, outputs: int, *, free: int = 0) -> None:
        self.actor = self._network(outputs, free=free, output_gain=0.1)
        self.optimizer = Adam(self.actor, self.max_gradient_norm)
        networks = [self._network(1, actions=self.actions.size) for _ in range(self.critic_count)]
        self.critic = ActionCritics(networks, self.max_gradient_norm)
        self._build_replay(self.actor)

    def compute_targets(self, batch: Batch) -> Tensor:
        """Hook: the target for each step's Q(s, a)."""
        raise NotImplementedError

    def compute_losses(self, batch: Batch, q: Tensor, targets: Tensor) -> Tensor:
        """Hook: each step's loss for a critic, (Q(s, a) - target)^2."""
        return (q - targets).square()

    def _update_critics(self, batch: Batch) -> None:
        with torch.no_grad():
            targets = self.compute_targets(batch)
        for optimizer in self.critic.optimizers:
            q = optimizer.network(batch.observations, batch.actions).squeeze(-1)
            loss = self.compute_losses(batch, q, targets).mean(dim=-1)
            step_size = self._now(self.critic_step_size)
            self.diagnostics["loss"] = optimizer_step(loss, (optimizer, step_size))

    def q_values(self, observations: Any, actions: Any) -> Array:
        """Q(s, a) for a batch of observations and the environment's actions, in reward units."""
        inputs = self.actor.inputs(self.observations.encode(observations))
        scaled = self.actions.encode(np.asarray(actions, np.float64))
        if len(scaled) != len(inputs):
            raise ValueError(f"{len(inputs)} observations need as many actions, not {len(scaled)}.")
        with torch.no_grad():
            q = self.critic.lowest(inputs, self.actor.tensor(scaled))
        return q.cpu().numpy().astype(np.float64) * (float(self.reward_unit) or 1)

    def values(self, observations: Any) -> Array:
        """Q(s, a) for a batch of observations, at the actions that the policy takes."""
        return self.q_values(observations, self._policy.modes(observations, None))


@settings
class OnPolicyAgent(DeepAgent):
    """Holds a softmax or normal actor, a critic V(s), and a buffer for one rollout."""

    activation: str = by_kind("tanh", image="relu")
    step_size: ScheduleLike = by_kind(Schedule.linear(1e-3, 0), index=Schedule.linear(2e-2, 0))
    max_gradient_norm: float | None = 0.5
    #: The critic's step size; `step_size` is the actor's.
    critic_step_size: ScheduleLike = setting(
        by_kind(Schedule.linear(2e-3, 0), index=Schedule.linear(2e-2, 0)), check_schedule
    )
    #: Copies of the environment that are stepped together.
    envs: int = setting(8, check_count, fixed=True)
    #: Processes that step the copies; 1 is this process. More help only if a step is slow.
    workers: int = setting(1, check_count, fixed=True)
    #: Steps between updates, over all the copies.
    rollout_steps: int = setting(1000, check_count, fixed=True)
    #: The lambda of generalised advantage estimation.
    trace_decay: float = setting(by_kind(0.95, index=0.5), check_fraction)
    #: The weight of the policy's entropy in the objective.
    entropy_bonus: ScheduleLike = setting(
        by_kind(0.0, index=Schedule.linear(0.15, 0)), check_schedule
    )
    #: Give each rollout's advantages mean 0 and variance 1. Otherwise, with `scale_rewards`,
    #: they are divided by the largest reward seen.
    standardize_advantages: bool = setting(by_kind(True, index=False), check_flag)
    #: Give the actor and the critic an LSTM each, which reads the observations and the actions.
    #: Some other defaults then change; docs/memory.md lists them.
    recurrent: bool = setting(False, check_flag, fixed=True)
    #: The cells in each LSTM.
    memory_size: int = setting(MEMORY_SIZE, check_count, fixed=True)
    #: For a task that never ends: raise the long-run reward per step, and do not discount.
    average_reward: bool = setting(False, check_flag, fixed=True)
    #: The probability of taking the action with the greatest discounted count-based bonus.
    count_bonus: ScheduleLike = setting(NO_BONUS, check_probability_schedule)
    #: Where the problem has no time limit, truncate episodes after 1, 1, 2, 1, 1, 2, 1, 1, 4...
    #: times 1 / (1 - discount) steps, taken as 10 to 100.
    restarts: bool = setting(False, check_flag, fixed=True)
    #: Scales the learning rate of the dense layers, which need a smaller one than the embedding of
    #: a discrete observation. The default is 1 if a step size is changed.
    dense_share: float = setting(1.0, check_rate, fixed=True)

    whole_episodes: ClassVar[bool] = False
    saved = (*DeepAgent.saved, "actor", "optimizer", "critic", "largest_reward")
    largest_reward = held_by("critic", "largest_reward")
    _plain: ClassVar[dict[str, Any]] = DeepAgent._plain | {
        "count_bonus": 0,
        "restarts": False,
        "dense_share": 1.0,
    }
    # Until the LSTM has learned to keep a cue, all actions look equal, so entropy must stay high.
    _recurrent_defaults: ClassVar[dict[str, Any]] = {"entropy_bonus": Schedule.linear(0.05, 0)}

    def __post_init__(self) -> None:
        if self.memory_size != MEMORY_SIZE and not self.recurrent:
            raise ValueError("memory_size is the size of an LSTM: pass recurrent=True as well.")
        if self.average_reward:
            if self.discount not in (None, 1):
                raise ValueError("average_reward does not discount: leave discount out.")
            self.discount, self.restarts = 1.0, self.restarts is True
        super().__post_init__()

    def _default(self, name: str, by_kind: ByKind) -> Any:
        if name == "dense_share" and self._changed("step_size", "critic_step_size"):
            return 1.0
        if not self.recurrent:
            return super()._default(name, by_kind)
        # The defaults for discrete observations suit a table, which an LSTM is not.
        usual = by_kind.image if self.observations.kind == "image" else by_kind.vector
        return self._recurrent_defaults.get(name, usual)

    def _env_copies(self) -> tuple[int, int]:
        return self.envs, self.workers

    def _build(self) -> Network:
        size, collector = self.actions.size, self.collector
        memory = {"memory": self.memory_size, "actions": size} if self.recurrent else {}
        free = 0 if self.actions.discrete else size
        self.actor = self._network(size, free=free, output_gain=0.01, **memory)
        self.optimizer = Adam(self.actor, self.max_gradient_norm, self.dense_share)
        network = self._network(1, output_gain=0.0, **memory)
        self.critic = (RecurrentCritic if self.recurrent else Critic)(
            network, self.max_gradient_norm, self.envs, self.scale_rewards, self.dense_share
        )
        self.critic.average = GainEstimate() if self.average_reward else None
        steps = -(-self.rollout_steps // self.envs) * self.envs
        capacity = (steps + self.whole_episodes * collector.time_limit) * collector.agents
        if isinstance(self.critic, RecurrentCritic):
            networks: Any = self.actor, network
            self.buffer = self.critic.rollouts = SequenceBuffer(capacity, collector, *networks)
        else:
            self.buffer = Buffer(capacity, collector.columns(), "rollout_steps")
        if self._resolved.is_team:  # Each step has as many rows as there are agents alive.
            self.buffer.width = self.envs * collector.agents
            self.critic.envs = self.buffer.keep_strides()
        self.additions = Additions(self._resolved, collector)
        return self.actor

    def _act(self) -> Transitions:
        """Sample an action in each env and take it. With `count_bonus`, it may be a novel one."""
        collector, bonus = self.collector, self._now(self.count_bonus)
        inputs = self.buffer.see() if isinstance(self.buffer, SequenceBuffer) else collector.rows
        actions = sample_actions(self.actor, inputs, collector.masks, self.streams)
        # Policy gradients adapt too slowly to follow the novelty by themselves.
        actions = self.additions.explore(actions, bonus, self.streams)
        step = collector.step(actions, self.log, self.steps)
        self.additions.count(step, bonus)
        return step

    def _assess(self, steps: Transitions) -> Rollout:
        """Each step's return and advantage. The count bonus mixes in the novelty's advantage."""
        standardize = self.standardize_advantages
        rollout = self.critic.assess(steps, self.discount, self.trace_decay, standardize)
        if not (bonus := self._now(self.count_bonus)):
            return rollout
        novel = self.actor.tensor(self.additions.advantages(steps))
        return rollout._replace(advantages=(1 - bonus) * rollout.advantages + bonus * novel)

    def _step_actor_and_critic(self, losses: Tensor, batch: Rollout) -> None:
        """Take a gradient step on the mean of the actor's `losses` and of the critic's errors."""
        self.diagnostics["loss"] = optimizer_step(
            (losses + self.critic.loss(batch)).mean(dim=-1),
            (self.optimizer, self._now(self.step_size)),
            (self.critic.optimizer, self._now(self.critic_step_size)),
        )

    def _steps_between_updates(self) -> int:
        return self.buffer.capacity

    def _can_batch(self) -> bool:
        return super()._can_batch() and self.workers == 1 and not self.recurrent

    def values(self, observations: Any) -> Array:
        """The critic's value of a batch of observations, for the stochastic policy."""
        if self.recurrent:
            raise PolicyError("This agent has memory, so an observation alone has no value.")
        values = self.critic.values(self.observations.encode(observations))
        if self.model is None:
            return values
        return np.where(self.model.terminal[np.asarray(observations)], 0.0, values)

    def stochastic_policy(self) -> NetworkPolicy:
        """A frozen policy that samples the learned distribution."""
        return self._frozen(stochastic=True)
