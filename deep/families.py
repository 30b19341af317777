"""The settings and parts that a family of agents shares. How each learns is in its own file."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, ClassVar, cast

import numpy as np
import torch

from deep.additions import AgentWithAdditions
from deep.agent import DeepAgent
from deep.checks import check_cadence, check_count_or_zero, check_rate, check_schedule
from deep.parts.buffers import Buffer, Transitions
from deep.parts.critics import ActionCritics, Critic, GainEstimate, Rollout
from deep.parts.memories import RecurrentCritic, SequenceBuffer
from deep.parts.networks import Network
from deep.parts.observations import Array
from deep.parts.optimizers import Adam
from deep.parts.replay import Replay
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

    def _build_replay(self, network: Network, kind: type[Replay] = Replay) -> None:
        self.replay = kind(self.buffer_size, self.collector.columns(), network, self.scale_rewards)
        self.buffer, self.buffer_size = self.replay, self.replay.capacity

    def _updates_due(self, step: Transitions) -> int:
        """How many updates follow the latest step."""
        every = self.update_every
        due = all(step.ended) if isinstance(every, str) else self.steps % every == 0
        return self.updates if due and self.steps >= self.warmup_steps else 0


@settings
class ContinuousAgent(OffPolicyAgent):
    """Also holds an actor whose outputs are squashed by tanh, and critics Q(s, a)."""

    step_size: ScheduleLike = Schedule.linear(2e-3, 0)
    #: The critics' step size; `step_size` is the actor's.
    critic_step_size: ScheduleLike = setting(Schedule.linear(3e-3, 0), check_schedule)

    action_kinds = ("bounded",)
    squashed = True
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

    def q_values(self, observations: Any, actions: Any) -> Array:
        """Q(s, a) for a batch of observations and the environment's actions, in reward units."""
        inputs = self.actor.inputs(self.observations.encode(observations))
        scaled = self.actor.tensor(self.actions.encode(np.asarray(actions, np.float64)))
        with torch.no_grad():
            return self.replay.in_reward_units(self.critic.lowest(inputs, scaled))[:, 0]

    def values(self, observations: Any) -> Array:
        """Q(s, a) for a batch of observations, at the actions that the policy takes."""
        return self.q_values(observations, self._policy.modes(observations, None))


@settings
class OnPolicyAgent(AgentWithAdditions):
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
    #: Run each copy in a process of its own, which helps only if a step is slow.
    workers: bool = setting(False, check_flag, fixed=True)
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

    whole_episodes: ClassVar[bool] = False
    saved = (*DeepAgent.saved, "actor", "optimizer", "critic", "largest_reward")
    largest_reward = held_by("critic", "largest_reward")

    def _env_copies(self) -> tuple[int, bool]:
        return self.envs, self.workers

    def _build(self) -> Network:
        self._build_actor_and_critic(Critic)
        self._set_buffer(Buffer(self._capacity(), self.collector.columns(), "rollout_steps"))
        return self.actor

    def _build_actor_and_critic(self, kind: type[Critic], **options: int) -> None:
        free = 0 if self.actions.discrete else self.actions.size
        self.actor = self._network(self.actions.size, free=free, output_gain=0.01, **options)
        self.optimizer = Adam(self.actor, self.max_gradient_norm, self.dense_share)
        network = self._network(1, output_gain=0.0, **options)
        self.critic = kind(
            network, self.max_gradient_norm, self.envs, self.scale_rewards, self.dense_share
        )

    def _take(self, actions: Array) -> Transitions:
        """Step each env. With probability `count_bonus`, the most novel action is taken instead."""
        collector = self.collector
        if bonus := self._bonus():  # Policy gradients adapt too slowly to follow the novelty.
            novel = self.novelty.choose(collector.rows, collector.masks, self.rng)
            actions = np.where(self.rng.random(len(actions)) < bonus, novel, actions)
        step = collector.step(actions, self.log, self.steps)
        if self.actions.discrete:
            self.novelty.learn(step, bonus > 0)
        return step

    def _assess(self, steps: Transitions, trace_decay: float) -> Rollout:
        """Each step's return and advantage. The count bonus mixes in the novelty's advantage."""
        rollout = self.critic.assess(steps, self.discount, trace_decay, self.standardize_advantages)
        if not (bonus := self._bonus()):
            return rollout
        novel = self.actor.tensor(self.novelty.advantages(steps)[:, None])
        return rollout._replace(advantages=rollout.advantages.lerp(novel, bonus))

    def _capacity(self) -> int:
        steps = -(-self.rollout_steps // self.envs) * self.envs
        return (steps + self.whole_episodes * self.collector.time_limit) * self.collector.agents

    def _set_buffer(self, buffer: Buffer) -> None:
        self.buffer = buffer
        if self._resolved.is_team:  # Each step has as many rows as there are agents alive.
            buffer.width = self.envs * self.collector.agents
            self.critic.envs = buffer.keep_strides()

    def values(self, observations: Any) -> Array:
        """The critic's value of a batch of observations, for the stochastic policy."""
        values = self.critic.values(self.observations.encode(observations))
        if self.model is None:
            return values
        return np.where(self.model.terminal[np.asarray(observations)], 0.0, values)

    def stochastic_policy(self) -> NetworkPolicy:
        """A frozen policy that samples the learned distribution."""
        return self._frozen(stochastic=True)


@settings
class ActorCritic(OnPolicyAgent):
    """An on-policy agent that can also be recurrent, and can maximise the average reward."""

    #: Give the actor and the critic an LSTM each, which reads the observations and the actions.
    #: Some other defaults then change; docs/memory.md lists them.
    recurrent: bool = setting(False, check_flag, fixed=True)
    #: The cells in each LSTM.
    memory_size: int = setting(MEMORY_SIZE, check_count, fixed=True)
    #: For a task that never ends: raise the long-run reward per step, and do not discount.
    average_reward: bool = setting(False, check_flag, fixed=True)

    # Until the LSTM has learned to keep a cue, all actions look equal, so entropy must stay high.
    _recurrent_defaults: ClassVar[dict[str, Any]] = {"entropy_bonus": Schedule.linear(0.05, 0)}

    def __post_init__(self) -> None:
        for name, value in list(vars(self).items()) if self.recurrent else ():
            if isinstance(value, ByKind):
                # The defaults for discrete observations suit a table, which an LSTM is not.
                plain = replace(value, index=value.vector)
                setattr(self, name, self._recurrent_defaults.get(name, plain))
        if self.memory_size != MEMORY_SIZE and not self.recurrent:
            raise ValueError("memory_size is the size of an LSTM: pass recurrent=True as well.")
        if self.average_reward:
            if self.discount not in (None, 1):
                raise ValueError("average_reward does not discount: leave discount out.")
            self.discount, self.restarts = 1.0, self.restarts is True
        super().__post_init__()
        if self.average_reward:
            self.critic.average = GainEstimate()

    def _build(self) -> Network:
        if not self.recurrent:
            return super()._build()
        sizes = {"memory": self.memory_size, "actions": self.actions.size}
        self._build_actor_and_critic(RecurrentCritic, **sizes)
        actor, critic = cast(Any, self.actor), cast(Any, self.critic)
        self._set_buffer(SequenceBuffer(self._capacity(), self.collector, actor, critic.network))
        critic.rollouts = self.buffer
        return self.actor

    def _actor_inputs(self) -> Array:
        """Each episode's observation, or the state of its LSTM."""
        return self.buffer.see() if isinstance(self.buffer, SequenceBuffer) else self.collector.rows

    def values(self, observations: Any) -> Array:
        """The critic's value of a batch of observations, for the stochastic policy."""
        if self.recurrent:
            raise PolicyError("This agent has memory, so an observation alone has no value.")
        return super().values(observations)
