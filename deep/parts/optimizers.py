"""Optimisers that act on a network's flat weights."""

from __future__ import annotations

import math
from collections.abc import Sized
from typing import Any

import numpy as np
import torch
from torch import Tensor

from deep.parts.networks import Network
from deep.parts.observations import Array
from deep.parts.state import Stateful
from mdp._utils.kernels import kernel
from mdp.errors import ConvergenceError

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8


class Optimizer(Stateful):
    """Takes gradient descent steps, with the gradient's norm clipped to `max_norm`."""

    def __init__(self, network: Network, max_norm: float | None = None) -> None:
        self.network, self.max_norm, self.updates = network, max_norm or math.inf, 0

    def step(self, gradient: Tensor, step_size: float) -> None:
        """Take one step, or raise and change nothing if the gradient is not finite."""
        norm = math.sqrt(gradient.dot(gradient))
        require_finite(norm, "gradient of the loss")
        self.updates += 1
        self._apply(
            gradient * (self.max_norm / norm) if norm > self.max_norm else gradient, step_size
        )

    def _apply(self, gradient: Tensor, step_size: float) -> None:
        raise NotImplementedError


class Adam(Optimizer):
    """Adam (Kingma and Ba 2015). On the CPU the whole step is one pass of a kernel.

    A row of an embedding affects one state, while the changes to a dense layer's weights add up in
    every output. So the dense layers' learning rate is scaled by `dense_share`.
    """

    saved = ("updates", "mean", "square")

    def __init__(
        self, network: Network, max_norm: float | None = None, dense_share: float = 1.0
    ) -> None:
        super().__init__(network, max_norm)
        rows = math.prod(network.shapes[0]) if network.looks_up else 0
        self.shares = [(slice(None), 1.0)]
        if dense_share != 1:
            self.shares = [(slice(rows), 1.0), (slice(rows, None), dense_share)]
        self.mean, self.square = (
            torch.zeros_like(network.weights),
            torch.zeros_like(network.weights),
        )

    def _apply(self, gradient: Tensor, step_size: float) -> None:
        # Both averages start at 0, and these factors undo that bias.
        root = math.sqrt(1 - BETA2**self.updates)
        rate, epsilon = step_size * root / (1 - BETA1**self.updates), EPSILON * root
        flats: Any = self.network.weights, gradient, self.mean, self.square
        rule: Any = adam_tensors
        if gradient.is_cpu:
            flats, rule = [flat.numpy() for flat in flats], adam_kernel
        for part, share in self.shares:
            rule(*[flat[part] for flat in flats], share * rate, epsilon)


def adam_tensors(
    weights: Tensor, gradient: Tensor, mean: Tensor, square: Tensor, rate: float, epsilon: float
) -> None:
    """m and v average g and g^2; then weights -= rate x m / (sqrt(v) + epsilon)."""
    mean.lerp_(gradient, 1 - BETA1)
    square.lerp_(gradient.square(), 1 - BETA2)
    weights.addcdiv_(mean, square.sqrt() + epsilon, value=-rate)


@kernel
def adam_kernel(
    weights: Array, gradient: Array, mean: Array, square: Array, rate: float, epsilon: float
) -> None:
    """`adam_tensors`, fused."""
    single = np.float32
    for i in range(len(weights)):
        m = mean[i] + single(1 - BETA1) * (gradient[i] - mean[i])
        v = square[i] + single(1 - BETA2) * (gradient[i] * gradient[i] - square[i])
        # With a gradient of 0 the moments would decay to subnormal numbers, which are very slow.
        mean[i] = m if abs(m) > single(1e-30) else single(0)
        square[i] = v if v > single(1e-30) else single(0)
        weights[i] -= single(rate) * m / (np.sqrt(v) + single(epsilon))


class Langevin(Optimizer):
    """Preconditioned stochastic gradient Langevin dynamics: its weights sample a posterior.

    With N = len(data), v = 0.95 v + 0.05 g^2, G = 1 / sqrt(v + 1e-8) and z standard normal:
    weights -= (step_size / 2) G (g + weights / N) + sqrt(step_size G / N) z.
    """

    saved = ("updates", "square")
    NOISELESS_UPDATES = 1000

    def __init__(
        self, network: Network, max_norm: float | None, rng: np.random.Generator, data: Sized
    ) -> None:
        super().__init__(network, max_norm)
        self.square, self.rng, self.data = torch.ones_like(network.weights), rng, data

    def _apply(self, gradient: Tensor, step_size: float) -> None:
        weights, samples = self.network.weights, len(self.data)
        gain = (self.square.lerp_(gradient.square(), 0.05) + 1e-8).rsqrt()
        weights -= step_size / 2 * gain * (gradient + 1 / samples * weights)
        if self.updates > self.NOISELESS_UPDATES:
            weights -= (step_size / samples * gain).sqrt() * self.network.noise(self.rng)


def optimizer_step(loss: Tensor, *steps: tuple[Optimizer, float]) -> float:
    """Take one step on `loss` with each (optimizer, learning rate), and return the loss.

    Only those networks' gradients are computed, and none is kept between calls.
    """
    value = loss.item()
    require_finite(value, "loss")
    parameters = [each for optimizer, _ in steps for each in optimizer.network.parameters]
    gradients = iter(torch.autograd.grad(loss, parameters, materialize_grads=True))
    for optimizer, step_size in steps:
        parts = [next(gradients).ravel() for _ in optimizer.network.parameters]
        optimizer.step(torch.cat(parts), step_size)
    return value


def require_finite(value: float, name: str) -> None:
    """Stop training before `value` can corrupt the weights."""
    if not math.isfinite(value):
        raise ConvergenceError(
            f"Training stopped because the {name} is {value}; that update was not applied. "
            "Lower step_size, or bring very large rewards or observations nearer to 1."
        )
