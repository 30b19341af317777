"""SARSA(lambda): SARSA with eligibility traces."""

from numpy.random import Generator

from mdp._utils.arrays import Array
from mdp._utils.checks import check_fraction
from mdp._utils.kernels import inner_kernel
from mdp.training.hyperparameters import setting, settings
from planners.tabular.parts.acting import Actor, choose, loop, observe, running, step_size, take
from planners.tabular.parts.table import OneStep, QTable, step_size_for
from planners.tabular.parts.traces import (
    TraceRule,
    Traces,
    check_traces,
    fade_traces,
    raise_trace,
    settle,
    settle_state,
    share_error,
)
from planners.tabular.sarsa import Sarsa


@settings
class SarsaLambda(Sarsa):
    """SARSA whose TD error also updates earlier pairs, by (discount * trace_decay) ^ age.

    A step costs the same however many states there are. `traces` is "replacing" or "accumulating".
    """

    trace_decay: float = setting(0.5, check_fraction)
    traces: str = setting("replacing", check_traces)

    _stored = ("traces",)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._traces = Traces.of(self._table.q)

    def _train(self, steps: int) -> None:
        rule = TraceRule.of(self.discount, self.trace_decay, self.traces, self.step_size)
        for actor in self._blocks(steps):
            run(actor, self._table, self._traces, rule, self.rng)

    def _estimates(self) -> Array:
        return self._traces.settled(self._table.q)[:-1]

    def _abandon_episode(self) -> None:
        super()._abandon_episode()
        self._table.q[:-1], self._traces = self._estimates(), Traces.of(self._table.q)

    def _apply(self, step: OneStep, next_action: int | None, step_size: float) -> None:
        raise TypeError("with traces, an update depends on the whole episode: use Sarsa, or learn")


@loop
def run(actor: Actor, table: QTable, traces: Traces, rule: TraceRule, rng: Generator) -> None:
    """SARSA's loop. Traces change a value only when it is about to be read."""
    while running(actor):
        state = observe(actor, rng)
        action = choose(actor, table, state, rng)
        reward, successor, last = take(actor, action, rng)
        settle_state(table.q, traces, successor)
        next_action = choose(actor, table, successor, rng)
        step = state, action, reward, successor
        update(table, traces, rule, step, next_action, last, step_size(actor))


@inner_kernel
def update(
    table: QTable,
    traces: Traces,
    rule: TraceRule,
    step: OneStep,
    next_action: int,
    last: bool,
    step_size: float,
) -> None:
    """Raise this pair's trace, share the TD error among all traces, and let them fade."""
    state, action, reward, successor = step
    settle(table.q, traces, state, action)
    error = reward + rule.discount * table.q[successor, next_action] - table.q[state, action]
    raise_trace(traces, rule, state, action, step_size_for(table, state, action, step_size))
    share_error(traces, error)
    fade_traces(table.q, traces, rule, last)
