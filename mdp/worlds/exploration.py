"""Benchmarks for exploration: a multi-armed bandit, Deep Sea and RiverSwim."""

import numpy as np

from mdp._utils.checks import check_choice, check_count, check_number
from mdp._utils.keywords import explains_keywords
from mdp._utils.seeding import spawn
from mdp.builders.assemble import assemble
from mdp.builders.function import from_function
from mdp.models.model import MDP
from mdp.worlds.common import OutcomeIterator, check_world_size, uniform

_N_REWARDS = 128  # A finite model needs a discrete approximation to the normal distribution.


@explains_keywords
def bandit(*, arms: int = 10, noise: float = 1.0, seed: int = 0, discount: float = 1.0) -> MDP:
    """A multi-armed bandit, in which each pull is an episode (Sutton and Barto, Section 2.3).

    The arms' means are drawn from a standard normal, by `seed`. A reward is the arm's mean plus
    one of 128 equally likely quantiles of a normal, whose standard deviation is exactly `noise`.
    """
    from scipy.special import ndtri

    arms, noise = check_count("arms", arms), check_number("noise", noise, least=0)
    check_world_size(1, arms * _N_REWARDS)
    [rng] = spawn(seed, 1)
    quantiles = ndtri((np.arange(_N_REWARDS) + 0.5) / _N_REWARDS)
    rewards = (rng.normal(size=(arms, 1)) + noise * quantiles / quantiles.std()).ravel()
    state, probabilities = np.zeros(len(rewards), int), np.full(len(rewards), 1 / _N_REWARDS)
    outcomes = state, np.arange(arms).repeat(_N_REWARDS), state, probabilities, rewards, state == 0
    return assemble(*outcomes, state_labels=range(1), action_labels=range(arms), discount=discount)


@explains_keywords
def deep_sea(*, size: int = 10, seed: int = 0, discount: float = 1.0) -> MDP:
    """Deep Sea, whose reward a random policy finds once in 2^size episodes (Osband and others).

    The state is (row, column), from the top left. Each step goes one row down, and one column left
    or right; `seed` decides which action means right in each cell. Going right costs 0.01 / size,
    and in the bottom right cell it also gives a reward of 1.
    """
    size = check_count("size", size)
    check_world_size(size * (size + 1) // 2 + 1, size * (size + 1))
    [rng] = spawn(seed, 1)
    right = rng.integers(2, size=(size, size))

    def outcomes(cell: tuple[int, int], action: int) -> OutcomeIterator:
        row, column = cell
        if action == right[cell]:
            column, reward = column + 1, (column == size - 1) - 0.01 / size
        else:
            column, reward = max(column - 1, 0), 0.0
        terminated = row == size - 1
        yield "bottom" if terminated else (row + 1, column), 1, reward, terminated

    return from_function((0, 0), [0, 1], outcomes, discount=discount)


@explains_keywords
def river_swim(*, length: int = 6, version: str = "strehl", discount: float = 0.95) -> MDP:
    """RiverSwim: a chain with a large reward upstream, and a small one downstream.

    `version` is "strehl" (Strehl and Littman, 2008) or "osband" (Osband, Russo and Van Roy, 2013).
    """
    last = check_count("length", length, least=3) - 1
    strehl = check_choice("version", version, ["strehl", "osband"]) == "strehl"
    check_world_size(last + 1, 4 * (last + 1))
    # The probabilities of moving left, staying and moving right when swimming right.
    at_bank = (0, 0.7, 0.3) if strehl else (0, 0.4, 0.6)
    midstream = (0.1, 0.6, 0.3) if strehl else (0.05, 0.6, 0.35)
    at_source = (0.7, 0.3, 0) if strehl else (0.4, 0.6, 0)
    small_reward, large_rewards = (5, (0, 10_000, 0)) if strehl else (0.005, (1, 1, 1))

    def outcomes(state: int, action: str) -> OutcomeIterator:
        if action == "left":
            yield max(state - 1, 0), 1, small_reward if state == 0 else 0
        else:
            probabilities = {0: at_bank, last: at_source}.get(state, midstream)
            rewards = large_rewards if state == last else (0, 0, 0)
            yield from zip((state - 1, state, state + 1), probabilities, rewards, strict=True)

    start = uniform([1, 2] if strehl else [0])
    return from_function(start, ["left", "right"], outcomes, discount=discount)
