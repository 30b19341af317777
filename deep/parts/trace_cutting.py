"""Watkins's trace cutting (1989): an n-step return stops before the first non-greedy action."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from deep.parts.buffers import Transitions
from deep.parts.observations import Array
from deep.parts.replay import Batch, Replay
from deep.parts.state import Stateful
from deep.rules import greedy

CHECK_EVERY = 100


class TraceCutter(Stateful):
    """Cuts n-step returns, so that they propagate a reward far and still value the greedy policy.

    A maximum of noisy values is biased upwards, and without step costs bootstrapping amplifies the
    bias. So once the mean value has `passed` the greatest possible return, cutting stops, and full
    n-step returns anchor the values to observed rewards. It resumes if a greater reward is found.
    """

    saved = ("batches", "passed")

    def __init__(self, replay: Replay) -> None:
        self.replay, self.batches, self.passed = replay, 0, 0.0

    def cut(self, batch: Batch, q: Callable[[Array], Array], n_step: int, discount: float) -> Batch:
        """The drawn `batch`, cut by `q`, which gives Q(s, .) in reward units for stored rows."""
        self.batches += 1
        due = self.batches % CHECK_EVERY == 0
        if n_step == 1 or (self.passed and not due):
            return batch
        replay, steps = self.replay, self.replay.fields
        later = replay.later(batch.indices, n_step - 1).ravel()
        values = q(steps.observations[later])
        best = greedy(values, steps.masks[later] if steps.masks.size else None)
        if due:
            self._check(values[np.arange(len(best)), best].mean(), discount)
        agrees = (best == steps.actions[later]).reshape(len(batch.indices), -1)
        lengths = 1 + agrees.cumprod(axis=1).sum(axis=1)
        return replay.batch(batch.indices, lengths, discount)._replace(weights=batch.weights)

    def _check(self, mean_value: float, discount: float) -> None:
        steps = self.replay.stored()
        # A network that is still learning errs by as much as the largest reward or penalty.
        noise = max(float(np.abs(steps.rewards).max()), self.replay.reward_unit or math.inf)
        if (limit := max(max_return(steps, discount), noise)) > self.passed:
            self.passed = limit if mean_value > limit else 0.0


def max_return(steps: Transitions, discount: float) -> float:
    """A bound on returns from the rewards seen: the best at every step, plus the best final one."""
    final = float(steps.rewards.max(initial=0, where=steps.terminated))
    per_step = float(steps.rewards.max(initial=0, where=~steps.terminated))
    return final + (per_step / (1 - discount) if discount < 1 else math.inf if per_step else 0)
