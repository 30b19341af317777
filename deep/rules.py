"""The rules that several agents share, as pure functions."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from deep.parts.observations import Array
from mdp._utils.kernels import kernel
from mdp.models.model import MDP

# Low enough never to be chosen, yet finite, so that 0 times it is 0.
UNAVAILABLE = -1e30


def masked(scores: Tensor, masks: Tensor | None) -> Tensor:
    """`scores` with those of unavailable actions set to UNAVAILABLE."""
    return scores if masks is None else torch.where(masks, scores, UNAVAILABLE)


def greedy(scores: Array, masks: Array | None) -> Array:
    """The available action with the highest score in each row."""
    return (scores if masks is None else np.where(masks, scores, -np.inf)).argmax(axis=1)


def best_values(q: Array, observations: Any, model: MDP | None) -> Array:
    """Each row's highest value: on a model, among available actions, and 0 in a terminal state."""
    if model is None:
        return q.max(axis=1)
    states = np.asarray(observations)
    best = np.where(model.available[states], q, -np.inf).max(axis=1)
    return np.where(model.terminal[states], 0.0, best)


def pick(scores: Tensor, actions: Tensor) -> Tensor:
    """`scores[i, actions[i]]` for each row i, as an (n, 1) column."""
    return scores.gather(1, actions[:, None])


def td_targets(returns: Tensor, discounts: Tensor, next_values: Tensor) -> Tensor:
    """G + discount^n V(s'), where `discounts` is discount^n, or 0 after a termination."""
    return returns.addcmul(discounts, next_values)


def squared_error(values: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
    """The mean of weight x (value - target)^2."""
    if weights is None:
        return functional.mse_loss(values, targets)
    return (weights * (values - targets).square()).mean()


def generalized_advantages(
    rewards: Array,
    values: Array,
    next_values: Array,
    terminated: Array,
    ended: Array,
    *,
    discount: float,
    trace_decay: float,
    envs: int | Array = 1,
) -> Array:
    """A[t] = delta[t] + discount x trace_decay x A[t + 1], within one episode.

    Here delta = reward + discount x V(s') - V(s), and V(s') counts after truncation but not after
    termination. The steps of `envs` environments are interleaved; or, if that is an array, it gives
    the offset from each row to that of its next step.
    """
    errors = rewards + discount * np.where(terminated, 0.0, next_values) - values
    strides = np.full(len(errors), envs) if isinstance(envs, int) else envs.astype(np.int64)
    return _accumulate(errors.astype(np.float64), discount * trace_decay * ~ended, strides)


@kernel
def _accumulate(errors: Array, decays: Array, strides: Array) -> Array:
    for step in range(len(errors) - 1, -1, -1):
        if step + strides[step] < len(errors):
            errors[step] += decays[step] * errors[step + strides[step]]
    return errors


@kernel
def n_step_returns(
    starts: Array,
    rewards: Array,
    terminated: Array,
    ended: Array,
    strides: Array,
    cursor: int,
    kept: int,
    steps: Array,
    discount: float,
) -> tuple[Array, Array, Array]:
    """From each start: r + discount r' + ... over its `steps`, or to the end of the episode.

    The steps are in a ring buffer that wraps to `kept`. The newest is just before `cursor`.
    Each one's successor is the next row or, if there are `strides`, that many rows on.
    Returns the sums and the discounts on what follows them, as columns, and each sum's last step.
    """
    returns = np.empty((len(starts), 1), np.float32)
    discounts = np.empty((len(starts), 1), np.float32)
    lasts, ring = np.empty_like(starts), len(rewards) - kept
    for row, step in enumerate(starts):
        total, weight = rewards[step], discount
        for _ in range(steps[row] - 1):
            stride = strides[step] if len(strides) else 1
            if ended[step] or stride >= cursor - step + (ring if step >= cursor else 0):
                break
            step += stride - (ring if step + stride >= len(rewards) else 0)
            total += weight * rewards[step]
            weight *= discount
        returns[row], discounts[row], lasts[row] = total, 0.0 if terminated[step] else weight, step
    return returns, discounts, lasts
