"""TD(lambda): prediction with eligibility traces."""

from mdp._utils.arrays import Array
from mdp._utils.kernels import kernel, signed
from mdp.evaluation.rollouts import StepBlock
from planners.prediction.predictor import Prediction, SampledEstimate
from planners.tabular.parts.traces import (
    TraceRule,
    Traces,
    fade_traces,
    raise_trace,
    settle,
    share_error,
)


def td_lambda(prediction: Prediction, values: Array, rule: TraceRule) -> SampledEstimate:
    """Follow the policy, and learn from each step. The values are a table with one action."""
    column = values.reshape(-1, 1)
    traces = Traces.of(column)
    for steps in prediction.follow(lambda: traces.settled(column)):
        update(column, traces, rule, steps, prediction.step_sizes(steps))
    return prediction.estimate(traces.settled(column))


@kernel
def update(
    values: Array, traces: Traces, rule: TraceRule, steps: StepBlock, step_sizes: Array
) -> None:
    """Raise each state's trace, share its TD error among all traces, and let them fade."""
    for step, state in enumerate(steps.states):
        successor, only = steps.successors[step], signed(0)
        settle(values, traces, successor, only)
        settle(values, traces, state, only)
        target = steps.rewards[step] + rule.discount * values[successor, only]
        raise_trace(traces, rule, state, only, step_sizes[step])
        share_error(traces, target - values[state, only])
        fade_traces(values, traces, rule, steps.last[step])
