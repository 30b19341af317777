"""Choosing a sequence of actions by trying many of them through a model."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from mdp._utils.checks import check_count, check_fraction, require_memory
from mdp._utils.seeding import Seed, env_seed, spawn
from mdp.continuous.dynamics import Dynamics, Floats, checked_states, shaped_step
from mdp.continuous.spaces import ActionSpace, check_searchable
from mdp.errors import ModelError
from mdp.policies.policy import Context, Policy

FEWEST_SAMPLES = 4
_ROLLOUTS = 4096  # advanced at once: enough to hide Python, and few enough to stay in cache
_PER_ELITE = 8
_SMOOTHING = 0.1  # the chance of a uniform draw, so that no discrete action dies out


class Shooting(Policy):
    """Plans from each state with the cross-entropy method, and takes the plan's first action.

    Each of `iterations` rounds draws `samples` sequences of `horizon` actions, and the next round
    draws near the best eighth of them. One round is random shooting. A sequence changes its action
    every `hold` steps. Every state gets the same random numbers, so that on deterministic dynamics
    the action depends on the state alone.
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
        self.samples = check_count("samples", samples, least=FEWEST_SAMPLES)
        self.hold = check_count("hold", (1 if discrete else 4) if hold is None else hold)
        self.discount = check_fraction("discount", discount)
        self.seed = env_seed(spawn(seed, 1)[0])
        width = int(space.n) if isinstance(space, spaces.Discrete) else space.low.size
        size = 32 * max(self.samples, _ROLLOUTS) * width * self.horizon
        require_memory(size, f"Trying {self.samples:,} sequences of {self.horizon:,} actions")

    def act(self, observations: Any, context: Context) -> NDArray[Any]:
        plans = self.search(checked_states(self.dynamics, observations), context.rng)
        return plans[:, 0].astype(self.dynamics.action_space.dtype)

    def search(self, states: Floats, rng: np.random.Generator) -> NDArray[Any]:
        """The best sequence found from each of n states, as (n, horizon, ...) actions."""
        block = max(1, _ROLLOUTS // self.samples)
        firsts = range(0, len(states), block)
        best = np.concatenate([self._search(states[i : i + block], rng) for i in firsts])
        return best[:, np.arange(self.horizon) // self.hold]

    def _search(self, states: Floats, rng: np.random.Generator) -> NDArray[Any]:
        space, draws = self.dynamics.action_space, np.random.default_rng(self.seed)
        shape = (len(states), self.samples, -(-self.horizon // self.hold))
        draw: Any = _draw_discrete if isinstance(space, spaces.Discrete) else _draw_continuous
        rows, n_elites = np.arange(len(states))[:, None], max(2, self.samples // _PER_ELITE)
        plans = draw(space, shape, None, draws)
        returns = self._returns(states, plans, rng)
        promise = _promise(space, plans, returns)
        for _ in range(self.iterations - 1):
            elites = plans[rows, np.lexsort((-promise(plans), -returns))[:, :n_elites]]
            plans = draw(space, shape, elites, draws)
            plans[:, 0] = elites[:, 0]  # The best so far is never lost.
            returns = self._returns(states, plans, rng)
        return plans[rows[:, 0], np.lexsort((-promise(plans), -returns))[:, 0]]

    def _returns(self, states: Floats, plans: NDArray[Any], rng: np.random.Generator) -> Floats:
        """The (n, samples) discounted returns; -inf for a plan under which the model diverges."""
        choices = plans.reshape(-1, *plans.shape[2:])
        now, returns = states.repeat(self.samples, axis=0), np.zeros(len(choices))
        running: Any = slice(None)
        for step in range(self.horizon):
            actions = choices[running, step // self.hold]
            now, rewards, ended = shaped_step(self.dynamics.mean_step, now, actions, rng)
            with np.errstate(over="ignore", invalid="ignore"):
                # Adding 0 times the state turns a state that is not finite into a NaN return.
                returns[running] += self.discount**step * rewards + now @ np.zeros(now.shape[1])
            if (stopped := ended | ~np.isfinite(returns[running])).any():
                running, now = np.arange(len(choices))[running][~stopped], now[~stopped]
                if len(now) == 0:
                    break
        scores = np.where(np.isfinite(returns), returns, -np.inf).reshape(len(states), -1)
        if (lost := np.isinf(scores).all(axis=1)).any():
            raise ModelError(
                f"{type(self.dynamics).__name__} diverges from state {states[lost.argmax()]}: "
                f"every plan of {self.horizon} steps reaches a state or a reward that is not "
                "finite. Mend the model, or shorten the horizon"
            )
        return scores

    def __repr__(self) -> str:
        method = "random shooting" if self.iterations == 1 else f"{self.iterations} rounds"
        return (
            f"MPC({type(self.dynamics).__name__}, horizon {self.horizon}, "
            f"{self.samples} samples, {method})"
        )


def _promise(
    space: ActionSpace, plans: NDArray[Any], returns: Floats
) -> Callable[[NDArray[Any]], Floats]:
    """What settles ties: how well random plans with the same discrete first action do on average.

    Where the reward is for staying up, many plans tie, and this picks the safest way to begin.
    """
    if not isinstance(space, spaces.Discrete):
        return lambda _: np.zeros(returns.shape)
    chosen = plans[:, :, :1] == space.start + np.arange(space.n)
    means = np.where(chosen, returns[..., None], 0).sum(axis=1) / chosen.sum(axis=1).clip(1)
    return lambda later: np.take_along_axis(means, later[:, :, 0] - space.start, axis=1)


def _draw_continuous(
    space: spaces.Box, shape: tuple[int, ...], elites: Floats | None, rng: np.random.Generator
) -> Floats:
    """Gaussian sequences that match the elites. The first range from gentle to full throttle."""
    low, high = space.low.astype(np.float64), space.high.astype(np.float64)
    if elites is None:
        spreads = np.geomspace(0.1, 4, shape[1]).reshape(-1, *[1] * (1 + low.ndim))
        mean, deviation = (high + low) / 2, spreads * (high - low) / 2
    else:
        mean, deviation = elites.mean(axis=1, keepdims=True), elites.std(axis=1, keepdims=True)
    noise = rng.standard_normal((*shape[1:], *space.shape))
    noise[1] = 0.0  # The mean itself is often better than any draw.
    noise[3::2] = -noise[2:-1:2]
    return np.broadcast_to(mean + deviation * noise, (*shape, *space.shape)).clip(low, high)


def _draw_discrete(
    space: spaces.Discrete,
    shape: tuple[int, ...],
    elites: NDArray[Any] | None,
    rng: np.random.Generator,
) -> NDArray[Any]:
    """Sequences that take each action about as often as the elites do at that step."""
    actions = space.start + np.arange(space.n)
    chances = np.full((shape[0], 1, 1, len(actions)), 1 / len(actions))
    if elites is not None:
        shares = (elites[..., None] == actions).mean(axis=1, keepdims=True)
        chances = (1 - _SMOOTHING) * shares + _SMOOTHING * chances
    draws = rng.random((*shape[1:], 1))
    return actions[(chances.cumsum(axis=-1)[..., :-1] <= draws).sum(axis=-1)]
