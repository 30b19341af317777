"""The LSTM states of a recurrent actor and its critic, while they collect a rollout."""

from __future__ import annotations

from typing import Any

import numpy as np

from deep.collectors.base import Collector
from deep.parts.buffers import Buffer, Transitions
from deep.parts.critics import Critic
from deep.parts.recurrent import RecurrentNetwork, Sequences
from mdp._utils.arrays import Array
from mdp._utils.checks import require_memory

_ACTOR, _CRITIC = 0, 1


class SequenceBuffer(Buffer):
    """A rollout that also keeps, for each step, the fields of `Sequences`.

    Memory is carried from step to step and from rollout to rollout, and is cleared when an episode
    starts. Call `see` before each step, and `add` after it.
    """

    def __init__(self, capacity: int, collector: Collector, *networks: RecurrentNetwork) -> None:
        super().__init__(capacity, collector.columns(), "rollout_steps")
        self.collector, self.networks = collector, networks
        plan = networks[_ACTOR].architecture
        needed = capacity * (16 * plan.memory + 4 * plan.actions)
        require_memory(needed, f"The memories of {capacity:,} steps", "Lower rollout_steps.")
        memory, self.previous = networks[_ACTOR].blank(capacity)
        self.memories, self.before = np.stack([memory, memory], axis=1), np.full(capacity, -1)
        # For each row of the latest step: both memories after its observation, and its action.
        self.carried, self.taken = self.memories[:1].copy(), self.previous[:1].copy()

    def see(self) -> Array:
        """Feed each episode's observation to the networks, and return the actor's LSTM states."""
        origins, rows = self.collector.origins, self.collector.rows
        fresh, place = origins < 0, slice(self.size, self.size + len(rows))
        memories, previous = self.carried[origins], self.taken[origins]
        memories[fresh], previous[fresh] = 0, 0
        self.memories[place], self.previous[place] = memories, previous
        self.before[place] = origins + self.size - len(self.taken) if self.size else -1
        self.before[place][fresh] = -1
        for each, network in enumerate(self.networks):
            memories[:, each] = network.remember(memories[:, each], previous, rows)
        self._latest_memories = memories
        return memories[:, _ACTOR]

    def add(self, steps: Transitions) -> None:
        super().add(steps)
        self.carried, self.taken = (
            self._latest_memories,
            self.collector.actions.as_inputs(steps.actions),
        )

    def sequences(self, steps: Transitions) -> tuple[Sequences, Sequences]:
        """The drained `steps` as the actor's input, and as the critic's."""
        network, count = self.networks[_ACTOR], len(steps.rewards)
        inputs, previous = network.inputs(steps.observations), network.tensor(self.previous[:count])
        actor, critic = (
            Sequences(inputs, previous, self.memories[:count, each], self.before[:count])
            for each in (_ACTOR, _CRITIC)
        )
        return actor, critic

    def critic_memories(self, steps: Transitions) -> tuple[Array, Array]:
        """The critic's LSTM state before and after each of the drained `steps`."""
        network, count = self.networks[_CRITIC], len(steps.rewards)
        memory, previous = self.memories[:count, _CRITIC], self.previous[:count]
        here = network.remember(memory, previous, steps.observations)
        taken = self.collector.actions.as_inputs(steps.actions)
        return here, network.remember(here, taken, steps.next_observations)

    def state(self) -> dict[str, Any]:
        columns = [column[: self.size] for column in (self.memories, self.previous, self.before)]
        return super().state() | {"sequences": columns, "latest": [self.carried, self.taken]}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        columns = (self.memories, self.previous, self.before)
        for column, saved in zip(columns, state["sequences"], strict=True):
            column[: self.size] = saved
        if not (self.before[: self.size] < np.arange(self.size)).all():
            raise ValueError("a step of its rollout follows a later one")
        carried, taken = state["latest"]
        self.carried = np.array(carried, np.float32).reshape(len(taken), *self.memories.shape[1:])
        self.taken = np.array(taken, np.float32).reshape(len(taken), self.previous.shape[1])


class RecurrentCritic(Critic):
    """V of the history so far, for the steps that `rollouts` holds."""

    rollouts: SequenceBuffer

    def _value_inputs(self, steps: Transitions) -> tuple[Array, Array]:
        return self.rollouts.critic_memories(steps)

    def _inputs(self, steps: Transitions) -> tuple[Any, Any]:
        return self.rollouts.sequences(steps)
