"""Ways for a deterministic policy to explore. Continuous actions run from -1 to 1."""

from __future__ import annotations

from collections.abc import Callable
from typing import ClassVar

import numpy as np
from torch import Tensor

from deep.parts.networks import Network
from deep.parts.observations import Array
from deep.parts.optimizers import Adam, descend
from deep.parts.state import Stateful
from deep.rules import greedy

Sampler = Callable[[], Array]


class EpsilonGreedy(Stateful):
    """Decides when to override a greedy choice among discrete actions.

    A random action is held for n steps with a chance proportional to 1 / n^2, up to `max_repeat`
    (Dabney et al. 2021), since steps that cancel out never build up speed. Where observations
    index `states` states, exploring takes the least tried action, and an untried one comes first.
    """

    saved = ("tries", "held", "remaining")

    def __init__(
        self, states: int, actions: int, max_repeat: int, rng: np.random.Generator
    ) -> None:
        self.tries, self.max_repeat, self.rng = (
            np.zeros((states, actions), np.int32),
            max_repeat,
            rng,
        )
        self.held = self.remaining = 0
        self._never = np.zeros(actions, np.int32)

    def choose(self, row: Array, masks: Array | None, epsilon: float, fresh: bool) -> int | None:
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
        if self.max_repeat > 1:
            self.remaining = min(int(self.rng.zipf(2)), self.max_repeat) - 1
        return self.held

    def record(self, row: Array, action: int) -> None:
        """Count the action that was taken."""
        if len(self.tries):
            self.tries[row, action] += 1


class GaussianNoise(Stateful):
    """Adds independent normal noise to each action."""

    def __init__(self, actor: Network, rng: np.random.Generator) -> None:
        self.actor, self.rng = actor, rng

    def start_episode(self, sample: Sampler, scale: float) -> None:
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

    def start_episode(self, sample: Sampler, scale: float) -> None:
        self.drift[:] = 0

    def _noise(self, shape: tuple[int, ...]) -> Array:
        self.drift[:] = 0.85 * self.drift + self.rng.standard_normal(len(self.drift))
        return self.drift


class _CopiedActor(GaussianNoise):
    """Acts for a whole episode, with no action noise, by an altered copy of the actor."""

    saved: ClassVar[tuple[str, ...]] = ("copy",)

    def __init__(self, actor: Network, rng: np.random.Generator) -> None:
        super().__init__(actor, rng)
        self.copy = actor.clone()

    def act(self, rows: Array, scale: float) -> Array:
        return np.tanh(self.copy.predict(rows))


class ParameterNoise(_CopiedActor):
    """Perturbs the copy's weights (Plappert et al. 2018).

    Their deviation is multiplied or divided by 1.01 in each episode, to hold the root mean square
    distance between the copy's actions and the actor's at `scale`.
    """

    saved = ("copy", "deviation")
    deviation = 0.05

    def start_episode(self, sample: Sampler, scale: float) -> None:
        self.copy.follow(self.actor)
        self.copy.weights += self.deviation * self.copy.noise(self.rng)
        rows = sample()
        gaps = np.tanh(self.copy.predict(rows)) - np.tanh(self.actor.predict(rows))
        self.deviation *= 1.01 if np.sqrt(np.mean(gaps**2)) < scale else 1 / 1.01


class ThompsonSampling(_CopiedActor):
    """Fits the copy to the current critic, which a Langevin optimiser makes a posterior sample."""

    STEPS, STEP_SIZE = 50, 1e-3

    def __init__(self, actor: Network, rng: np.random.Generator, critic: Network) -> None:
        super().__init__(actor, rng)
        self.critic = critic

    def start_episode(self, sample: Sampler, scale: float) -> None:
        self.copy.follow(self.actor)
        optimizer = Adam(self.copy)
        for _ in range(self.STEPS):
            loss = actor_loss(self.copy, self.critic, self.copy.inputs(sample()))
            descend(loss, (optimizer, self.STEP_SIZE))


def actor_loss(actor: Network, critic: Network, observations: Tensor) -> Tensor:
    """-mean Q(s, actor(s)), whose gradient is minus the deterministic policy gradient."""
    return -critic(observations, actor(observations).tanh()).mean()
