"""Update rules as pure functions, which need no environment or network to test."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from deep.parts.observations import Array
from mdp.kernels import kernel

# Low enough never to be chosen, yet finite, so that 0 times it is 0.
UNAVAILABLE = -1e30


def masked(scores: Tensor, masks: Tensor | None) -> Tensor:
    """`scores` with those of unavailable actions put out of reach."""
    return scores if masks is None else torch.where(masks, scores, UNAVAILABLE)


def greedy(scores: Array, masks: Array | None) -> Array:
    """The available action with the highest score in each row."""
    return (scores if masks is None else np.where(masks, scores, -np.inf)).argmax(axis=1)


def pick(scores: Tensor, actions: Tensor) -> Tensor:
    """`scores[i, actions[i]]` for each row i, as an (n, 1) column."""
    return scores.gather(1, actions[:, None])


def dueling_q(outputs: Tensor) -> Tensor:
    """Q(s, a) = V(s) + A(s, a) - mean A(s, .), from outputs that hold each A and then V."""
    advantages, value = outputs.split_with_sizes((outputs.shape[1] - 1, 1), dim=1)
    return advantages + (value - advantages.mean(dim=1, keepdim=True))


def next_values(target_q: Tensor, choosing_q: Tensor, masks: Tensor | None) -> Tensor:
    """target_q(s', argmax choosing_q(s', .)) over available actions: double Q if the two differ."""
    return target_q.gather(1, masked(choosing_q, masks).argmax(dim=1, keepdim=True))


def td_targets(returns: Tensor, discounts: Tensor, following: Tensor) -> Tensor:
    """G + discount^n V(s'), where `discounts` is discount^n, or 0 after a termination."""
    return returns.addcmul(discounts, following)


def squared_error(values: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
    """The mean of weight x (value - target)^2."""
    if weights is None:
        return functional.mse_loss(values, targets)
    return (weights * (values - targets).square()).mean()


def margin_losses(q: Tensor, actions: Tensor, masks: Tensor | None, margin: float) -> Tensor:
    """max over a of [Q(a) + margin if a is not the teacher's] - Q(teacher's), as a column."""
    penalties = torch.full_like(q, margin).scatter_(1, actions[:, None], 0.0)
    return masked(q + penalties, masks).amax(dim=1, keepdim=True) - pick(q, actions)


def policy_gradient_loss(log_probabilities: Tensor, advantages: Tensor) -> Tensor:
    """-mean(A log pi(a | s)), whose gradient is minus the policy gradient."""
    return (log_probabilities * -advantages).mean()


def clipped_surrogate_loss(ratios: Tensor, advantages: Tensor, clip: float) -> Tensor:
    """-mean(min(r A, clip(r, 1 - clip, 1 + clip) A)), for r = pi(a | s) / pi_old(a | s)."""
    # The minimum only ever caps r A from above, which takes fewer operations to say.
    ceilings = advantages.add(advantages.abs(), alpha=clip)
    return -(ratios * advantages).clamp(max=ceilings).mean()


def squashed_gaussian(outputs: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """a = tanh(mean + deviation x noise) and the column log pi(a), from (mean, log deviation)."""
    mean, log_deviation = outputs.chunk(2, dim=1)
    log_deviation = log_deviation.clamp(-20, 2)
    raw = mean.addcmul(log_deviation.exp(), noise)
    # log(1 - tanh(u)^2) = 2 (log 2 + u - softplus(2 u)), which does not overflow.
    stretch = 2 * (raw - functional.softplus(2 * raw))
    constant = -0.5 * noise.square() - math.log(4 * math.sqrt(2 * math.pi))
    return raw.tanh(), (constant - log_deviation - stretch).sum(dim=1, keepdim=True)


def fisher_product(divergence: Tensor, parameters: list[Tensor]) -> Callable[[Tensor], Tensor]:
    """The function v -> F v, where F, the Hessian of the mean KL `divergence`, is never formed."""
    gradient = flat_gradient(divergence, parameters, create_graph=True)
    return lambda vector: flat_gradient(gradient @ vector, parameters)


def flat_gradient(value: Tensor, parameters: list[Tensor], *, create_graph: bool = False) -> Tensor:
    """The gradient of `value` as one vector. Its graph is kept, to be differentiated again."""
    parts = torch.autograd.grad(
        value, parameters, retain_graph=True, create_graph=create_graph, materialize_grads=True
    )
    return torch.cat([part.reshape(-1) for part in parts])


def conjugate_gradient(product: Callable[[Tensor], Tensor], target: Tensor, steps: int) -> Tensor:
    """Approach the x that solves A x = target, given only v -> A v for a positive definite A."""
    solution, residual, direction = torch.zeros_like(target), target, target
    size = residual @ residual
    small_enough = 1e-10 * size
    for _ in range(steps):
        if size <= small_enough:
            break
        image = product(direction)
        length = size / (direction @ image)
        solution, residual = solution + length * direction, residual - length * image
        size, previous = residual @ residual, size
        direction = residual + size / previous * direction
    return solution


def generalized_advantages(
    rewards: Array,
    values: Array,
    following: Array,
    terminated: Array,
    ended: Array,
    *,
    discount: float,
    trace_decay: float,
    envs: int = 1,
) -> Array:
    """A[t] = delta[t] + discount x trace_decay x A[t + 1], within one episode.

    Here delta = reward + discount x following - value, where `following` is the value of the next
    observation. It counts after a time limit but not after a termination. The steps of `envs`
    environments alternate.
    """
    errors = rewards + discount * np.where(terminated, 0.0, following) - values
    return _accumulate(errors.astype(np.float64), discount * trace_decay * ~ended, envs)


@kernel
def _accumulate(errors: Array, decays: Array, envs: int) -> Array:
    for step in range(len(errors) - envs - 1, -1, -1):
        errors[step] += decays[step] * errors[step + envs]
    return errors


@kernel
def n_step_returns(
    starts: Array,
    rewards: Array,
    terminated: Array,
    ended: Array,
    cursor: int,
    kept: int,
    steps: int,
    discount: float,
) -> tuple[Array, Array, Array]:
    """From each start: r + discount r' + ... over `steps` steps, or to the end of the episode.

    The steps lie in a ring that wraps round to `kept`, and the newest is just before `cursor`.
    Returns the sums and the discounts on what follows them, as columns, and each sum's last step.
    """
    returns = np.empty((len(starts), 1), np.float32)
    discounts = np.empty((len(starts), 1), np.float32)
    lasts = np.empty_like(starts)
    for row, step in enumerate(starts):
        total, weight = rewards[step], discount
        for _ in range(steps - 1):
            successor = step + 1 if step + 1 < len(rewards) else kept
            if ended[step] or successor == cursor:
                break
            step = successor
            total += weight * rewards[step]
            weight *= discount
        returns[row], discounts[row], lasts[row] = total, 0.0 if terminated[step] else weight, step
    return returns, discounts, lasts
