"""Watkins's trace cutting (1989): an n-step return stops before the first non-greedy action."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from deep.parts.buffers import Transitions
from deep.parts.optimizers import Adam
from deep.parts.replay import Replay
from deep.parts.state import Stateful, by_seed, held_by
from deep.rules import greedy
from mdp._utils.arrays import Array
from mdp._utils.kernels import kernel

CHECK_EVERY, SLOWED_SHARE, HIGHEST_DISCOUNT = 100, 1 / 30, 0.99


class TraceCutter(Stateful):
    """Cuts n-step returns, so that they propagate a reward far and still value the greedy policy.

    A maximum of noisy values is biased upwards, and without step costs bootstrapping amplifies the
    bias. So once the mean value has `passed` the greatest possible return, cutting stops, and full
    n-step returns anchor the values to observed rewards. It resumes if a greater reward is found.

    Full returns value the exploring policy, which among hazards is far worse than the greedy one.
    So, if it `reduces_noise`, it also treats the cause: see `adapt`.
    """

    saved = ("batches", "passed", "reduces_noise", "progress", "dense_share")
    per_seed = ("passed",)
    dense_share = held_by("optimizer", "dense_share")

    def __init__(self, replay: Replay, optimizer: Adam, reduces_noise: bool) -> None:
        self.replay, self.optimizer, self.reduces_noise = replay, optimizer, reduces_noise
        self.batches, self.passed, self.progress = 0, np.array(0.0), 0.0

    def adapt(self, progress: float, discount: float) -> None:
        """While every reward has come at a termination, slow the layers after the embedding.

        Values are then no larger than one reward, and those layers' steps are most of their noise.
        Once `progress` is half of the run, the discount outweighs what is left, so cutting resumes.
        """
        if not self.reduces_noise or self.batches % CHECK_EVERY:
            return
        steps = self.replay.stored()
        has_step_rewards = np.logical_and(steps.rewards, ~steps.terminated).any(axis=-1)
        slowed = ~has_step_rewards & (discount <= HIGHEST_DISCOUNT)
        self.dense_share[...] = np.where(slowed, SLOWED_SHARE, 1.0)
        if self.progress < 0.5 <= progress:
            self.passed[slowed] = 0
        self.progress = progress

    def lengths(
        self, indices: Array, q: Callable[[Array], Array], n_step: int, discount: float
    ) -> Array:
        """The rewards in the return from each of `indices`. `q` gives Q(s, .) for stored rows."""
        self.batches += 1
        replay, steps = self.replay, self.replay.fields
        later = replay.later(indices, n_step - 1)
        seen, masks = replay.rows(later, steps.observations, steps.masks)
        values = q(seen)
        best = greedy(values, masks if masks.size else None)
        if self.batches % CHECK_EVERY == 0:
            self._check(np.take_along_axis(values, best[..., None], axis=-1)[..., 0], discount)
        taken, passed = by_seed(steps.actions), self.passed.reshape(-1)
        return _lengths(by_seed(later), by_seed(best), taken, passed, n_step).reshape(indices.shape)

    def _check(self, values: Array, discount: float) -> None:
        for seed in np.ndindex(self.passed.shape):
            steps = Transitions(*(field[seed] for field in self.replay.stored()))
            unit = float(self.replay.reward_unit[seed])
            # A network that is still learning errs by as much as the largest reward or penalty.
            noise = max(float(np.abs(steps.rewards).max()), unit or math.inf)
            if (limit := max(max_return(steps, discount), noise)) > self.passed[seed]:
                self.passed[seed] = limit if unit * values[seed].mean() > limit else 0.0

    def restore(self, state: dict[str, Any]) -> None:
        """A checkpoint that does not record `reduces_noise` resumes without it."""
        super().restore(self.state() | {"reduces_noise": False} | state)


@kernel
def _lengths(later: Array, best: Array, taken: Array, passed: Array, n_step: int) -> Array:
    """1, and 1 more for each `later` step up to the first that did not take the `best` action."""
    lengths = np.ones((len(later), later.shape[1] // (n_step - 1)), np.int64)
    for seed in range(len(later)):
        for row in range(lengths.shape[1]):
            going = True
            for step in range(row * (n_step - 1), (row + 1) * (n_step - 1)):
                going &= (passed[seed] > 0) | (taken[seed, later[seed, step]] == best[seed, step])
                lengths[seed, row] += going
    return lengths


def max_return(steps: Transitions, discount: float) -> float:
    """A bound on returns from the rewards seen: the best at every step, plus the best final one."""
    final = float((steps.rewards * steps.terminated).max(initial=0))
    per_step = float((steps.rewards * ~steps.terminated).max(initial=0))
    return final + (per_step / (1 - discount) if discount < 1 else math.inf if per_step else 0)
