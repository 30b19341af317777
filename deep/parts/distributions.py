"""A policy's distribution over actions, in each of a batch of states.

These are much cheaper to build than `torch.distributions`, and they take masks.
"""

from __future__ import annotations

import copy
import math

import numpy as np
from torch import Tensor

from deep.parts.networks import Network
from deep.parts.streams import Random
from deep.rules import greedy, masked, pick
from mdp._utils.arrays import Array

_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


class Categorical:
    """A softmax over the available actions."""

    def __init__(self, logits: Tensor, masks: Tensor | None) -> None:
        self.logs, self.masks = masked(logits, masks).log_softmax(dim=-1), masks

    def log_probability(self, actions: Tensor) -> Tensor:
        return pick(self.logs, actions)

    def entropy(self) -> Tensor:
        return -(self.logs.exp() * self.logs).sum(dim=-1)

    def barrier(self) -> Tensor:
        """The mean of log pi(a | s) over the available actions."""
        if self.masks is None:
            return self.logs.mean(dim=-1)
        return (self.logs * self.masks).sum(dim=-1) / self.masks.sum(dim=-1)

    def detached(self) -> Categorical:
        """A copy that neither gradients nor later changes of the weights can reach."""
        fixed = copy.copy(self)
        fixed.logs = self.logs.detach()
        return fixed

    def divergence(self, other: Categorical) -> Tensor:
        """KL(self || other)."""
        return (self.logs.exp() * (self.logs - other.logs)).sum(dim=-1)


class Gaussian:
    """Independent normal actions, whose standard deviations are the same in every state."""

    def __init__(self, mean: Tensor, log_std: Tensor) -> None:
        # A copy, so that the distribution stays as it is when the weights change.
        self.mean, self.log_std = mean, log_std.unsqueeze(-2).clone()

    def log_probability(self, actions: Tensor) -> Tensor:
        squares = ((actions - self.mean) / self.log_std.exp()).square()
        return (-_LOG_ROOT_TWO_PI - self.log_std - squares / 2).sum(dim=-1)

    def entropy(self) -> Tensor:
        return (self.log_std + (0.5 + _LOG_ROOT_TWO_PI)).sum(dim=-1).expand(self.mean.shape[:-1])

    def detached(self) -> Gaussian:
        """A copy that neither gradients nor later changes of the weights can reach."""
        return Gaussian(self.mean.detach(), self.log_std.detach().squeeze(-2))

    def divergence(self, other: Gaussian) -> Tensor:
        """KL(self || other)."""
        widening = other.log_std - self.log_std
        shift = (self.mean - other.mean) / other.log_std.exp()
        return (widening + ((-2 * widening).exp() + shift.square() - 1) / 2).sum(dim=-1)


Distribution = Categorical | Gaussian


def distribution(actor: Network, inputs: Tensor, masks: Tensor | None) -> Distribution:
    """pi(. | s): Gaussian if the actor has free parameters, its log stds; or Categorical."""
    outputs = actor(inputs)
    return Gaussian(outputs, actor.free) if actor.architecture.free else Categorical(outputs, masks)


def sample_actions(actor: Network, rows: Array, masks: Array | None, rng: Random) -> Array:
    """One draw from `distribution` for each row, without torch."""
    outputs = actor.predict(rows)
    if not actor.architecture.free:
        # The largest of logits plus Gumbel noise is a draw from their softmax.
        return greedy(outputs - np.log(-np.log(rng.random(outputs.shape))), masks)
    std = np.exp(actor.views.free.cpu().numpy().copy())[..., None, :]
    return outputs + std * rng.standard_normal(outputs.shape)


def sample_squashed(actor: Network, rows: Array, rng: Random) -> Array:
    """The tanh of normal draws, from an actor that gives their means and then log stds."""
    outputs = actor.predict(rows)
    size = outputs.shape[-1] // 2
    std = np.exp(np.minimum(outputs[..., size:], 2))
    return np.tanh(outputs[..., :size] + std * rng.standard_normal(std.shape))
