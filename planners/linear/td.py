"""Semi-gradient TD(lambda) with linear features (Sutton and Barto, Sections 9.3 and 12.2)."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mdp._utils.arrays import Array
from mdp._utils.checks import check_fraction
from mdp._utils.kernels import kernel
from mdp._utils.keywords import explains_keywords
from mdp._utils.seeding import Seed
from mdp.errors import ConvergenceError
from mdp.evaluation.rollouts import StepBlock
from mdp.models.model import MDP
from mdp.training.schedules import ScheduleLike, as_schedule
from planners.prediction.run import PredictionRun, SampledEstimate


@explains_keywords
def linear_td_evaluation(
    policy: Any,
    model: MDP,
    *,
    steps: int | None = None,
    episodes: int | None = None,
    trace_decay: float = 0.0,
    step_size: ScheduleLike | None = None,
    behavior: Any = None,
    initial_weights: ArrayLike | None = None,
    seed: Seed = None,
    record: bool = False,
) -> SampledEstimate:
    """Semi-gradient TD(lambda) on the model's features.

    The weights approach the TD fixed point, which gives the policy's values if the features can
    express them. The default step size at step k is `a / sqrt(1 + k / K)`, with `a` scaled to the
    features and K a hundred times their number. Other options are those of `td_evaluation`.

    Args:
        behavior: Learn off-policy, from this policy's steps, each weighted by its importance ratio.
            The weights may then grow without bound at any step size, as on `worlds.baird`.
        initial_weights: One for each feature; zeros by default.
        record: Each entry of the `history` also has the `weights`.
    """
    features, trace_decay = features_of(model), check_fraction("trace_decay", trace_decay)
    schedule = None if step_size is None else as_schedule(step_size, "step_size")
    run = PredictionRun(policy, model, steps, episodes, seed, record, schedule, None, behavior)
    discount, (weights, trace) = model.discount, np.zeros((2, features.shape[1]))
    if initial_weights is not None:
        weights[:] = _check_weights(initial_weights, len(weights))
    # A trace sums up to 1 / (1 - discount * lambda) feature vectors; no update should overshoot.
    # The floor of 0.02 keeps the step size above 0 when discount * lambda is 1.
    initial = max(1 - discount * trace_decay, 0.02) / ((features**2).sum(axis=1).max() or 1) / 2
    for block in run.blocks(lambda: features @ weights, weights=weights):
        if schedule is None:
            count = run.steps + np.arange(len(block.states))
            step_sizes = initial / np.sqrt(1 + count / (100 * len(weights)))
        else:
            step_sizes = run.step_sizes(block)
        update(weights, trace, features, block, step_sizes, discount, trace_decay)
        if not np.abs(weights).max() < 1e100:
            raise ConvergenceError(
                "the weights diverged: lower step_size, or scale the features"
                if behavior is None
                else "the weights diverged, as they may off-policy. To watch that, take fewer steps"
            )
    return run.estimate(features @ weights, weights)


def _check_weights(weights: ArrayLike, count: int) -> Array:
    given = np.asarray(weights, float)
    if given.shape != (count,) or not np.isfinite(given).all():
        raise ValueError(f"initial_weights must be {count} finite numbers, one for each feature")
    return given


@kernel
def update(
    weights: Array,
    trace: Array,
    features: Array,
    steps: StepBlock,
    step_sizes: Array,
    discount: float,
    trace_decay: float,
) -> None:
    """z = ratio * (discount * lambda * z + x(s)), and w += step size * TD error * z."""
    for step, state in enumerate(steps.states):
        next_state, error = steps.successors[step], steps.rewards[step]
        for i in range(len(weights)):
            error += weights[i] * (discount * features[next_state, i] - features[state, i])
        decay = 0.0 if steps.last[step] else discount * trace_decay
        for i in range(len(weights)):
            trace[i] = steps.ratios[step] * (trace[i] + features[state, i])
            weights[i] += step_sizes[step] * error * trace[i]
            trace[i] *= decay


def features_of(model: MDP) -> Array:
    """The model's features, with 0 for terminal states and for the absorbing state."""
    if not isinstance(model, MDP) or model.features is None:
        raise ValueError(
            "a linear method needs an MDP with features: use model.replace(features=table), "
            "with a row for each state"
        )
    features = np.where(model.terminal[:, None], 0.0, model.features).astype(np.float64)
    return np.pad(features, ((0, 1), (0, 0)))
