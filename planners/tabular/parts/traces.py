"""Eligibility traces that cost the same at each step, however many states there are."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.checks import check_choice
from mdp._utils.kernels import inner_kernel
from mdp.errors import ConvergenceError

# Traces are brought up to date at this fade, which bounds the rounding in what they are owed.
_LEAST_FADE = 1e-5
_LEAST_TRACE = 1e-12


class TraceRule(NamedTuple):
    """How traces fade and grow. None grows past `limit`, step size included."""

    discount: float
    decay: float
    replacing: bool
    limit: float

    @classmethod
    def of(cls, discount: float, decay: float, traces: str, step_size: object) -> TraceRule:
        """Default step sizes start at 1, and then a larger trace would overshoot its target."""
        cap = 1.0 if step_size in (None, "average") else np.inf
        return cls(discount, decay, traces == "replacing", cap)


def check_traces(name: str, value: str) -> str:
    """Return `value` if it names a kind of trace."""
    return check_choice(name, value, ["accumulating", "replacing"])


class Traces(NamedTuple):
    """A trace for each pair of a table of Q values.

    All traces fade by one factor and share each TD error, so neither is applied at once. A pair's
    trace, step size included, is `weights * fade`, and it is owed `weights * (errors - paid)`,
    where `errors` sums each TD error times the `fade` of its step.

    Attributes:
        clock: `[fade, errors]`.
        active: The first `size[0]` entries are the pairs that have a trace.
    """

    weights: Array
    paid: Array
    clock: Array
    active: Array
    size: Array

    @classmethod
    def of(cls, q: Array) -> Traces:
        """No trace yet, for a table shaped like `q`."""
        active, size = np.zeros(q.size, np.int64), np.zeros(1, np.int64)
        return cls(np.zeros(q.shape), np.zeros(q.shape), np.array([1.0, 0.0]), active, size)

    def settled(self, q: Array) -> Array:
        """`q` with all that it is owed."""
        return q + self.weights * (self.clock[1] - self.paid)


@inner_kernel
def settle(q: Array, traces: Traces, state: int, action: int) -> None:
    """Pay a pair what it is owed, so that its value can be read."""
    owed = traces.clock[1] - traces.paid[state, action]
    q[state, action] += traces.weights[state, action] * owed
    traces.paid[state, action] = traces.clock[1]


@inner_kernel
def raise_trace(traces: Traces, rule: TraceRule, state: int, action: int, step_size: float) -> None:
    """Add `step_size` to a settled pair's trace, or replace the trace by it."""
    if step_size > 0:
        fade, weight = traces.clock[0], traces.weights[state, action]
        if weight == 0:
            traces.active[traces.size[0]] = state * traces.weights.shape[1] + action
            traces.size[0] += 1
        trace = step_size if rule.replacing else min(weight * fade + step_size, rule.limit)
        traces.weights[state, action] = trace / fade


@inner_kernel
def share_error(traces: Traces, error: float) -> None:
    """Q += error * trace, for every pair."""
    traces.clock[1] += traces.clock[0] * error
    if not abs(traces.clock[1]) < 1e100:
        raise ConvergenceError("the values diverged: lower step_size, or use traces='replacing'")


@inner_kernel
def fade_traces(q: Array, traces: Traces, rule: TraceRule, last: bool) -> None:
    """Multiply every trace by discount * decay, or by 0 after an episode's `last` step."""
    traces.clock[0] = 0.0 if last else traces.clock[0] * rule.discount * rule.decay
    if traces.clock[0] >= _LEAST_FADE:
        return
    kept = 0  # Settle them all, and drop those that have faded away.
    for pair in traces.active[: traces.size[0]]:
        state, action = divmod(pair, q.shape[1])
        settle(q, traces, state, action)
        trace = traces.weights[state, action] * traces.clock[0]
        traces.weights[state, action] = trace if trace > _LEAST_TRACE else 0.0
        traces.paid[state, action], traces.active[kept] = 0.0, pair
        kept += trace > _LEAST_TRACE
    traces.size[0], traces.clock[0], traces.clock[1] = kept, 1.0, 0.0


@inner_kernel
def settle_state(q: Array, traces: Traces, state: int) -> None:
    """Settle each of a state's pairs."""
    for action in range(q.shape[1]):
        settle(q, traces, state, action)
