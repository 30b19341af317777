"""The state-value network of an on-policy agent."""

from __future__ import annotations

import math

import numpy as np
import torch
from torch import Tensor

from deep.parts.networks import Network
from deep.parts.observations import Array
from deep.parts.optimizers import Adam
from deep.parts.state import Stateful
from deep.rules import squared_error


class Critic(Stateful):
    """V(s) = unit x network(s). With `unit` near the size of the returns, the network works with
    numbers near 1, whatever the scale of the rewards.
    """

    saved = ("network", "optimizer", "unit", "rescalings")

    def __init__(self, network: Network, max_norm: float | None) -> None:
        self.network, self.optimizer = network, Adam(network, max_norm)
        self.unit, self.rescalings = 1.0, 0

    def values(self, rows: Array) -> Array:
        """The values of stored rows, in the units of the rewards."""
        return self.unit * self.network.predict(rows)[:, 0].astype(np.float64)

    def loss(self, inputs: Tensor, scaled_returns: Tensor) -> Tensor:
        """The mean squared error against returns that are already divided by `unit`."""
        return squared_error(self.network(inputs), scaled_returns)

    def rescale(self, returns: Array) -> None:
        """Move `unit` towards the root mean square of `returns`, leaving every value as it is."""
        size = math.sqrt(np.mean(np.square(returns)))
        if size == 0:
            return
        self.rescalings += 1
        share = max(1 / self.rescalings, 0.1)
        unit = (1 - share) * self.unit + share * size
        with torch.no_grad():
            for part in self.network.layers[-1]:
                part *= self.unit / unit
        self.unit = unit
