"""A policy's distribution over actions, for a batch of states. Results are (n, 1) columns.

These are much cheaper to build than `torch.distributions`, and they take masks.
"""

from __future__ import annotations

import copy
import math

from torch import Tensor

from deep.rules import masked, pick

_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


class Categorical:
    """A softmax over the available actions."""

    def __init__(self, logits: Tensor, masks: Tensor | None) -> None:
        self.logs = masked(logits, masks).log_softmax(dim=1)

    def log_probability(self, actions: Tensor) -> Tensor:
        return pick(self.logs, actions)

    def entropy(self) -> Tensor:
        """The mean entropy of the batch."""
        return (self.logs.exp() * self.logs).sum() / -len(self.logs)

    def detached(self) -> Categorical:
        """A copy that neither gradients nor later changes of the weights can reach."""
        fixed = copy.copy(self)
        fixed.logs = self.logs.detach()
        return fixed

    def divergence(self, other: Categorical) -> Tensor:
        """The mean of KL(self || other)."""
        return (self.logs.exp() * (self.logs - other.logs)).sum() / len(self.logs)


class Gaussian:
    """Independent normal actions, whose deviations are the same in every state."""

    def __init__(self, mean: Tensor, log_deviation: Tensor) -> None:
        self.mean, self.log_deviation = mean, log_deviation

    def log_probability(self, actions: Tensor) -> Tensor:
        squares = ((actions - self.mean) / self.log_deviation.exp()).square()
        return (-_LOG_ROOT_TWO_PI - self.log_deviation).add(squares, alpha=-0.5).sum(1, True)

    def entropy(self) -> Tensor:
        """The mean entropy of the batch."""
        return (self.log_deviation + (0.5 + _LOG_ROOT_TWO_PI)).sum()

    def detached(self) -> Gaussian:
        """A copy that neither gradients nor later changes of the weights can reach."""
        return Gaussian(self.mean.detach(), self.log_deviation.detach().clone())

    def divergence(self, other: Gaussian) -> Tensor:
        """The mean of KL(self || other)."""
        widening = other.log_deviation - self.log_deviation
        shift = (self.mean - other.mean) / other.log_deviation.exp()
        return (widening + ((-2 * widening).exp() + shift.square() - 1) / 2).sum(dim=1).mean()
