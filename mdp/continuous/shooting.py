"""Shooting methods: optimise a sequence of actions by simulating many samples of it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from mdp._utils.checks import check_count, check_fraction, require_memory
from mdp._utils.seeding import Seed, env_seed, spawn
from mdp.continuous.dynamics import (
    ActionSpace,
    Dynamics,
    Floats,
    check_searchable,
    checked_states,
    shaped_step,
)
from mdp.errors import ModelError
from mdp.policies.policy import Context, Policy

MIN_SAMPLES = 4
_BATCH_ROLLOUTS = 4096  # Enough to amortise Python's overhead, and few enough for the cache.
_SAMPLES_PER_ELITE = 8
_SMOOTHING = 0.1  # Weight of the uniform distribution, so that no action's probability reaches 0.


class Shooting(Policy):
    """Model predictive control by the cross-entropy method (Rubinstein 1999).

    Each of `iterations` rounds samples `samples` sequences of `horizon` actions, and refits the
    sampling distribution to the best eighth of them, the elites. One round is random shooting. A
    sequence changes its action every `hold` steps. Every state uses the same random numbers, so on
    deterministic dynamics the action depends on the state alone.
    """

    def __init__(
        self,
        dynamics: Dynamics,
        *,
        horizon: int | None,
        samples: int | None,
        iterations: int,
        hold: int | None,
        discount: float,
        seed: Seed,
    ) -> None:
        self.dynamics = dynamics
        space = check_searchable(dynamics.action_space)
        discrete = isinstance(space, spaces.Discrete)
        self.iterations = check_count("iterations", iterations)
        horizon = (30 if discrete else 20) if horizon is None else horizon
        samples = (192 if discrete or iterations == 1 else 64) if samples is None else samples
        self.horizon = check_count("horizon", horizon)
        self.samples = check_count("samples", samples, least=MIN_SAMPLES)
        self.hold = check_count("hold", (1 if discrete else 4) if hold is None else hold)
        self.discount = check_fraction("discount", discount)
        self.seed = env_seed(spawn(seed, 1)[0])
        width = int(space.n) if isinstance(space, spaces.Discrete) else space.low.size
        size = 32 * max(self.samples, _BATCH_ROLLOUTS) * width * self.horizon
        require_memory(size, f"Trying {self.samples:,} sequences of {self.horizon:,} actions")

    def act(self, observations: Any, context: Context) -> NDArray[Any]:
        plans = self.search(checked_states(self.dynamics, observations), context.rng)
        return plans[:, 0].astype(self.dynamics.action_space.dtype)

    def search(self, states: Floats, rng: np.random.Generator) -> NDArray[Any]:
        """The best sequence found from each of n states, as (n, horizon, ...) actions."""
        batch_size = max(1, _BATCH_ROLLOUTS // self.samples)
        offsets = range(0, len(states), batch_size)
        best = np.concatenate([self._search(states[i : i + batch_size], rng) for i in offsets])
        return best[:, np.arange(self.horizon) // self.hold]

    def _search(self, states: Floats, rng: np.random.Generator) -> NDArray[Any]:
        space, common_rng = self.dynamics.action_space, np.random.default_rng(self.seed)
        shape = (len(states), self.samples, -(-self.horizon // self.hold))
        sample: Any = _sample_discrete if isinstance(space, spaces.Discrete) else _sample_continuous
        rows, n_elites = np.arange(len(states))[:, None], max(2, self.samples // _SAMPLES_PER_ELITE)
        plans = sample(space, shape, None, common_rng)
        returns = self._returns(states, plans, rng)
        tie_break = _tie_breaker(space, plans, returns)
        for _ in range(self.iterations - 1):
            elites = plans[rows, np.lexsort((-tie_break(plans), -returns))[:, :n_elites]]
            plans = sample(space, shape, elites, common_rng)
            plans[:, 0] = elites[:, 0]  # Keep the best sequence so far.
            returns = self._returns(states, plans, rng)
        return plans[rows[:, 0], np.lexsort((-tie_break(plans), -returns))[:, 0]]

    def _returns(self, states: Floats, plans: NDArray[Any], rng: np.random.Generator) -> Floats:
        """The (n, samples) discounted returns; -inf for a plan under which the model diverges."""
        choices = plans.reshape(-1, *plans.shape[2:])
        current, returns = states.repeat(self.samples, axis=0), np.zeros(len(choices))
        running: Any = slice(None)
        for step in range(self.horizon):
            actions = choices[running, step // self.hold]
            current, rewards, terminated = shaped_step(
                self.dynamics.mean_step, current, actions, rng
            )
            with np.errstate(over="ignore", invalid="ignore"):
                # Adding 0 times the state turns a state that is not finite into a NaN return.
                returns[running] += self.discount**step * rewards + current @ np.zeros(
                    current.shape[1]
                )
            if (stopped := terminated | ~np.isfinite(returns[running])).any():
                running, current = np.arange(len(choices))[running][~stopped], current[~stopped]
                if len(current) == 0:
                    break
        scores = np.where(np.isfinite(returns), returns, -np.inf).reshape(len(states), -1)
        if (diverged := np.isinf(scores).all(axis=1)).any():
            raise ModelError(
                f"{type(self.dynamics).__name__} diverges from state {states[diverged.argmax()]}: "
                f"every plan of {self.horizon} steps reaches a state or a reward that is not "
                "finite. Fix the model, or shorten the horizon"
            )
        return scores

    def __repr__(self) -> str:
        method = "random shooting" if self.iterations == 1 else f"{self.iterations} rounds"
        return (
            f"MPC({type(self.dynamics).__name__}, horizon {self.horizon}, "
            f"{self.samples} samples, {method})"
        )


def _tie_breaker(
    space: ActionSpace, plans: NDArray[Any], returns: Floats
) -> Callable[[NDArray[Any]], Floats]:
    """A score that breaks ties: the mean return of random plans with the same first action.

    Where the reward is for survival, many plans have the same return, and this prefers the safest
    first action. It applies to discrete actions only.
    """
    if not isinstance(space, spaces.Discrete):
        return lambda _: np.zeros(returns.shape)
    chosen = plans[:, :, :1] == space.start + np.arange(space.n)
    means = np.where(chosen, returns[..., None], 0).sum(axis=1) / chosen.sum(axis=1).clip(1)
    return lambda candidates: np.take_along_axis(means, candidates[:, :, 0] - space.start, axis=1)


def _sample_continuous(
    space: spaces.Box, shape: tuple[int, ...], elites: Floats | None, rng: np.random.Generator
) -> Floats:
    """Sample from a Gaussian fitted to the elites, in antithetic pairs.

    The first round has no elites, and uses standard deviations from 0.1 to 4 times the half-range.
    """
    low, high = space.low.astype(np.float64), space.high.astype(np.float64)
    if elites is None:
        scales = np.geomspace(0.1, 4, shape[1]).reshape(-1, *[1] * (1 + low.ndim))
        mean, std = (high + low) / 2, scales * (high - low) / 2
    else:
        mean, std = elites.mean(axis=1, keepdims=True), elites.std(axis=1, keepdims=True)
    noise = rng.standard_normal((*shape[1:], *space.shape))
    noise[1] = 0.0  # The mean itself is often better than any draw.
    noise[3::2] = -noise[2:-1:2]
    return np.broadcast_to(mean + std * noise, (*shape, *space.shape)).clip(low, high)


def _sample_discrete(
    space: spaces.Discrete,
    shape: tuple[int, ...],
    elites: NDArray[Any] | None,
    rng: np.random.Generator,
) -> NDArray[Any]:
    """Sample each step's action from the elites' smoothed frequencies at that step."""
    actions = space.start + np.arange(space.n)
    probabilities = np.full((shape[0], 1, 1, len(actions)), 1 / len(actions))
    if elites is not None:
        frequencies = (elites[..., None] == actions).mean(axis=1, keepdims=True)
        probabilities = (1 - _SMOOTHING) * frequencies + _SMOOTHING * probabilities
    uniforms = rng.random((*shape[1:], 1))
    return actions[(probabilities.cumsum(axis=-1)[..., :-1] <= uniforms).sum(axis=-1)]
