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
from deep.parts.streams import Random
from mdp._utils.kernels import kernel
from mdp.errors import ConvergenceError

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8


class Optimizer(Stateful):
    """Takes gradient descent steps, with the gradient's norm clipped to `max_norm`."""

    def __init__(self, network: Network, max_norm: float | None = None) -> None:
        self.network, self.max_norm, self.updates = network, max_norm or math.inf, 0

    def step(self, gradient: Tensor, step_size: float) -> None:
        """Take one step, or raise and change nothing if the gradient is not finite."""
        if gradient.is_cpu:  # NumPy sums each seed's row alone, and so alike in any batch.
            with np.errstate(over="ignore", invalid="ignore"):
                norms = np.sqrt(np.vecdot(gradient.numpy(), gradient.numpy()))
        else:
            norms = gradient.norm(dim=-1).cpu().numpy()
        largest = float(norms.max())
        require_finite(largest, "gradient of the loss")
        self.updates += 1
        if largest > self.max_norm:
            shares = self.max_norm / np.maximum(norms[..., None], self.max_norm)
            gradient = gradient * self.network.tensor(shares)
        self._apply(gradient, step_size)

    def _apply(self, gradient: Tensor, step_size: float) -> None:
        raise NotImplementedError


class Adam(Optimizer):
    """Adam (Kingma and Ba 2015). On the CPU the whole step is one pass of a kernel.

    A row of an embedding affects one state, while the changes to a dense layer's weights add up in
    every output. So the dense layers' learning rate is scaled by `dense_share`.
    """

    saved, per_seed = ("updates", "mean", "square"), ("mean", "square")

    def __init__(
        self, network: Network, max_norm: float | None = None, dense_share: float = 1.0
    ) -> None:
        super().__init__(network, max_norm)
        size, embedded = len(network.weights), math.prod(network.shapes[0]) * network.looks_up
        self.shares = [(0, size, 1.0)]
        if dense_share != 1:
            self.shares = [(0, embedded, 1.0), (embedded, size, dense_share)]
        self.mean = torch.zeros_like(network.weights)
        self.square = torch.zeros_like(network.weights)

    def _apply(self, gradient: Tensor, step_size: float) -> None:
        # Both averages start at 0, and these factors undo that bias.
        root = math.sqrt(1 - BETA2**self.updates)
        rate, epsilon = step_size * root / (1 - BETA1**self.updates), EPSILON * root
        flats: Any = self.network.weights, gradient, self.mean, self.square
        if gradient.is_cpu:
            flats = [flat.numpy().reshape(-1, flat.shape[-1]) for flat in flats]
        for start, stop, share in self.shares:
            if gradient.is_cpu:
                adam_kernel(*flats, start, stop, share * rate, epsilon)  # type: ignore[call-arg]
            else:
                parts: Any = [flat[..., start:stop] for flat in flats]
                adam_tensors(*parts, share * rate, epsilon)  # type: ignore[call-arg]


def adam_tensors(
    weights: Tensor, gradient: Tensor, mean: Tensor, square: Tensor, rate: float, epsilon: float
) -> None:
    """m and v average g and g^2; then weights -= rate x m / (sqrt(v) + epsilon)."""
    mean.lerp_(gradient, 1 - BETA1)
    square.lerp_(gradient.square(), 1 - BETA2)
    weights.addcdiv_(mean, square.sqrt() + epsilon, value=-rate)


@kernel
def adam_kernel(
    weights: Array,
    gradients: Array,
    means: Array,
    squares: Array,
    start: int,
    stop: int,
    rate: float,
    epsilon: float,
) -> None:
    """`adam_tensors`, fused, on the columns from `start` to `stop` of each seed's row."""
    single = np.float32
    for seed in range(len(weights)):
        weight, gradient = weights[seed, start:stop], gradients[seed, start:stop]
        mean, square = means[seed, start:stop], squares[seed, start:stop]
        for i in range(len(weight)):
            m = mean[i] + single(1 - BETA1) * (gradient[i] - mean[i])
            v = square[i] + single(1 - BETA2) * (gradient[i] * gradient[i] - square[i])
            # With no gradient the moments would decay to subnormal numbers, which are very slow.
            mean[i] = m if abs(m) > single(1e-30) else single(0)
            square[i] = v if v > single(1e-30) else single(0)
            weight[i] -= single(rate) * m / (np.sqrt(v) + single(epsilon))


class Langevin(Optimizer):
    """Preconditioned stochastic gradient Langevin dynamics: its weights sample a posterior.

    With N = len(data), v = 0.95 v + 0.05 g^2, G = 1 / sqrt(v + 1e-8) and z standard normal:
    weights -= (step_size / 2) G (g + weights / N) + sqrt(step_size G / N) z.
    """

    saved = ("updates", "square")
    NOISELESS_UPDATES = 1000

    def __init__(self, network: Network, max_norm: float | None, rng: Random, data: Sized) -> None:
        super().__init__(network, max_norm)
        self.square, self.rng, self.data = torch.ones_like(network.weights), rng, data

    def _apply(self, gradient: Tensor, step_size: float) -> None:
        weights, samples = self.network.weights, len(self.data)
        gain = (self.square.lerp_(gradient.square(), 0.05) + 1e-8).rsqrt()
        weights -= step_size / 2 * gain * (gradient + 1 / samples * weights)
        if self.updates > self.NOISELESS_UPDATES:
            weights -= (step_size / samples * gain).sqrt() * self.network.noise(self.rng)


def optimizer_step(loss: Tensor, *steps: tuple[Optimizer, float]) -> Any:
    """Take one step on `loss` with each (optimizer, learning rate), and return the loss.

    In a batch of seeds there is a loss for each, and the gradient of their sum holds each one's
    own. Only these networks' gradients are computed, and none is kept between calls.
    """
    total = loss.sum() if loss.ndim else loss
    require_finite(total.item(), "loss")
    parameters = [each for optimizer, _ in steps for each in optimizer.network.parameters]
    gradients = iter(torch.autograd.grad(total, parameters, materialize_grads=True))
    for optimizer, step_size in steps:
        gradient, *of_encoder = (next(gradients) for _ in optimizer.network.parameters)
        if of_encoder:
            gradient = torch.cat([gradient, *map(torch.ravel, of_encoder)])
        optimizer.step(gradient, step_size)
    return loss.tolist()


def require_finite(value: float, name: str) -> None:
    """Stop training before `value` can corrupt the weights."""
    if not math.isfinite(value):
        raise ConvergenceError(
            f"Training stopped because the {name} is {value}; that update was not applied. "
            "Lower step_size, or bring very large rewards or observations nearer to 1."
        )
