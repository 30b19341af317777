"""The rules that several agents share, as pure functions.

Any leading axis is for seeds. Steps run along the next axis, and actions along the last.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from mdp._utils.arrays import Array
from mdp._utils.kernels import kernel
from mdp.models.model import MDP

# Low enough never to be chosen, yet finite, so that 0 times it is 0.
UNAVAILABLE = -1e30
_NO_MASKS = np.ones((0, 0), bool)


def masked(scores: Tensor, masks: Tensor | None) -> Tensor:
    """`scores` with those of unavailable actions set to UNAVAILABLE."""
    return scores if masks is None else torch.where(masks, scores, UNAVAILABLE)


def greedy(scores: Array, masks: Array | None) -> Array:
    """The available action with the highest score in each row."""
    table = scores.reshape(-1, scores.shape[-1])
    allowed = _NO_MASKS if masks is None else masks.reshape(table.shape)
    return first_maxima(table, allowed).reshape(scores.shape[:-1])


def best_actions(scores: Tensor, masks: Tensor | None) -> Tensor:
    """`greedy`, for tensors."""
    if not scores.is_cpu:
        return masked(scores, masks).argmax(dim=-1)
    return torch.from_numpy(greedy(scores.numpy(), None if masks is None else masks.numpy()))


@kernel
def first_maxima(scores: Array, allowed: Array) -> Array:
    """`argmax`, which in NumPy and torch is slow on short rows. `allowed` may have no columns."""
    best = np.zeros(len(scores), np.int64)
    for row in range(len(scores)):
        highest, choice = -np.inf, 0
        for action in range(scores.shape[1]):
            score = float(scores[row, action])
            if allowed.shape[1]:
                score = score if allowed[row, action] else -np.inf
            choice = action if score > highest else choice
            highest = score if score > highest else highest
        best[row] = choice
    return best


def best_values(q: Array, observations: Any, model: MDP | None) -> Array:
    """Each row's highest value: on a model, among available actions, and 0 in a terminal state."""
    if model is None:
        return q.max(axis=1)
    states = np.asarray(observations)
    best = np.where(model.available[states], q, -np.inf).max(axis=1)
    return np.where(model.terminal[states], 0.0, best)


def pick(scores: Tensor, actions: Tensor) -> Tensor:
    """The score of each row's action."""
    return scores.gather(-1, actions.unsqueeze(-1)).squeeze(-1)


def dueling_q(outputs: Tensor) -> Tensor:
    """Q(s, a) = V(s) + A(s, a) - mean A(s, .), from outputs that hold each A and then V."""
    advantages, value = outputs.split_with_sizes((outputs.shape[-1] - 1, 1), dim=-1)
    return advantages + (value - advantages.mean(dim=-1, keepdim=True))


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
    length = errors.shape[-1]
    strides = np.full(length, envs) if isinstance(envs, int) else envs.astype(np.int64)
    decays = discount * trace_decay * ~ended
    advantages = errors.astype(np.float64).reshape(-1, length)
    _accumulate(advantages, decays.reshape(-1, length), strides)
    return advantages.reshape(errors.shape)


@kernel
def _accumulate(errors: Array, decays: Array, strides: Array) -> None:
    for seed in range(len(errors)):
        for step in range(errors.shape[1] - 1, -1, -1):
            if step + strides[step] < errors.shape[1]:
                errors[seed, step] += decays[seed, step] * errors[seed, step + strides[step]]
