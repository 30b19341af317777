"""n-step TD prediction."""

from mdp._utils.arrays import Array
from mdp._utils.kernels import kernel
from mdp.evaluation.rollouts import StepBlock
from planners.prediction.predictor import Prediction, SampledEstimate


def n_step_td(prediction: Prediction, values: Array, n: int) -> SampledEstimate:
    """Follow the policy for whole episodes, so that each step can look ahead."""
    for steps in prediction.follow(lambda: values, whole_episodes=True):
        update(values, steps, prediction.step_sizes(steps), prediction.discount, n)
    return prediction.estimate(values)


@kernel
def update(values: Array, steps: StepBlock, step_sizes: Array, discount: float, n: int) -> None:
    """V(s) moves towards the next n discounted rewards plus the value of the state they reach."""
    for step, state in enumerate(steps.states):
        target, weight = 0.0, 1.0
        for later in range(step, min(step + n, len(steps.states))):
            target, weight = target + weight * steps.rewards[later], weight * discount
            if steps.last[later]:
                break
        target += weight * values[steps.successors[later]]
        values[state] += step_sizes[step] * (target - values[state])
