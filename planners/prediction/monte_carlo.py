"""Monte Carlo prediction, on-policy or by importance sampling (Sutton and Barto, Chapter 5)."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.checks import check_flag
from mdp._utils.kernels import kernel
from mdp._utils.keywords import explains_keywords
from mdp._utils.seeding import Seed
from mdp.envs.problem import ProblemLike
from mdp.evaluation.rollouts import StepBlock
from mdp.training.schedules import ScheduleLike
from planners.learning.count_functions import CountFunction, as_schedule_or_function, is_function
from planners.prediction.run import PredictionRun, SampledEstimate


@explains_keywords
def monte_carlo_evaluation(
    policy: Any = None,
    problem: ProblemLike | None = None,
    *,
    steps: int | None = None,
    episodes: int | Iterable[Any] | None = None,
    first_visit: bool = True,
    behavior: Any = None,
    weighted: bool = True,
    step_size: ScheduleLike | CountFunction | None = None,
    initial: float = 0.0,
    discount: float | None = None,
    seed: Seed = None,
    record: bool = False,
) -> SampledEstimate:
    """Monte Carlo prediction: V(s) is the mean of the returns that followed visits to s.

    The return of a truncated episode bootstraps from the estimate of the state that it reached.
    Options not listed here are those of `td_evaluation`.

    Args:
        first_visit: Count only each episode's first visit to a state, or else every visit.
        behavior: Follow this policy instead, and correct its returns by importance sampling. It
            must sometimes take every action that `policy` takes.
        weighted: Use weighted importance sampling, which is slightly biased but has low variance,
            or else ordinary importance sampling, which is unbiased but may have infinite variance.
        step_size: Move this far towards each return, in place of taking their mean.
    """
    flags = check_flag("first_visit", first_visit), check_flag("weighted", weighted)
    if behavior is not None and step_size is not None:
        raise ValueError("importance sampling takes a mean of returns: leave out step_size")
    schedule = None if step_size is None else as_schedule_or_function("step_size", step_size)
    run = PredictionRun(
        policy, problem, steps, episodes, seed, record, schedule, discount, behavior
    )
    values, weights = run.initial_values(initial), np.zeros((3, run.n_states))
    for block in run.blocks(lambda: values, whole_episodes=True):
        if by_count := is_function(step_size):
            step_sizes = run.step_sizes_by_count()
        else:
            step_sizes = np.empty(0) if schedule is None else run.step_sizes(block)
        update(values, weights, block, step_sizes, by_count, run.discount, *flags)
    return run.estimate(values)


@kernel
def update(
    values: Array,
    weights: Array,
    steps: StepBlock,
    step_sizes: Array,
    by_count: bool,
    discount: float,
    first_visit: bool,
    weighted: bool,
) -> None:
    """After each episode, V(s) moves towards the return G that followed a visit.

    With no `step_sizes` that is a running mean. Off-policy, W is the product of the ratios from
    the visit on: `weighted` gives sum(W G) / sum(W), and otherwise the mean of W G. `weights` has a
    row for those denominators, a row that marks the states seen in the current episode, and a row
    that counts updates. `step_sizes` has an entry for each step, or if `by_count` for each count.
    """
    totals, seen, updates = weights[0], weights[1], weights[2]
    returns, ratios, observed = np.empty((3, len(steps.states)))
    first = 0
    for end in range(len(steps.states)):
        if not steps.last[end] and end < len(steps.states) - 1:
            continue
        total, ratio = values[steps.successors[end]], 1.0
        bootstrap_weight = 1.0 * (steps.successors[end] < len(seen))
        for step in range(end, first - 1, -1):
            total, ratio = steps.rewards[step] + discount * total, ratio * steps.ratios[step]
            bootstrap_weight *= discount
            returns[step], ratios[step], observed[step] = total, ratio, 1 - bootstrap_weight
            seen[steps.states[step]] = False
        for step in range(first, end + 1):
            state, weight = steps.states[step], ratios[step] if weighted else 1.0
            if weight > 0 and not (first_visit and seen[state]):
                # A truncated return counts only for the share of it that was observed. At full
                # weight, the early estimates that it bootstraps from would bias the mean.
                totals[state] = max(totals[state] + weight * observed[step], weight)
                index = int(updates[state]) if by_count else step
                updates[state] += 1
                size = step_sizes[index] if len(step_sizes) else weight / totals[state]
                target = returns[step] if weighted else ratios[step] * returns[step]
                values[state] += size * (target - values[state])
            seen[state] = True
        first = end + 1
