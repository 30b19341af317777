"""Temporal-difference prediction: TD(0), n-step TD and TD(lambda) (Sutton, 1988).

The values do not affect the policy, so its steps are sampled a block ahead of the updates.
"""

from collections.abc import Iterable
from typing import Any

from mdp._utils.arrays import Array
from mdp._utils.checks import check_count, check_fraction
from mdp._utils.kernels import kernel, signed
from mdp._utils.keywords import explains_keywords
from mdp._utils.seeding import Seed
from mdp.envs.problem import ProblemLike
from mdp.evaluation.rollouts import StepBlock, block_kernel
from mdp.training.schedules import ScheduleLike
from planners.learning.count_functions import CountFunction, as_schedule_or_function
from planners.learning.eligibility_traces import (
    TraceRule,
    Traces,
    add_td_error,
    apply_pending,
    check_traces,
    decay_traces,
    increment_trace,
)
from planners.prediction.given_episodes import GivenEpisodes
from planners.prediction.run import PredictionRun, SampledEstimate


@explains_keywords
def td_evaluation(
    policy: Any = None,
    problem: ProblemLike | None = None,
    *,
    steps: int | None = None,
    episodes: int | Iterable[Any] | None = None,
    n_step: int = 1,
    trace_decay: float = 0.0,
    traces: str = "accumulating",
    step_size: ScheduleLike | CountFunction | None = None,
    initial: float = 0.0,
    discount: float | None = None,
    seed: Seed = None,
    record: bool = False,
) -> SampledEstimate:
    """Temporal-difference prediction: V(s) += step size * (r + discount * V(s') - V(s)).

    With the default step size, which falls with each state's visits, the values converge to the
    policy's value function in every state that it keeps visiting. An episode that is truncated by a
    time limit bootstraps from its last state.

    Args:
        problem: An MDP, or an env with discrete observations. On a Tuple space the values are
            indexed by the observation.
        steps, episodes: The budget; give one. `episodes` may instead be a list of episodes, such as
            `[["A", 0, "B", 0], ["B", 1]]`, and no policy or problem is then needed. With a
            `step_size` they are learned from once, in order. Without one, the result is batch
            TD(0)'s: the limit of repeating them.
        n_step: Look this many rewards ahead before bootstrapping.
        trace_decay: Lambda: each TD error also updates earlier states, by (discount * lambda)^age.
            A step costs the same however many states there are.
        traces: "accumulating" or "replacing".
        step_size: The learning rate: a number, a Schedule over the budget, or a function of n,
            for a state's n-th update, from 1.
        initial: The initial value of every non-terminal state.
        discount: The discount factor; by default the model's, 0.99 on an env, or else 1.
        record: Keep a `history` of `values`, `steps`, `episodes` and `error`.
    """
    n_step = min(check_count("n_step", n_step), 2**31)
    trace_decay, traces = check_fraction("trace_decay", trace_decay), check_traces("traces", traces)
    if n_step > 1 and trace_decay > 0:
        raise ValueError("give n_step or trace_decay, not both")
    schedule = None if step_size is None else as_schedule_or_function("step_size", step_size)
    run = PredictionRun(policy, problem, steps, episodes, seed, record, schedule, discount)
    values = run.initial_values(initial)
    if run.given is not None and step_size is None:
        if n_step > 1 or trace_decay > 0 or record:
            raise ValueError("on given episodes, n_step, trace_decay and record need a step_size")
        return batch_td(run, run.given, values)
    if n_step > 1:
        return n_step_td(run, values, n_step)
    if trace_decay > 0:
        return td_lambda(run, values, TraceRule.of(run.discount, trace_decay, traces, step_size))
    return td_zero(run, values)


def td_zero(run: PredictionRun, values: Array) -> SampledEstimate:
    """TD(0) (Sutton and Barto, Section 6.1)."""
    for block in run.blocks(lambda: values):  # Until the budget is spent.
        td_zero_update(values, block, run.step_sizes(block), run.discount)
    return run.estimate(values)


@block_kernel
def td_zero_update(values: Array, steps: StepBlock, step_sizes: Array, discount: float) -> None:
    """V(s) += step size * (r + discount * V(s') - V(s))."""
    for t, state in enumerate(steps.states):
        target = steps.rewards[t] + discount * values[steps.successors[t]]
        values[state] += step_sizes[t] * (target - values[state])


def batch_td(run: PredictionRun, episodes: GivenEpisodes, values: Array) -> SampledEstimate:
    """Batch TD(0) (Section 6.3). Its limit is solved for, so the blocks only count the visits."""
    for _ in run.blocks(lambda: values):
        pass
    return run.estimate(episodes.batch_td_values(values, run.discount))


def n_step_td(run: PredictionRun, values: Array, n: int) -> SampledEstimate:
    """n-step TD (Section 7.1). A block holds whole episodes, so that each step can look ahead."""
    for block in run.blocks(lambda: values, whole_episodes=True):
        n_step_update(values, block, run.step_sizes(block), run.discount, n)
    return run.estimate(values)


@kernel
def n_step_update(
    values: Array, steps: StepBlock, step_sizes: Array, discount: float, n: int
) -> None:
    """V(s) moves towards the next n discounted rewards plus the value of the state they reach."""
    for t, state in enumerate(steps.states):
        target, weight = 0.0, 1.0
        for later in range(t, min(t + n, len(steps.states))):
            target, weight = target + weight * steps.rewards[later], weight * discount
            if steps.last[later]:
                break
        target += weight * values[steps.successors[later]]
        values[state] += step_sizes[t] * (target - values[state])


def td_lambda(run: PredictionRun, values: Array, rule: TraceRule) -> SampledEstimate:
    """TD(lambda) (Section 12.2). The traces treat the values as a Q-table with one action."""
    column = values.reshape(-1, 1)
    traces = Traces.of(column)
    for block in run.blocks(lambda: traces.up_to_date(column)):
        td_lambda_update(column, traces, rule, block, run.step_sizes(block))
    return run.estimate(traces.up_to_date(column))


@kernel
def td_lambda_update(
    values: Array, traces: Traces, rule: TraceRule, steps: StepBlock, step_sizes: Array
) -> None:
    """z(s) += 1, then V += step size * TD error * z, then z *= discount * lambda."""
    for t, state in enumerate(steps.states):
        next_state, action = steps.successors[t], signed(0)
        apply_pending(values, traces, next_state, action)
        apply_pending(values, traces, state, action)
        target = steps.rewards[t] + rule.discount * values[next_state, action]
        increment_trace(traces, rule, state, action, step_sizes[t])
        add_td_error(traces, target - values[state, action])
        decay_traces(values, traces, rule, steps.last[t])
