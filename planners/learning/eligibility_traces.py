"""Eligibility traces with lazy updates, so that a step's cost does not grow with the table.

At each step TD(lambda) does Q += error * trace and trace *= discount * lambda, for every
state-action pair (Sutton and Barto, Chapter 12). Both factors are the same for all pairs. So they
are accumulated in two scalars, and a Q value is brought up to date only when it is read, as in
Fast Online Q(lambda) (Wiering and Schmidhuber, 1998).
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.checks import check_choice
from mdp._utils.kernels import inner_kernel
from mdp.errors import ConvergenceError

DECAY, ERROR_SUM = range(2)

# Weights grow as 1 / DECAY, and magnify the rounding in ERROR_SUM. Below this, all are rescaled.
_MIN_DECAY = 1e-5
# A trace below this is dropped, which keeps the list of active pairs short.
_MIN_TRACE = 1e-12


class TraceRule(NamedTuple):
    """How traces decay and grow. No trace, multiplied by its step size, grows past `limit`."""

    discount: float
    trace_decay: float
    replacing: bool
    limit: float

    @classmethod
    def of(cls, discount: float, trace_decay: float, traces: str, step_size: object) -> TraceRule:
        """The rule for a method's settings."""
        # These step sizes start at 1, so an update with a larger trace would overshoot its target.
        limit = 1.0 if step_size in (None, "average") else np.inf
        return cls(discount, trace_decay, traces == "replacing", limit)


def check_traces(name: str, value: str) -> str:
    """Return `value` if it names a kind of trace."""
    return check_choice(name, value, ["accumulating", "replacing"])


class Traces(NamedTuple):
    """An eligibility trace for each state-action pair.

    A pair's trace, multiplied by its step size, is `weights * DECAY`. The update that is pending
    for its Q value is `weights * (ERROR_SUM - applied)`.

    Attributes:
        applied: ERROR_SUM when each Q value was last brought up to date.
        shared: DECAY, the product of the decay factors so far; and ERROR_SUM, the sum of each TD
            error times DECAY at its step.
        active: The first `size[0]` entries are the pairs with a nonzero trace.
    """

    weights: Array
    applied: Array
    shared: Array
    active: Array
    size: Array

    @classmethod
    def of(cls, q: Array) -> Traces:
        """Zero traces for a table shaped like `q`."""
        active, size = np.zeros(q.size, np.int64), np.zeros(1, np.int64)
        return cls(np.zeros(q.shape), np.zeros(q.shape), np.array([1.0, 0.0]), active, size)

    def up_to_date(self, q: Array) -> Array:
        """A copy of `q` with all pending updates applied."""
        return q + self.weights * (self.shared[ERROR_SUM] - self.applied)


@inner_kernel
def apply_pending(q: Array, traces: Traces, state: int, action: int) -> None:
    """Bring Q(s, a) up to date, so that it can be read."""
    pending = traces.shared[ERROR_SUM] - traces.applied[state, action]
    q[state, action] += traces.weights[state, action] * pending
    traces.applied[state, action] = traces.shared[ERROR_SUM]


@inner_kernel
def apply_pending_in_state(q: Array, traces: Traces, state: int) -> None:
    """Bring Q(s, .) up to date."""
    for action in range(q.shape[1]):
        apply_pending(q, traces, state, action)


@inner_kernel
def increment_trace(
    traces: Traces, rule: TraceRule, state: int, action: int, step_size: float
) -> None:
    """Add `step_size` to a trace, or replace the trace by it. Q(s, a) must be up to date."""
    if step_size > 0:
        decay, weight = traces.shared[DECAY], traces.weights[state, action]
        if weight == 0:
            traces.active[traces.size[0]] = state * traces.weights.shape[1] + action
            traces.size[0] += 1
        trace = step_size if rule.replacing else min(weight * decay + step_size, rule.limit)
        traces.weights[state, action] = trace / decay


@inner_kernel
def add_td_error(traces: Traces, error: float) -> None:
    """Q += error * trace, lazily, for every state-action pair."""
    traces.shared[ERROR_SUM] += traces.shared[DECAY] * error
    if not abs(traces.shared[ERROR_SUM]) < 1e100:
        raise ConvergenceError("the values diverged: lower step_size, or use traces='replacing'")


@inner_kernel
def decay_traces(q: Array, traces: Traces, rule: TraceRule, done: bool) -> None:
    """Multiply every trace by discount * lambda, or by 0 if the episode is `done`."""
    shared = traces.shared
    shared[DECAY] = 0.0 if done else shared[DECAY] * rule.discount * rule.trace_decay
    if shared[DECAY] >= _MIN_DECAY:
        return
    kept = 0
    for pair in traces.active[: traces.size[0]]:
        state, action = divmod(pair, q.shape[1])
        apply_pending(q, traces, state, action)
        trace = traces.weights[state, action] * shared[DECAY]
        traces.weights[state, action] = trace if trace > _MIN_TRACE else 0.0
        traces.applied[state, action], traces.active[kept] = 0.0, pair
        kept += trace > _MIN_TRACE
    traces.size[0], shared[DECAY], shared[ERROR_SUM] = kept, 1.0, 0.0
