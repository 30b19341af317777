"""The settings and parts that PPO, A2C, TRPO and REINFORCE share. Each learns in its own file."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from deep.additions import NO_BONUS, Additions
from deep.agent import DeepAgent
from deep.checks import (
    check_probability_schedule,
    check_rate,
    check_schedule,
)
from deep.parts.buffers import Buffer, Transitions
from deep.parts.critics import Critic, GainEstimate, Rollout
from deep.parts.distributions import sample_actions
from deep.parts.memories import RecurrentCritic, SequenceBuffer
from deep.parts.networks import Network
from deep.parts.optimizers import Adam, optimizer_step
from deep.parts.state import held_by
from deep.policies import NetworkPolicy
from mdp._utils.arrays import Array
from mdp._utils.checks import check_count, check_flag, check_fraction
from mdp.errors import PolicyError
from mdp.training.hyperparameters import ByKind, by_kind, setting, settings
from mdp.training.schedules import Schedule, ScheduleLike

MEMORY_SIZE = 64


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
            losses + self.critic.loss(batch),
            (self.optimizer, self._now(self.step_size)),
            (self.critic.optimizer, self._now(self.critic_step_size)),
        )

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
