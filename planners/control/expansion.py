"""The linear-quadratic problem that approximates a world near a trajectory, and its solution."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from gymnasium import spaces

from mdp.continuous.dynamics import Dynamics, Floats, shaped_step, wrap
from mdp.errors import ModelError

_DIFFERENCE = 5e-3  # wide enough for the second differences of a single-precision network


class Expansion(NamedTuple):
    """Derivatives with respect to z = (state, action), for n trajectories of H steps."""

    jacobians: Floats  # of the next state: (n, H, d, z)
    gradients: Floats  # of the cost, which is minus the reward: (n, H, z)
    hessians: Floats  # of the cost, with any negative curvature taken out: (n, H, z, z)


def difference(dynamics: Dynamics, states: Floats, origins: Floats) -> Floats:
    """`states - origins`, going the short way round for angles."""
    change = states - origins
    if dynamics.angles:
        change[..., dynamics.angles] = wrap(change[..., dynamics.angles])
    return change


def expand(
    dynamics: Dynamics, space: spaces.Box, states: Floats, actions: Floats, rng: np.random.Generator
) -> Expansion:
    """Take central differences at every step of every trajectory, in one call of the dynamics."""
    d, points = states.shape[-1], np.concatenate([states, actions], axis=-1)
    z = points.shape[-1]
    # Far from the origin, a fixed difference would be lost in rounding.
    sizes = _DIFFERENCE * np.maximum(1, abs(points).max(axis=-1, keepdims=True) / 100) * np.ones(z)
    room = (space.high.astype(np.float64) - space.low) / 4
    sizes[..., d:] = np.minimum(sizes[..., d:], np.where(room > 0, room, np.inf))
    # Dynamics clip their actions, so a difference must not straddle a bound.
    centers = points.copy()
    centers[..., d:] = actions.clip(space.low + sizes[..., d:], space.high - sizes[..., d:])

    unit, (i, j) = np.eye(z), np.triu_indices(z, 1)
    directions = np.vstack([unit, unit[i] + unit[j]])
    offsets = np.vstack([directions, -directions, np.zeros(z)])
    probes = centers[..., None, :] + sizes[..., None, :] * offsets
    flat = probes.reshape(-1, z)
    moved, rewards, _ = shaped_step(dynamics.mean_step, flat[:, :d], flat[:, d:], rng)
    if not (finite := np.isfinite(moved).all(axis=1) & np.isfinite(rewards)).all():
        raise ModelError(
            f"{type(dynamics).__name__} is not finite near state {flat[finite.argmin(), :d]}, so "
            "it has no derivatives there: use mpc"
        )
    moved, costs = moved.reshape(*probes.shape[:-1], d), -rewards.reshape(probes.shape[:-1])

    k = len(directions)
    slopes = difference(dynamics, moved[..., :z, :], moved[..., k : k + z, :]) / 2
    gradients = (costs[..., :z] - costs[..., k : k + z]) / (2 * sizes)
    bends = costs[..., :k] + costs[..., k:-1] - 2 * costs[..., -1:]
    hessians = bends[..., :z, None] * unit
    hessians[..., i, j] = hessians[..., j, i] = (bends[..., z:] - bends[..., i] - bends[..., j]) / 2
    curvatures, axes = np.linalg.eigh(hessians / (sizes[..., None] * sizes[..., None, :]))
    hessians = (axes * curvatures.clip(0)[..., None, :]) @ axes.mT
    gradients += _times(hessians, points - centers)
    return Expansion((slopes / sizes[..., None]).mT, gradients, hessians)


def backward_pass(
    expansion: Expansion, lower: Floats, upper: Floats, damping: Floats, discount: float
) -> tuple[Floats, Floats]:
    """The best change of action `shift + gain @ (change of state)` at each step.

    A shift stays from `lower` to `upper`, and an action that this pins gets no feedback (Tassa,
    Mansard and Todorov 2014). `damping` is added to each trajectory's curvature in the action.
    """
    n, horizon, d, z = expansion.jacobians.shape
    shifts, gains = np.empty((n, horizon, z - d)), np.empty((n, horizon, z - d, d))
    slope, curvature = np.zeros((n, d)), np.zeros((n, d, d))  # of the cost to go
    ridge = damping[:, None, None] * np.eye(z - d)
    response = np.tile(np.eye(z, d), (n, 1, 1))  # how z follows the state under the feedback
    for step in reversed(range(horizon)):
        jacobian = expansion.jacobians[:, step]
        q = expansion.gradients[:, step] + discount * _times(jacobian.mT, slope)
        qq = expansion.hessians[:, step] + discount * jacobian.mT @ curvature @ jacobian
        shift, gain = _minimize_in_box(
            qq[:, d:, d:] + ridge, q[:, d:], qq[:, d:, :d], lower[:, step], upper[:, step]
        )
        shifts[:, step], gains[:, step], response[:, d:] = shift, gain, gain
        slope = _times(response.mT, q + _times(qq[:, :, d:], shift))
        curvature = response.mT @ qq @ response
    return shifts, gains


def _minimize_in_box(
    hessian: Floats, gradient: Floats, coupling: Floats, lower: Floats, upper: Floats
) -> tuple[Floats, Floats]:
    """Minimise u'H u / 2 + g'u in a box by projected Newton steps; also give du/dx."""
    if gradient.shape[1] == 1:
        best = -gradient / hessian[:, 0]
        shift = np.minimum(np.maximum(best, lower), upper)
        return shift, -coupling / hessian * (shift == best)[..., None]
    shift, identity = np.zeros_like(gradient), np.eye(gradient.shape[1])
    for _ in range(2 * len(identity)):
        pull = gradient + _times(hessian, shift)
        free = ~(((shift <= lower) & (pull > 0)) | ((shift >= upper) & (pull < 0)))[..., None]
        targets = np.concatenate([pull[..., None], coupling], axis=-1) * free
        moves = -np.linalg.solve(np.where(free & free.mT, hessian, identity), targets)
        previous, shift = shift, (shift + moves[..., 0]).clip(lower, upper)
        if np.allclose(shift, previous):
            break
    return shift, moves[..., 1:]


def _times(matrices: Floats, vectors: Floats) -> Floats:
    return (matrices @ vectors[..., None])[..., 0]
