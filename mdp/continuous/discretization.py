"""Builds a finite MDP from continuous dynamics, by barycentric interpolation on a grid."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike, NDArray

from mdp._utils.arrays import frozen
from mdp._utils.checks import check_count, require_memory
from mdp._utils.keywords import explains_keywords
from mdp._utils.seeding import Seed, spawn
from mdp.builders.assemble import assemble_rows
from mdp.builders.rows import Rows
from mdp.continuous.classic import ClassicDynamics
from mdp.continuous.conversion import dynamics_of
from mdp.continuous.dynamics import (
    ActionSpace,
    Dynamics,
    Floats,
    checked_start,
    checked_step,
    coordinate_names,
    is_bounded,
    is_random,
)
from mdp.continuous.grid import Discretization, DiscretizedMDP, Lattice, SampledDiscretizedMDP
from mdp.envs.problem import ProblemLike
from mdp.errors import ModelError
from mdp.models.arguments import read_discount, read_numbers
from mdp.models.labels import Labels
from mdp.models.matching import by_label
from mdp.models.outcomes import MAX_ENTRIES

_BATCH_SIZE = 2**14  # Small enough that the dynamics' temporary arrays stay in cache.
_BYTES_PER_OUTCOME = 100  # Peak memory, while outcomes are sorted and merged.
_START_SAMPLES = 20_000  # Samples that estimate the start distribution.
_STOCHASTIC_SAMPLES = 16  # Samples for each state-action pair, if the dynamics are stochastic.


@explains_keywords
def discretize(
    dynamics: ProblemLike,
    *,
    bounds: ArrayLike | None = None,
    bins: int | Sequence[int] | None = None,
    actions: int | ArrayLike | None = None,
    discount: float | None = None,
    samples: int | None = None,
    seed: Seed = 0,
) -> Discretization:
    """Turn continuous dynamics into an MDP whose states are the points of a grid.

    Each action is simulated from each point. The state it reaches is a weighted mean of the d + 1
    points around it, and those weights become the transition probabilities, so the model's
    expected next state is the true one. A state beyond the bounds is clipped to them.

    Args:
        dynamics: A `Dynamics`, or a classic-control env or id, which has defaults for the rest.
        bounds: A (low, high) pair for each state coordinate. An angle that is given a full turn
            wraps around.
        bins: The number of grid points along every coordinate, or along each.
        actions: The actions to choose from or, for a Box, how many evenly spaced values to try
            along each of its coordinates. By default, all the actions of a Discrete space.
        samples: How often to simulate each action from each point: by default once, or 16 times
            if the dynamics are stochastic. The model is then an `EstimatedMDP`.
    """
    dynamics = dynamics_of(dynamics)
    if isinstance(dynamics, ClassicDynamics):
        default = dynamics.default_grid()
        bounds = default.bounds if bounds is None else bounds
        bins = default.bins if bins is None else bins
        actions = default.actions if actions is None else actions
        discount = default.discount if discount is None else discount
    if bounds is None or bins is None or discount is None:
        raise ValueError(
            f"{type(dynamics).__name__} has no default grid: give bounds, bins and discount"
        )
    discount, (start_rng, step_rng) = read_discount(discount), spawn(seed, 2)
    if dynamics.state_names:
        coordinates = Labels(dynamics.state_names, "coordinate")
        bounds, bins = by_label(bounds, "bounds", coordinates), by_label(bins, "bins", coordinates)
    lattice = _read_lattice(dynamics, bounds, bins)
    space = dynamics.action_space
    _check_size(lattice, _count_actions(space, actions), 1)
    action_list = _read_actions(space, actions)
    start = _start_distribution(dynamics, lattice, start_rng)
    names = coordinate_names(dynamics, len(lattice.shape))
    is_stochastic = _is_stochastic(dynamics, lattice, action_list)
    if samples is None:
        samples = _STOCHASTIC_SAMPLES if is_stochastic else 1
    samples = check_count("samples", samples)
    _check_size(lattice, len(action_list), samples)
    rows, clipped = _simulate(dynamics, lattice, action_list, samples, step_rng)
    points = lattice.points(np.arange(lattice.size))
    model = assemble_rows(
        rows, discount=discount, start=start, features=points, time_limit=dynamics.time_limit
    )
    named = DiscretizedMDP(**model._fields(), coordinate_names=names)
    if is_stochastic:
        named = SampledDiscretizedMDP(
            **named._fields(),
            counts=frozen(model.available * samples),
            dead_ends=frozen(np.zeros(model.n_states, bool)),
            report=f"Estimated from {samples:,} samples of each action at each point of the grid.",
        )
    return Discretization(named, action_list, clipped, dynamics, lattice)


def _simulate(
    dynamics: Dynamics,
    lattice: Lattice,
    actions: NDArray[Any],
    samples: int,
    rng: np.random.Generator,
) -> tuple[Rows, float]:
    """The outcomes of every state-action pair, and the fraction of steps that were clipped."""
    n_pairs, n_vertices = lattice.size * len(actions), len(lattice.shape) + 1
    n_steps = n_pairs * samples
    corners, weights = np.empty((n_steps, n_vertices), np.uint32), np.empty((n_steps, n_vertices))
    rewards, terminated, clipped = np.empty(n_steps), np.empty(n_steps, dtype=bool), 0
    for first in range(0, n_steps, _BATCH_SIZE):
        batch = slice(first, min(first + _BATCH_SIZE, n_steps))
        points, action_indices = np.divmod(
            np.arange(batch.start, batch.stop) // samples, len(actions)
        )
        next_states, rewards[batch], terminated[batch] = checked_step(
            dynamics, lattice.points(points), actions[action_indices], rng
        )
        corners[batch], weights[batch] = lattice.locate(next_states)
        clipped += int((lattice.outside(next_states) & ~terminated[batch]).sum())
    # The next state of a terminating step has no effect on values, so keep one vertex.
    corners[terminated, 0] = corners[terminated, weights[terminated].argmax(axis=1)]
    weights[terminated] = np.eye(n_vertices)[0]
    rows = Rows(
        state_labels=lattice.labels,
        action_labels=Labels(_action_labels(actions), "action"),
        indptr=np.arange(n_pairs + 1) * (samples * n_vertices),
        next_states=corners.ravel(),
        probabilities=weights.ravel() / samples,
        rewards=rewards.reshape(lattice.size, -1) if samples == 1 else rewards.repeat(n_vertices),
        terminated=terminated.repeat(n_vertices),
    )
    return rows, clipped / n_steps


def _start_distribution(
    dynamics: Dynamics, lattice: Lattice, rng: np.random.Generator
) -> Floats | None:
    if type(dynamics).start is Dynamics.start:
        return None
    states = checked_start(dynamics, _START_SAMPLES, rng)
    if states.shape[1] != len(lattice.shape):
        raise ValueError(
            f"bounds has {len(lattice.shape)} pairs, but a state of {type(dynamics).__name__} "
            f"has {states.shape[1]} coordinates"
        )
    corners, weights = lattice.locate(states)
    return np.bincount(corners.ravel(), weights.ravel(), lattice.size) / len(states)


def _is_stochastic(dynamics: Dynamics, lattice: Lattice, actions: NDArray[Any]) -> bool:
    rng = np.random.default_rng(0)
    points = lattice.points(rng.integers(lattice.size, size=1024))
    return is_random(dynamics.step, points, rng.choice(actions, len(points)))


def _check_size(lattice: Lattice, n_actions: int, samples: int) -> None:
    outcomes = lattice.size * n_actions * samples * (len(lattice.shape) + 1)
    grid = (
        f"A grid of {lattice} = {lattice.size:,} points, with "
        f"{n_actions:,} actions and {outcomes:,} outcomes,"
    )
    advice = "Use fewer bins, actions or samples."
    require_memory(min(_BYTES_PER_OUTCOME * outcomes, 10**300), grid, advice)
    if outcomes > MAX_ENTRIES:
        raise ModelError(f"{grid} is past the limit of {MAX_ENTRIES:,} outcomes. {advice}")


def _read_lattice(dynamics: Dynamics, bounds: ArrayLike, bins: Any) -> Lattice:
    ranges = np.atleast_2d(read_numbers("bounds", bounds))
    if ranges.shape[1:] != (2,) or not np.isfinite(ranges).all() or (np.diff(ranges) <= 0).any():
        raise ValueError(
            f"bounds must be a finite (low, high) pair for each state coordinate, with low below "
            f"high, not {ranges.tolist()}"
        )
    counts = [bins] * len(ranges) if np.ndim(bins) == 0 else list(bins)
    if len(counts) != len(ranges):
        raise ValueError(f"bins has {len(counts)} numbers, but bounds has {len(ranges)} pairs")
    low, high = ranges.T.copy()
    for angle in dynamics.angles:
        if not 0 <= angle < len(ranges):
            raise ValueError(f"coordinate {angle} is an angle, but bounds has {len(ranges)} pairs")
        if math.isclose(high[angle] - low[angle], math.tau, rel_tol=1e-3):  # 3.14 stands for pi
            high[angle] = low[angle] + math.tau
        elif high[angle] - low[angle] > math.tau:
            raise ValueError(
                f"coordinate {angle} is an angle in radians, and its bounds "
                f"{ranges[angle].tolist()} span more than a full turn"
            )
    shape = tuple(check_count("bins", count, least=2) for count in counts)
    return Lattice(low, high, shape, tuple(dynamics.angles))


def _count_actions(space: ActionSpace, actions: Any) -> int:
    """The number of actions, computed without enumerating them."""
    if np.ndim(actions) > 0:
        return len(actions)
    if isinstance(space, spaces.Discrete):
        if actions not in (None, space.n):
            raise ValueError(f"for {space}, leave actions out or list some of them")
        return int(space.n)
    if actions is None or not is_bounded(space):
        how = "as a number of values or a list" if is_bounded(space) else "as a list"
        raise ValueError(f"give the actions to try from {space}, {how}")
    return check_count("actions", actions, least=2) ** int((space.high > space.low).sum())


def _read_actions(space: ActionSpace, actions: Any) -> NDArray[Any]:
    if np.ndim(actions) == 0 and isinstance(space, spaces.Discrete):
        return space.start + np.arange(space.n)
    if np.ndim(actions) == 0 and isinstance(space, spaces.Box):
        ranges = zip(space.low.ravel().tolist(), space.high.ravel().tolist(), strict=True)
        actions = list(product(*(np.unique(np.linspace(*ends, int(actions))) for ends in ranges)))
    listed = read_numbers("actions", actions)
    if len(listed) == 0 or listed[0].size != math.prod(space.shape or ()):
        raise ValueError(f"actions must list actions of {space}, not shape {listed.shape}")
    action_list = listed.reshape(len(listed), *space.shape or ()).astype(space.dtype)
    for given, choice in zip(listed, action_list, strict=True):
        if choice not in space or not np.allclose(given.ravel(), choice.ravel(), atol=1e-3):
            raise ValueError(f"actions holds {given}, which is not an action of {space}")
    return action_list


def _action_labels(actions: NDArray[Any]) -> list[Any]:
    """Each action as a number or a tuple, in its shortest form: 0.2, not 0.20000000298."""
    rows = actions.reshape(len(actions), -1)
    if actions.dtype.kind == "f":
        rows = rows.astype(str).astype(np.float64)
    return [row[0] if len(row) == 1 else tuple(row) for row in rows.tolist()]
