"""Ways for a deterministic policy to explore. Continuous actions run from -1 to 1."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from deep.parts.networks import Network
from deep.parts.observations import Array
from deep.parts.optimizers import Adam, optimizer_step
from deep.parts.state import Stateful
from deep.rules import greedy

Sampler = Callable[[], Array]


class EpsilonGreedy(Stateful):
    """Decides when to override a greedy choice among discrete actions.

    A random action is repeated n times with probability proportional to 1 / n^2, up to `max_repeat`
    (Dabney et al. 2021), since independent random actions tend to cancel out. With `states`
    discrete observations, exploring takes the least tried action, and an untried one comes first.
    """

    saved = ("tries", "held", "remaining")

    def __init__(self, states: int, actions: int, rng: np.random.Generator) -> None:
        self.tries, self.rng = np.zeros((states, actions), np.int32), rng
        self.held = self.remaining = 0
        self._never = np.zeros(actions, np.int32)
        self._others: list[EpsilonGreedy] = []

    def of_row(self, row: int) -> EpsilonGreedy:
        """For each of a team's later rows, a copy with these counts and its own repeated action."""
        while len(self._others) < row:
            self._others.append(copy.copy(self))
            self._others[-1].remaining = 0
        return self._others[row - 1] if row else self

    def choose(
        self, row: Array, masks: Array | None, epsilon: float, max_repeat: int, fresh: bool
    ) -> int | None:
        """An exploring action, or None to be greedy. `fresh` marks an episode's first step."""
        if self.remaining and not fresh and (masks is None or masks[0, self.held]):
            self.remaining -= 1
            return self.held
        self.remaining = 0
        tries, untried = self._never, False
        if len(self.tries):
            tries = self.tries[row]
            untried = not (tries if masks is None else tries[masks[0]]).all()
        if not untried and self.rng.random() >= epsilon:
            return None
        self.held = int(greedy(self.rng.random((1, len(tries))) - tries, masks)[0])
        if max_repeat > 1:
            self.remaining = min(int(self.rng.zipf(2)), max_repeat) - 1
        return self.held

    def record(self, row: Array, action: int) -> None:
        """Count the action that was taken."""
        if len(self.tries):
            self.tries[row, action] += 1


class GaussianNoise(Stateful):
    """Adds independent normal noise to each action."""

    def __init__(self, actor: Network, rng: np.random.Generator) -> None:
        self.actor, self.rng = actor, rng

    def start_episode(self, sample: Sampler) -> None:
        """Get ready for a new episode. `sample` draws a batch of stored observations."""

    def act(self, rows: Array, scale: float) -> Array:
        """Exploring actions."""
        actions = np.tanh(self.actor.predict(rows))
        return np.minimum(np.maximum(actions + scale * self._noise(actions.shape), -1), 1)

    def _noise(self, shape: tuple[int, ...]) -> Array:
        return self.rng.standard_normal(shape)


class OrnsteinUhlenbeckNoise(GaussianNoise):
    """Adds noise that drifts, x = 0.85 x + scale z, and starts from 0 in each episode."""

    saved = ("drift",)

    def __init__(self, actor: Network, rng: np.random.Generator) -> None:
        super().__init__(actor, rng)
        self.drift = np.zeros(actor.architecture.outputs)

    def start_episode(self, sample: Sampler) -> None:
        self.drift[:] = 0

    def _noise(self, shape: tuple[int, ...]) -> Array:
        count = math.prod(shape)  # Each of a team's rows drifts by itself.
        if count > len(self.drift):
            self.drift = np.pad(self.drift, (0, count - len(self.drift)))
        self.drift[:] = 0.85 * self.drift + self.rng.standard_normal(len(self.drift))
        return self.drift[:count].reshape(shape)

    def state(self) -> dict[str, Any]:
        return {"drift": self.drift[: self.actor.architecture.outputs]}


class ParameterNoise(GaussianNoise):
    """Perturbs the actor's weights, in one direction for each episode (Plappert et al. 2018).

    The perturbation's size is found by bisection, so that on stored observations the root mean
    square distance from the actor's actions is `scale`. It is found again as the actor learns.
    """

    RESIZE_EVERY, HALVINGS = 25, 9

    def __init__(self, actor: Network, rng: np.random.Generator) -> None:
        super().__init__(actor, rng)
        self.copy = actor.clone()

    def start_episode(self, sample: Sampler) -> None:
        self.direction, self.rows, self.age = self.copy.noise(self.rng), sample(), 0

    def act(self, rows: Array, scale: float) -> Array:
        if self.age % self.RESIZE_EVERY == 0:
            self.std = self._std_for(scale)
        self.age += 1
        return self._perturbed(rows, self.std if scale else 0.0)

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

    def __init__(self, actor: Network, rng: np.random.Generator, critic: Network) -> None:
        super().__init__(actor, rng)
        self.copy, self.critic = actor.clone(), critic

    def act(self, rows: Array, scale: float) -> Array:
        return np.tanh(self.copy.predict(rows))

    def start_episode(self, sample: Sampler) -> None:
        self.copy.polyak_update(self.actor)
        optimizer = Adam(self.copy)
        for _ in range(self.STEPS):
            inputs = self.copy.inputs(sample())
            loss = -self.critic(inputs, self.copy(inputs).tanh()).mean()
            optimizer_step(loss, (optimizer, self.STEP_SIZE))
