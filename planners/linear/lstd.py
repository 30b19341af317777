"""Least-squares TD (Bradtke and Barto, 1996; Boyan, 2002)."""

from typing import Any

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.checks import check_fraction, require_memory
from mdp._utils.kernels import kernel
from mdp._utils.keywords import explains_keywords
from mdp._utils.seeding import Seed
from mdp.evaluation.rollouts import StepBlock
from mdp.models.model import MDP
from planners.linear.td import features_of
from planners.prediction.run import PredictionRun, SampledEstimate


@explains_keywords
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
    is the eligibility trace. There is no step size, and a step costs up to d^2 for d features.
    If A is singular, it takes the solution of least norm.
    """
    features, trace_decay = features_of(model), check_fraction("trace_decay", trace_decay)
    n_features = features.shape[1]
    require_memory(32 * n_features**2, f"LSTD on {n_features:,} features", "Use linear TD.")
    run = PredictionRun(policy, model, steps, episodes, seed, record)
    # Features in different units would otherwise look dependent to the solver.
    scales = np.abs(features).max(axis=0)
    scales[scales == 0] = 1
    scaled, system = features / scales, np.zeros((n_features, n_features + 1))
    trace = np.zeros(n_features)

    def solve_system() -> Array:
        return np.linalg.lstsq(system[:, :-1], system[:, -1], rcond=1e-12)[0] / scales

    for block in run.blocks(lambda: features @ solve_system()):
        update(system, trace, scaled, block, model.discount, trace_decay)
    weights = solve_system()
    return run.estimate(features @ weights, weights)


@kernel
def update(
    system: Array,
    trace: Array,
    features: Array,
    steps: StepBlock,
    discount: float,
    trace_decay: float,
) -> None:
    """Add to the system [A | b] of LSTD(lambda): A += z (x(s) - discount x(s'))^T and b += z r."""
    for step, state in enumerate(steps.states):
        next_state = steps.successors[step]
        decay = 0.0 if steps.last[step] else discount * trace_decay
        for i in range(len(trace)):
            eligibility = trace[i] + features[state, i]
            if eligibility != 0:
                for j in range(len(trace)):
                    change = features[state, j] - discount * features[next_state, j]
                    system[i, j] += eligibility * change
                system[i, -1] += eligibility * steps.rewards[step]
            trace[i] = eligibility * decay
