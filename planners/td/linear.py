"""A policy's values as `model.features @ weights`, learned from its sampled steps."""

from typing import Any

import numpy as np

from mdp.checks import check_fraction, require_memory
from mdp.errors import ConvergenceError
from mdp.model import MDP
from mdp.outcomes import Array
from mdp.seeding import Seed
from mdp.training.schedules import ScheduleLike, as_schedule
from planners.sampling import Steps
from planners.td import targets
from planners.td.estimates import Run, SampledEstimate


def linear_td_evaluation(
    policy: Any,
    model: MDP,
    *,
    steps: int | None = None,
    episodes: int | None = None,
    trace_decay: float = 0.0,
    step_size: ScheduleLike | None = None,
    seed: Seed = None,
    record: bool = False,
) -> SampledEstimate:
    """Semi-gradient TD(lambda) on the model's features, from weights of 0.

    The weights approach the TD fixed point, which gives the policy's values if the features can
    express them. The default step size at step k is `a / sqrt(1 + k / K)`, with `a` scaled to the
    features and K a hundred times their number. Options are those of `td_evaluation`.
    """
    features, trace_decay = _features(model), check_fraction("trace_decay", trace_decay)
    schedule = None if step_size is None else as_schedule(step_size, "step_size")
    run = Run(policy, model, steps, episodes, None, seed)
    weights, trace = np.zeros((2, features.shape[1]))
    # A trace sums up to 1 / (1 - discount * lambda) feature vectors; no update should overshoot.
    first = max(1 - run.discount * trace_decay, 0.02) / ((features**2).sum(axis=1).max() or 1) / 2

    def update(block: Steps) -> None:
        if schedule is None:
            count = run.steps + np.arange(len(block.states))
            step_sizes = first / np.sqrt(1 + count / (100 * len(weights)))
        else:
            step_sizes = run.scheduled(schedule, block)
        targets.linear_td(weights, trace, features, block, step_sizes, run.discount, trace_decay)
        if not np.abs(weights).max() < 1e100:
            raise ConvergenceError("the weights diverged: lower step_size, or scale the features")

    return run.learn(update, lambda: features @ weights, record=record, weights=lambda: weights)


def lstd_evaluation(
    policy: Any,
    model: MDP,
    *,
    steps: int | None = None,
    episodes: int | None = None,
    trace_decay: float = 0.0,
    seed: Seed = None,
    record: bool = False,
) -> SampledEstimate:
    """Least-squares TD(lambda): the weights at which the steps' TD updates would sum to 0.

    It solves A w = b, with A the sum of z (x(s) - discount * x(s'))^T and b the sum of z r, where z
    is the trace of features x. There is no step size, and a step costs up to d^2 for d features.
    Where the steps leave the weights open, it takes the smallest.
    """
    features, trace_decay = _features(model), check_fraction("trace_decay", trace_decay)
    n_features = features.shape[1]
    require_memory(32 * n_features**2, f"LSTD on {n_features:,} features", "Use linear TD.")
    run = Run(policy, model, steps, episodes, None, seed)
    # Features in different units would otherwise look dependent to the solver.
    scales = np.abs(features).max(axis=0)
    scales[scales == 0] = 1
    scaled, system = features / scales, np.zeros((n_features, n_features + 1))
    trace = np.zeros(n_features)

    def update(block: Steps) -> None:
        targets.least_squares_td(system, trace, scaled, block, run.discount, trace_decay)

    def weights() -> Array:
        return np.linalg.lstsq(system[:, :-1], system[:, -1], rcond=1e-12)[0] / scales

    return run.learn(update, lambda: features @ weights(), record=record, weights=weights)


def _features(model: MDP) -> Array:
    """The model's features, with 0 for terminal states and for the row that means "ended"."""
    if not isinstance(model, MDP) or model.features is None:
        raise ValueError(
            "a linear method needs an MDP with features: use model.replace(features=table), "
            "with a row for each state"
        )
    live = np.where(model.terminal[:, None], 0.0, model.features).astype(np.float64)
    return np.pad(live, ((0, 1), (0, 0)))
