"""An optimiser that several processes can step at once."""

from __future__ import annotations

import math

import numpy as np
import torch
from torch import Tensor

from deep.parts.networks import Network
from deep.parts.observations import Array
from deep.parts.optimizers import BETA2, EPSILON, Optimizer
from mdp._utils.kernels import kernel


class RMSProp(Optimizer):
    """v averages g^2; then weights -= step_size x g / sqrt(v). For the CPU.

    The v that a step divides by holds that step's own gradient, so the step is bounded whatever
    other processes write meanwhile. Adam's is not: a race can desynchronise its two moments.
    """

    saved = ("square",)

    def __init__(self, network: Network, max_norm: float | None = None) -> None:
        super().__init__(network, max_norm)
        self.square = torch.zeros_like(network.weights)

    def _apply(self, gradient: Tensor, step_size: float) -> None:
        root = math.sqrt(1 - BETA2**self.updates)  # v starts at 0, and this undoes that bias.
        flats = self.network.weights.numpy(), gradient.numpy(), self.square.numpy()
        _rmsprop(*flats, step_size * root, EPSILON * root)


@kernel
def _rmsprop(weights: Array, gradient: Array, square: Array, rate: float, floor: float) -> None:
    single = np.float32
    for i in range(len(weights)):
        v = single(BETA2) * square[i] + single(1 - BETA2) * gradient[i] * gradient[i]
        square[i] = v if v > single(1e-30) else single(0)  # Subnormal numbers are very slow.
        weights[i] -= single(rate) * gradient[i] / (np.sqrt(v) + single(floor))
