"""Training many seeds of one agent at once.

Each seed is an ordinary agent. `SeedBatch` makes one more agent of their class, in which every
array that a part lists in `per_seed` has a leading axis for the seeds. That agent runs the same
`_train`, so each rule is written once, and afterwards each seed gets its own share back.
"""

from __future__ import annotations

import copy
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from deep.parts.state import Stateful
from mdp._utils.memory import free_memory
from mdp._utils.processes import count_cores
from mdp.errors import ConvergenceError, ModelError, warn

# On a CPU, larger batches outgrow the cache and gain nothing.
MOST_SEEDS = {"cpu": 32, "cuda": 1024}
# A batch's results are stored when it ends, so this is about the most that a kill loses.
MOST_SECONDS = 180
# Where a step takes this many seconds, the env takes nearly all of them and a batch saves none.
SLOW_STEP = 0.003


class SeedBatch:
    """Agents that differ only in their seeds, and have taken equally many steps."""

    def __init__(self, agents: Sequence[Any]) -> None:
        self.agents = agents
        self._parts: dict[int, tuple[Any, Sequence[Any], dict[str, Any]]] = {}
        self.agent = self._stack(agents)
        self.agent.log, self.agent.diagnostics = [each.log for each in agents], {}
        self.agent.rng = None  # It is one seed's, so a subclass that draws from it must fail.
        for batch, parts, stacked in self._parts.values():
            if isinstance(batch, Stateful):
                batch.stacked(list(parts))
            stacked.update(vars(batch))

    def learn(self, steps: int, *, total: int, progress: bool = False) -> None:
        """Let each agent take `steps` more steps of a run of `total`, as its own `learn` would."""
        self.agent.total = self.agents[0].learn(0, total=total, progress=False).total
        with self.agent._training_context():
            self.agent._train_steps(steps)
        self._unstack()

    def arrays(self) -> list[Any]:
        """The arrays and tensors that have an axis of seeds."""
        parts = [batch for batch, _, _ in self._parts.values()]
        values = [vars(part).get(name) for part in parts for name in getattr(part, "per_seed", ())]
        return [value for value in values if isinstance(value, np.ndarray | torch.Tensor)]

    def _stack(self, parts: Sequence[Any]) -> Any:
        """One part for all the seeds. As in `deepcopy`, a part that two others hold stays one."""
        first = parts[0]
        if id(first) in self._parts:
            return self._parts[id(first)][0]
        batch = copy.copy(first)
        self._parts[id(first)] = batch, parts, {}
        for name, value in vars(first).items():
            each = [vars(part).get(name) for part in parts]
            if name in getattr(first, "per_seed", ()):
                vars(batch)[name] = _join(each)
            elif isinstance(value, Stateful):
                vars(batch)[name] = self._stack(each)
            elif isinstance(value, list) and value and isinstance(value[0], Stateful):
                vars(batch)[name] = [self._stack(items) for items in zip(*each, strict=True)]
        return batch

    def _unstack(self) -> None:
        """Give each seed its own arrays, and the counters that they share."""
        for batch, parts, stacked in self._parts.values():
            per_seed = getattr(batch, "per_seed", ())
            for name, value in vars(batch).items():
                for seed, part in enumerate(parts):
                    own: dict[str, Any] = vars(part)
                    if name not in per_seed:
                        if name not in stacked or value is not stacked[name]:
                            own[name] = value
                    elif isinstance(value, torch.Tensor):
                        own[name].copy_(value[seed])  # In place, since other tensors view it.
                    else:
                        own[name] = _share(value, seed)
                stacked[name] = value
        for seed, agent in enumerate(self.agents):
            agent.diagnostics = {
                name: value[seed] if isinstance(value, list) else value
                for name, value in self.agent.diagnostics.items()
            }
            agent.collector.pause()


def _join(values: Sequence[Any]) -> Any:
    if isinstance(values[0], tuple):
        return type(values[0])(*map(np.stack, zip(*values, strict=True)))
    if isinstance(values[0], torch.Tensor):
        return torch.stack(list(values))
    return None if all(value is None for value in values) else np.stack(values)


def _share(value: Any, seed: int) -> Any:
    if isinstance(value, tuple):
        return type(value)(*(field[seed] for field in value))
    return None if value is None else value[seed, ...]


def can_batch(agent: Any) -> bool:
    """Whether several seeds of this agent can share each call."""
    if not agent.batches_seeds or agent._resolved.is_team:
        return False
    network, given = agent._policy.network, agent._settings()
    return not (
        network.encoder is not None
        or agent.has_memory
        or given.get("workers", 1) > 1
        or ("count_bonus" in agent._additions() and not agent.additions.exact)
        # These do their work when an episode starts or ends, which differs between seeds.
        or given.get("update_every") == "episode"
        or given.get("exploration") in ("parameter", "langevin")
    )


def largest_batch(build: Callable[[int], Any], steps: int) -> int:
    """The most seeds to train at once for `steps` steps, where `build(seed)` makes an agent.

    A short trial decides. A seed must learn the same weights alone as beside another, which fails
    if an env draws from a global generator, or a subclass mixes the seeds. The trial also gives the
    time and the memory that a seed needs.
    """
    alone = build(1)
    if not can_batch(alone):
        return 1
    # These are enough steps for an update. An agent without replay updates when its buffer is full.
    period = max(100, alone.update_every) if hasattr(alone, "replay") else alone.buffer.capacity
    length = min(steps, period + getattr(alone, "warmup_steps", 0))
    try:
        # The first calls may compile kernels, so the quickest one counts.
        few = min(getattr(alone, "envs", 4), length // 4)
        if min(_seconds_a_step(alone, few, steps) for _ in range(4)) > SLOW_STEP:
            return 1
        alone.learn(length - alone.steps, total=steps, progress=False)
    except Exception:
        return 1  # Each run reports its own error.
    try:
        batch = SeedBatch([build(0), build(1)])
        batch.learn(length, total=steps)
        agrees = _same_weights(alone, batch.agents[1])
        seconds = steps * _seconds_a_step(batch, min(period, steps), steps) / 2
    except (ConvergenceError, ModelError):
        return 1
    except Exception:
        agrees = False
    if not agrees:
        warn(
            f"{type(alone).__name__}'s seeds train one at a time, since a seed learns differently "
            "in a batch. An env should draw only from its np_random, and a subclass must keep the "
            "leading axis of seeds apart"
        )
        return 1
    # Every core may hold a batch, and a buffer has room for up to eight times its steps.
    buffer, network = alone.buffer, alone._policy.network
    size = buffer.row_bytes * min(buffer.capacity, 8 * steps) + 100 * len(network.weights)
    size += sum(2 * x.nbytes for x in batch.arrays()) // len(batch.agents)
    by_memory = free_memory() / (2 * count_cores() * size)
    return max(1, int(min(MOST_SEEDS[network.device.type], MOST_SECONDS / seconds, by_memory)))


def _seconds_a_step(learner: Any, steps: int, total: int) -> float:
    started = time.perf_counter()
    learner.learn(steps, total=total, progress=False)
    return (time.perf_counter() - started) / max(steps, 1)


def _same_weights(first: Any, second: Any) -> bool:
    """Whether they are equal; or on a GPU, which rounds a batch differently, nearly so."""
    weights = first._policy.network.weights, second._policy.network.weights
    return torch.equal(*weights) if weights[0].is_cpu else torch.allclose(*weights, atol=1e-3)
