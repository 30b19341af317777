"""TD(0) (Sutton, 1988), and the door to the methods that look further ahead."""

from typing import Any

from mdp._utils.arrays import Array
from mdp._utils.checks import check_count, check_fraction
from mdp._utils.kernels import kernel
from mdp._utils.keywords import explains_keywords
from mdp._utils.seeding import Seed
from mdp.envs.problem import ProblemLike
from mdp.evaluation.rollouts import StepBlock
from mdp.training.schedules import ScheduleLike, as_schedule
from planners.prediction.n_step_td import n_step_td
from planners.prediction.predictor import Prediction, SampledEstimate
from planners.prediction.td_lambda import td_lambda
from planners.tabular.parts.traces import TraceRule, check_traces


@explains_keywords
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
    trace_decay, traces = check_fraction("trace_decay", trace_decay), check_traces("traces", traces)
    if n_step > 1 and trace_decay > 0:
        raise ValueError("give n_step or trace_decay, not both")
    schedule = None if step_size is None else as_schedule(step_size, "step_size", high=1)
    prediction = Prediction(policy, problem, steps, episodes, seed, record, schedule, discount)
    values = prediction.first_guess(initial)
    if n_step > 1:
        return n_step_td(prediction, values, n_step)
    if trace_decay > 0:
        rule = TraceRule.of(prediction.discount, trace_decay, traces, step_size)
        return td_lambda(prediction, values, rule)
    return td_zero(prediction, values)


def td_zero(prediction: Prediction, values: Array) -> SampledEstimate:
    """Follow the policy, and learn from each step. Values change no action, so it may run ahead."""
    for block in prediction.follow(lambda: values):  # Until the budget is spent.
        update(values, block, prediction.step_sizes(block), prediction.discount)
    return prediction.estimate(values)


@kernel
def update(values: Array, steps: StepBlock, step_sizes: Array, discount: float) -> None:
    """V(s) += step size * (r + discount * V(s') - V(s))."""
    for step, state in enumerate(steps.states):
        target = steps.rewards[step] + discount * values[steps.successors[step]]
        values[state] += step_sizes[step] * (target - values[state])
