"""Optimisers that act on a network's flat weights."""

from __future__ import annotations

import math
from collections.abc import Sized
from typing import Any

import numpy as np
import torch
from torch import Tensor

from deep.parts.dense import single
from deep.parts.networks import Network
from deep.parts.state import Stateful, by_seed
from deep.parts.streams import Random
from mdp._utils.arrays import Array
from mdp._utils.kernels import kernel, kernel_with
from mdp.errors import ConvergenceError

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8


class Optimizer(Stateful):
    """Takes gradient descent steps, with the gradient's norm clipped to `max_norm`."""

    def __init__(self, network: Network, max_norm: float | None = None) -> None:
        self.network, self.max_norm, self.updates = network, max_norm or math.inf, 0

    def step(self, gradient: Tensor, step_size: float) -> None:
        """Take one step, or raise and change nothing if the gradient is not finite."""
        gradient = gradient.contiguous()
        if gradient.is_cpu:
            largest = clip_kernel(by_seed(gradient.numpy()), self.max_norm)
        else:
            largest = clip_tensors(gradient, self.max_norm)
        require_finite(largest, "gradient of the loss")
        self.updates += 1
        self._apply(gradient, step_size)

    def _apply(self, gradient: Tensor, step_size: float) -> None:
        raise NotImplementedError


def clip_tensors(gradients: Tensor, max_norm: float) -> float:
    """Scale each seed's gradient down to `max_norm`, in place. Return the largest norm before."""
    norms = gradients.norm(dim=-1, keepdim=True)
    gradients *= (max_norm / norms).clamp(max=1)
    return norms.max().item()


@kernel_with(fastmath={"reassoc", "contract"})
def clip_kernel(gradients: Array, max_norm: float) -> float:
    """`clip_tensors` for the CPU. It sums each seed's row alone, and so alike in any batch."""
    largest = 0.0
    for seed in range(len(gradients)):
        gradient, squares = gradients[seed], single(0)
        for i in range(len(gradient)):
            squares += gradient[i] * gradient[i]
        norm = math.sqrt(squares)
        largest = np.maximum(largest, norm)  # Which keeps NaN.
        share = single(max_norm / norm)
        for i in range(len(gradient) if share < 1 else 0):
            gradient[i] *= share
    return largest


class Adam(Optimizer):
    """Adam (Kingma and Ba 2015).

    A row of an embedding affects one state, while the changes to a dense layer's weights add up in
    every output. So the dense layers' learning rate is scaled by `dense_share`.
    """

    saved, per_seed = ("updates", "mean", "square"), ("mean", "square", "dense_share")

    def __init__(
        self, network: Network, max_norm: float | None = None, dense_share: float = 1.0
    ) -> None:
        super().__init__(network, max_norm)
        self.dense_share = np.array(dense_share)
        self.embedded = math.prod(network.shapes[0]) if network.looks_up else 0
        self.mean = torch.zeros_like(network.weights)
        self.square = torch.zeros_like(network.weights)

    def _apply(self, gradient: Tensor, step_size: float) -> None:
        # Both averages start at 0, and these factors undo that bias.
        root = math.sqrt(1 - BETA2**self.updates)
        rate, epsilon = step_size * root / (1 - BETA1**self.updates), EPSILON * root
        flats: Any = self.network.weights, gradient, self.mean, self.square
        rates: Any = self.embedded, rate, epsilon
        if gradient.is_cpu:
            flats = [by_seed(flat.numpy()) for flat in flats]
            adam_kernel(*flats, self.dense_share.ravel(), *rates)  # type: ignore[call-arg]
        else:
            adam_tensors(*flats, self.network.tensor(self.dense_share), *rates)  # type: ignore[call-arg]


def adam_tensors(
    weights: Tensor,
    gradient: Tensor,
    mean: Tensor,
    square: Tensor,
    dense_shares: Tensor,
    embedded: int,
    rate: float,
    epsilon: float,
) -> None:
    """m and v average g and g^2; then weights -= rate x m / (sqrt(v) + epsilon).

    The weights after the first `embedded` move by their seed's share of that.
    """
    mean.lerp_(gradient, 1 - BETA1)
    square.lerp_(gradient.square(), 1 - BETA2)
    steps = mean / (square.sqrt() + epsilon)
    steps[..., embedded:] *= dense_shares[..., None]
    weights -= rate * steps


@kernel
def adam_kernel(
    weights: Array,
    gradients: Array,
    means: Array,
    squares: Array,
    dense_shares: Array,
    embedded: int,
    rate: float,
    epsilon: float,
) -> None:
    """`adam_tensors` for the CPU, in one pass over each seed's row."""
    for seed in range(len(weights)):
        weight, gradient, mean, square = weights[seed], gradients[seed], means[seed], squares[seed]
        dense_rate = single(dense_shares[seed] * rate)
        for i in range(len(weight)):
            m = mean[i] + single(1 - BETA1) * (gradient[i] - mean[i])
            v = square[i] + single(1 - BETA2) * (gradient[i] * gradient[i] - square[i])
            # With no gradient the moments would decay to subnormal numbers, which are very slow.
            mean[i] = m if abs(m) > single(1e-30) else single(0)
            square[i] = v if v > single(1e-30) else single(0)
            own_rate = single(rate) if i < embedded else dense_rate
            weight[i] -= own_rate * m / (np.sqrt(v) + single(epsilon))


class RMSProp(Optimizer):
    """v averages g^2; then weights -= step_size x g / sqrt(v).

    The v that a step divides by holds that step's own gradient, so the step is bounded whatever
    other processes write meanwhile. Adam's is not: a race can desynchronise its two moments.
    """

    saved = ("square",)

    def __init__(self, network: Network, max_norm: float | None = None) -> None:
        super().__init__(network, max_norm)
        self.square = torch.zeros_like(network.weights)

    def _apply(self, gradient: Tensor, step_size: float) -> None:
        root = math.sqrt(1 - BETA2**self.updates)  # v starts at 0, and this undoes that bias.
        # Subnormal numbers are very slow.
        square = self.square.lerp(gradient.square(), 1 - BETA2).clamp_(min=1e-30)
        self.square.copy_(square)
        self.network.weights.addcdiv_(
            gradient, square.sqrt_() + EPSILON * root, value=-step_size * root
        )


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


def optimizer_step(losses: Tensor, *steps: tuple[Optimizer, float]) -> Any:
    """Take one step on the mean of `losses` with each (optimizer, learning rate). Return that mean.

    In a batch of seeds each has its own mean, and the gradient of their sum holds each one's own.
    Only these networks' gradients are computed, and none is kept between calls.
    """
    means = losses.mean(dim=-1)
    total = means.sum() if means.ndim else means
    require_finite(total.item(), "loss")
    parameters = [each for optimizer, _ in steps for each in optimizer.network.parameters]
    gradients = iter(torch.autograd.grad(total, parameters, materialize_grads=True))
    for optimizer, step_size in steps:
        gradient, *of_encoder = (next(gradients) for _ in optimizer.network.parameters)
        if of_encoder:
            gradient = torch.cat([gradient, *map(torch.ravel, of_encoder)])
        optimizer.step(gradient, step_size)
    return means.tolist()


def require_finite(value: float, name: str) -> None:
    """Stop training before `value` can corrupt the weights."""
    if not math.isfinite(value):
        raise ConvergenceError(
            f"Training stopped because the {name} is {value}; that update was not applied. "
            "Lower step_size, or bring very large rewards or observations nearer to 1."
        )
