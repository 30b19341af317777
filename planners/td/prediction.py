"""A policy's values in a table, learned from its sampled steps. The rules are in targets.py."""

from typing import Any

import numpy as np

from mdp.checks import check_count, check_number
from mdp.problems import ProblemLike
from mdp.seeding import Seed
from mdp.training.schedules import ScheduleLike, as_schedule
from planners.sampling import Steps
from planners.td import rules, targets
from planners.td.estimates import Run, SampledEstimate
from planners.td.memory import Rule, Traces
from planners.td.model_free import check_flag, with_traces


def td_evaluation(
    policy: Any,
    problem: ProblemLike,
    *,
    steps: int | None = None,
    episodes: int | None = None,
    n_step: int = 1,
    trace_decay: float = 0.0,
    traces: str = "accumulating",
    step_size: ScheduleLike | None = None,
    initial: float = 0.0,
    discount: float | None = None,
    seed: Seed = None,
    record: bool = False,
) -> SampledEstimate:
    """Temporal-difference prediction: V(s) += step size * (r + discount * V(s') - V(s)).

    With the default step size, which falls with each state's visits, the values converge to the
    policy's in every state that it keeps visiting. An episode cut by a time limit is bootstrapped.

    Args:
        problem: An MDP, or an env with discrete observations. On a Tuple space the values are
            indexed by the observation.
        steps, episodes: The budget; give one.
        n_step: Look this many rewards ahead before bootstrapping.
        trace_decay: Lambda: each TD error also updates earlier states, by (discount * lambda)^age.
            A step costs the same however many states there are.
        traces: "accumulating" or "replacing".
        step_size: A number, or a Schedule over the budget.
        initial: The first guess in every non-terminal state.
        discount: By default the model's, or 0.99 on an env.
        record: Keep a `history` of `values`, `steps`, `episodes` and `error`.
    """
    n_step = min(check_count("n_step", n_step), 2**31)
    schedule = None if step_size is None else as_schedule(step_size, "step_size", high=1)
    run = Run(policy, problem, steps, episodes, discount, seed)
    rule = with_traces(Rule(run.discount, by_visits=schedule is None), trace_decay, traces)
    if n_step > 1 and rule.trace_decay > 0:
        raise ValueError("give n_step or trace_decay, not both")
    values = run.table(check_number("initial", initial))
    column, visits, totals = values.reshape(-1, 1), np.zeros(run.n_states), np.zeros(2)
    eligibility = Traces.of(column)

    def update(block: Steps) -> None:
        if schedule is None:
            step_sizes = targets.default_step_sizes(visits, totals, block, run.discount)
        else:
            step_sizes = run.scheduled(schedule, block)
        if rule.trace_decay > 0:
            rules.td_lambda(column, eligibility, block, step_sizes, rule)
        elif n_step > 1:
            targets.n_step_td(values, block, step_sizes, run.discount, n_step)
        else:
            targets.td_zero(values, block, step_sizes, run.discount)

    return run.learn(
        update, lambda: eligibility.settled(column), record=record, whole_episodes=n_step > 1
    )


def monte_carlo_evaluation(
    policy: Any,
    problem: ProblemLike,
    *,
    steps: int | None = None,
    episodes: int | None = None,
    first_visit: bool = True,
    behavior: Any = None,
    weighted: bool = True,
    step_size: ScheduleLike | None = None,
    initial: float = 0.0,
    discount: float | None = None,
    seed: Seed = None,
    record: bool = False,
) -> SampledEstimate:
    """Monte Carlo prediction: V(s) is the mean of the returns that followed visits to s.

    An episode that is cut takes the rest of its return from the estimate of the state it reached.
    Options not listed here are those of `td_evaluation`.

    Args:
        first_visit: Count only each episode's first visit to a state, or else every visit.
        behavior: Follow this policy instead, and correct its returns by importance sampling. It
            must sometimes take every action that `policy` takes.
        weighted: Divide by the sum of the importance ratios, which is slightly biased but steady,
            or else by their number, which is unbiased but can have infinite variance.
        step_size: Move this far towards each return, in place of taking their mean.
    """
    flags = check_flag("first_visit", first_visit), check_flag("weighted", weighted)
    if behavior is not None and step_size is not None:
        raise ValueError("importance sampling takes a mean of returns: leave out step_size")
    schedule = None if step_size is None else as_schedule(step_size, "step_size", high=1)
    run = Run(policy, problem, steps, episodes, discount, seed, behavior)
    values, weights = run.table(check_number("initial", initial)), np.zeros((2, run.n_states))

    def update(block: Steps) -> None:
        step_sizes = np.empty(0) if schedule is None else run.scheduled(schedule, block)
        targets.monte_carlo(values, weights, block, step_sizes, run.discount, *flags)

    return run.learn(update, lambda: values, record=record, whole_episodes=True)
