"""Ways for a deterministic policy to explore. Continuous actions run from -1 to 1."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from deep.collectors.base import Collector
from deep.parts.networks import Network
from deep.parts.optimizers import Adam, optimizer_step
from deep.parts.state import Stateful, by_seed, capture, restore
from deep.parts.streams import Streams
from mdp._utils.arrays import Array
from mdp._utils.kernels import kernel

Sampler = Callable[[], Array]
_NO_MASKS, _NO_STATES = np.ones((0, 0, 0), bool), np.zeros((0, 0), np.int64)


class EpsilonGreedy(Stateful):
    """Replaces greedy discrete actions by exploring ones.

    A random action is repeated n times with probability proportional to 1 / n^2, up to `max_repeat`
    (Dabney et al. 2021), since independent random actions tend to cancel out. With `least_tried`
    and discrete observations, exploring takes the least tried action, and an untried one first.

    Attributes:
        tries: How often each action was taken in each state. It has no rows if that is not used.
        repeats: For each of the collector's rows, its exploring action and how often it is to come.
    """

    per_seed = ("tries", "repeats")

    def __init__(self, collector: Collector, least_tried: bool, streams: Streams) -> None:
        self.collector, self.streams, observations = collector, streams, collector.observations
        states = observations.width if least_tried and observations.kind == "index" else 0
        self.tries = np.zeros((states, collector.actions.size), np.int32)
        self.repeats = np.zeros((collector.agents, 2), np.int64)

    def explore(self, actions: Array, epsilon: float, max_repeat: int) -> Array:
        """`actions`, of which each may be replaced in place."""
        collector, masks = self.collector, self.collector.masks
        draws = self.streams.random((*actions.shape, self.tries.shape[-1] + 2))
        states = by_seed(collector.rows) if self.tries.size else _NO_STATES
        seen = states, _NO_MASKS if masks is None else by_seed(masks, 3), by_seed(collector.starts)
        own = by_seed(self.tries, 3), by_seed(self.repeats, 3), by_seed(draws, 3)
        replace_by_exploring(by_seed(actions), *seen, *own, epsilon, max_repeat)
        return actions

    def record(self, actions: Array) -> Array:
        """Count `actions`, which are about to be taken, and return them."""
        if self.tries.size:
            count_tries(by_seed(self.tries, 3), by_seed(self.collector.rows), by_seed(actions))
        return actions

    def state(self) -> dict[str, Any]:
        held, remaining = self.repeats[0].tolist()
        return {"tries": self.tries, "held": held, "remaining": remaining}

    def restore(self, state: dict[str, Any]) -> None:
        self.tries[:] = state["tries"].reshape(self.tries.shape)
        self.repeats[0] = state["held"] % self.tries.shape[1], state["remaining"]


@kernel
def replace_by_exploring(
    actions: Array,
    states: Array,
    masks: Array,
    starts: Array,
    tries: Array,
    repeats: Array,
    draws: Array,
    epsilon: float,
    max_repeat: int,
) -> None:
    """A row's `draws` are one for each action, then whether to explore, and for how long."""
    for seed in range(len(actions)):
        for row in range(actions.shape[1]):
            held, remaining = repeats[seed, row, 0], repeats[seed, row, 1]
            if (
                remaining
                and not starts[seed, row]
                and (not masks.shape[2] or masks[seed, row, held])
            ):
                actions[seed, row], repeats[seed, row, 1] = held, remaining - 1
                continue
            least, choice, length = np.inf, 0, 1
            for action in range(tries.shape[2]):
                count = tries[seed, states[seed, row], action] if tries.shape[1] else 1
                score = count + draws[seed, row, action]  # Ties are broken at random.
                if score < least and (not masks.shape[2] or masks[seed, row, action]):
                    least, choice = score, action
            if least < 1 or draws[seed, row, -2] < epsilon:
                actions[seed, row] = choice
                mass = draws[seed, row, -1] * math.pi**2 / 6  # The sum of 1 / n^2.
                while length < max_repeat and mass > 1 / length**2:
                    mass, length = mass - 1 / length**2, length + 1
            repeats[seed, row, 0], repeats[seed, row, 1] = choice, length - 1


@kernel
def count_tries(tries: Array, states: Array, actions: Array) -> None:
    """Add each action to `tries`, unless that has no rows."""
    for seed in range(len(actions) if tries.shape[1] else 0):
        for row in range(actions.shape[1]):
            tries[seed, states[seed, row], actions[seed, row]] += 1


class GaussianNoise(Stateful):
    """Adds independent normal noise to each action."""

    def __init__(self, actor: Network, rng: Streams) -> None:
        self.actor, self.rng = actor, rng

    def start_episodes(self, starts: Array, sample: Sampler) -> None:
        """Get ready for the rows that `starts` marks. `sample` draws stored observations."""

    def act(self, rows: Array, scale: float) -> Array:
        """Exploring actions."""
        actions = np.tanh(self.actor.predict(rows))
        return np.minimum(np.maximum(actions + scale * self._noise(actions.shape), -1), 1)

    def _noise(self, shape: tuple[int, ...]) -> Array:
        return self.rng.standard_normal(shape)


class OrnsteinUhlenbeckNoise(GaussianNoise):
    """Adds noise that drifts, x = 0.85 x + scale z, and starts from 0 in each episode."""

    per_seed = ("drift",)

    def __init__(self, actor: Network, rng: Streams, rows: int) -> None:
        super().__init__(actor, rng)
        self.drift = np.zeros((rows, actor.architecture.outputs))

    def start_episodes(self, starts: Array, sample: Sampler) -> None:
        self.drift[..., : starts.shape[-1], :][starts] = 0

    def _noise(self, shape: tuple[int, ...]) -> Array:
        self.drift[:] = 0.85 * self.drift + self.rng.standard_normal(self.drift.shape)
        return self.drift[..., : shape[-2], :]

    def state(self) -> dict[str, Any]:
        return {"drift": self.drift[0]}

    def restore(self, state: dict[str, Any]) -> None:
        self.drift[0] = state["drift"]


class ParameterNoise(GaussianNoise):
    """Perturbs the actor's weights, in one direction for each episode (Plappert et al. 2018).

    The perturbation's size is found by bisection, so that on stored observations the root mean
    square distance from the actor's actions is `scale`. It is found again as the actor learns.
    """

    RESIZE_EVERY, HALVINGS = 25, 9
    _EPISODE = ("direction", "rows", "age", "std")

    def __init__(self, actor: Network, rng: Streams) -> None:
        super().__init__(actor, rng)
        self.copy = actor.clone()

    def start_episodes(self, starts: Array, sample: Sampler) -> None:
        self.direction, self.rows, self.age = self.copy.noise(self.rng), sample(), 0

    def act(self, rows: Array, scale: float) -> Array:
        if self.age % self.RESIZE_EVERY == 0:
            self.std = self._std_for(scale)
        self.age += 1
        return self._perturbed(rows, self.std if scale else 0.0)

    def state(self) -> dict[str, Any]:
        return capture(self, self._EPISODE) if hasattr(self, "std") else {}

    def restore(self, state: dict[str, Any]) -> None:
        if state:
            self.direction, self.rows = torch.zeros_like(self.copy.weights), state["rows"]
            self.age, self.std = 0, 0.0
            restore(self, self._EPISODE, state)

    def _perturbed(self, rows: Array, std: float) -> Array:
        torch.add(self.actor.weights, self.direction, alpha=std, out=self.copy.weights)
        return np.tanh(self.copy.predict(rows))

    def _std_for(self, distance: float) -> float:
        usual, low, high = self._perturbed(self.rows, 0.0), 1e-7, 10.0
        for _ in range(self.HALVINGS):
            middle = math.sqrt(low * high)
            too_near = np.mean((self._perturbed(self.rows, middle) - usual) ** 2) < distance**2
            low, high = (middle, high) if too_near else (low, middle)
        return math.sqrt(low * high)


class ThompsonSampling(GaussianNoise):
    """Acts for an episode by a copy of the actor, fitted to a critic that is a posterior sample."""

    saved = ("copy",)
    STEPS, STEP_SIZE = 50, 1e-3

    def __init__(self, actor: Network, rng: Streams, critic: Network) -> None:
        super().__init__(actor, rng)
        self.copy, self.critic = actor.clone(), critic

    def act(self, rows: Array, scale: float) -> Array:
        return np.tanh(self.copy.predict(rows))

    def start_episodes(self, starts: Array, sample: Sampler) -> None:
        self.copy.polyak_update(self.actor)
        optimizer = Adam(self.copy)
        for _ in range(self.STEPS):
            inputs = self.copy.inputs(sample())
            losses = -self.critic(inputs, self.copy(inputs).tanh()).squeeze(-1)
            optimizer_step(losses, (optimizer, self.STEP_SIZE))
