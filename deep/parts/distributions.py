"""A policy's distribution over actions, for a batch of states. Results are (n, 1) columns.

These are much cheaper to build than `torch.distributions`, and they take masks.
"""

from __future__ import annotations

import copy
import math
from typing import Any

import numpy as np
from torch import Tensor

from deep.parts.networks import Network
from deep.parts.observations import Array
from deep.rules import greedy, masked, pick

_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


def distribution(actor: Network, inputs: Tensor, masks: Tensor | None) -> Any:
    """pi(. | s): Gaussian if the actor has free parameters, its log stds; or Categorical."""
    outputs = actor(inputs)
    return Gaussian(outputs, actor.free) if actor.architecture.free else Categorical(outputs, masks)


def sample_actions(
    actor: Network, rows: Array, masks: Array | None, rng: np.random.Generator
) -> Array:
    """One draw from `distribution` for each row, without torch."""
    outputs = actor.predict(rows)
    if not actor.architecture.free:
        # The largest of logits plus Gumbel noise is a draw from their softmax.
        return greedy(outputs + rng.gumbel(size=outputs.shape), masks)
    std = np.exp(actor.free.detach().cpu().numpy())
    return outputs + std * rng.standard_normal(outputs.shape, dtype=np.float32)


def sample_squashed(actor: Network, rows: Array, rng: np.random.Generator) -> Array:
    """The tanh of normal draws, from an actor that gives their means and then log stds."""
    outputs = actor.predict(rows)
    size = outputs.shape[1] // 2
    std = np.exp(np.minimum(outputs[:, size:], 2))
    return np.tanh(outputs[:, :size] + std * rng.standard_normal(std.shape))


class Categorical:
    """A softmax over the available actions."""

    def __init__(self, logits: Tensor, masks: Tensor | None) -> None:
        self.logs, self.masks = masked(logits, masks).log_softmax(dim=1), masks

    def log_probability(self, actions: Tensor) -> Tensor:
        return pick(self.logs, actions)

    def entropy(self) -> Tensor:
        """The mean entropy of the batch."""
        return (self.logs.exp() * self.logs).sum() / -len(self.logs)

    def barrier(self) -> Tensor:
        """The batch's mean of log pi(a | s), averaged over each state's available actions."""
        if self.masks is None:
            return self.logs.mean()
        return ((self.logs * self.masks).sum(dim=1) / self.masks.sum(dim=1)).mean()

    def detached(self) -> Categorical:
        """A copy that neither gradients nor later changes of the weights can reach."""
        fixed = copy.copy(self)
        fixed.logs = self.logs.detach()
        return fixed

    def divergence(self, other: Categorical) -> Tensor:
        """The mean of KL(self || other)."""
        return (self.logs.exp() * (self.logs - other.logs)).sum() / len(self.logs)


class Gaussian:
    """Independent normal actions, whose standard deviations are the same in every state."""

    def __init__(self, mean: Tensor, log_std: Tensor) -> None:
        self.mean, self.log_std = mean, log_std

    def log_probability(self, actions: Tensor) -> Tensor:
        squares = ((actions - self.mean) / self.log_std.exp()).square()
        return (-_LOG_ROOT_TWO_PI - self.log_std).add(squares, alpha=-0.5).sum(1, True)

    def entropy(self) -> Tensor:
        """The mean entropy of the batch."""
        return (self.log_std + (0.5 + _LOG_ROOT_TWO_PI)).sum()

    def detached(self) -> Gaussian:
        """A copy that neither gradients nor later changes of the weights can reach."""
        return Gaussian(self.mean.detach(), self.log_std.detach().clone())

    def divergence(self, other: Gaussian) -> Tensor:
        """The mean of KL(self || other)."""
        widening = other.log_std - self.log_std
        shift = (self.mean - other.mean) / other.log_std.exp()
        return (widening + ((-2 * widening).exp() + shift.square() - 1) / 2).sum(dim=1).mean()
