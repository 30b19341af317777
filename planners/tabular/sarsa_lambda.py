"""SARSA(lambda): SARSA with eligibility traces (Sutton and Barto, Section 12.7)."""

import numpy as np
from numpy.random import Generator

from mdp._utils.arrays import Array
from mdp._utils.checks import check_fraction
from mdp._utils.kernels import inner_kernel
from mdp.training.hyperparameters import setting, settings
from planners.learning.eligibility_traces import (
    TraceRule,
    Traces,
    add_td_error,
    apply_pending,
    apply_pending_in_state,
    check_traces,
    decay_traces,
    increment_trace,
)
from planners.learning.interaction import Actor, choose, loop, observe, running, take
from planners.learning.q_table import QTable, Step, step_size_for
from planners.learning.runner import EPSILON_TO_ZERO
from planners.tabular.learner import TabularLearner


@settings
class SarsaLambda(TabularLearner):
    """SARSA whose TD error also updates earlier steps, weighted by (discount * trace_decay) ^ age.

    A step costs the same however many states there are. `traces` is "replacing" or "accumulating".
    """

    trace_decay: float = setting(0.5, check_fraction)
    traces: str = setting("replacing", check_traces)

    _default_epsilon = EPSILON_TO_ZERO
    _stored = ("traces",)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._traces = Traces.of(self._table.q)

    def _train(self, steps: int) -> None:
        rule = TraceRule.of(self.discount, self.trace_decay, self.traces, self.step_size)
        if self.plain:
            rule = rule._replace(limit=np.inf)
        for actor in self._actors(steps):
            run(actor, self._table, self._traces, rule, self.rng)

    def _estimates(self) -> Array:
        return self._traces.up_to_date(self._table.q)[:-1]

    def _abandon_episode(self) -> None:
        super()._abandon_episode()
        self._table.q[:-1], self._traces = self._estimates(), Traces.of(self._table.q)


@loop
def run(actor: Actor, table: QTable, traces: Traces, rule: TraceRule, rng: Generator) -> None:
    """SARSA's loop. The traces' updates reach a Q value just before it is read."""
    while running(actor.now):
        state = observe(actor, rng)
        action = choose(actor, table, state, rng)
        reward, next_state, done = take(actor, action, rng)
        apply_pending_in_state(table.q, traces, next_state)
        next_action = choose(actor, table, next_state, rng)
        step = state, action, reward, next_state
        update(table, traces, rule, step, next_action, done, actor.now.step_size)


@inner_kernel
def update(
    table: QTable,
    traces: Traces,
    rule: TraceRule,
    step: Step,
    next_action: int,
    done: bool,
    step_size: float,
) -> None:
    """z(s, a) += 1, then Q += step size * TD error * z, then z *= discount * lambda."""
    state, action, reward, next_state = step
    apply_pending(table.q, traces, state, action)
    error = reward + rule.discount * table.q[next_state, next_action] - table.q[state, action]
    increment_trace(traces, rule, state, action, step_size_for(table, state, action, step_size))
    add_td_error(traces, error)
    decay_traces(table.q, traces, rule, done)
