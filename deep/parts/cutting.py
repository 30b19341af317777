"""Returns that stop before an action which the greedy policy would not take (Watkins 1989)."""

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


class Cutter(Stateful):
    """Cuts n-step returns, so that they carry a reward far back and still value the greedy policy.

    The greatest of many noisy values is too high, and where steps cost nothing that error feeds on
    itself. Once values have `passed` all that the rewards could add up to, nothing is cut: whole
    returns then tie them to what really happened. Finding a greater reward lifts that verdict.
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
        if (limit := max(ceiling(steps, discount), noise)) > self.passed:
            self.passed = limit if mean_value > limit else 0.0


def ceiling(steps: Transitions, discount: float) -> float:
    """The most that rewards like these could add up to: the best on each step, then at the end."""
    last = float(steps.rewards.max(initial=0, where=steps.terminated))
    each = float(steps.rewards.max(initial=0, where=~steps.terminated))
    return last + (each / (1 - discount) if discount < 1 else math.inf if each else 0)
