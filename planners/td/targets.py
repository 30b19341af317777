"""The update rules of prediction: each takes a block of steps and changes its first argument.

Values, and features, have one more row than there are states. It stands for "the episode has
ended" and stays 0. An episode that is cut takes the rest of its return from the state it reached.
"""

import numpy as np

from mdp.kernels import kernel
from mdp.outcomes import Array
from planners.sampling import Steps


@kernel
def count_visits(visits: Array, states: Array) -> None:
    """Add one to `visits` for each of `states`."""
    for state in states:
        visits[state] += 1


@kernel
def default_step_sizes(visits: Array, totals: Array, steps: Steps, discount: float) -> Array:
    """At a state's n-th visit, the larger of n^-0.75 and H / (H + n - 1).

    H is the horizon so far: the steps taken over the weight lost to discounting and endings, which
    `totals` holds. The second term forgets the first guess in time however long the horizon is.
    """
    count = len(steps.states)
    sizes, nth, losses = np.empty(count), np.empty(count), np.empty(count)
    lost = totals[1]
    for step, state in enumerate(steps.states):
        lost += 1.0 if steps.successors[step] == len(visits) else 1 - discount
        visits[state] += 1
        nth[step], losses[step] = visits[state], lost
    before, totals[0], totals[1] = totals[0], totals[0] + count, lost
    for step in range(count):  # A loop apart, so that its roots and divisions are vectorised.
        n, root, taken = nth[step], np.sqrt(nth[step]), before + step + 1
        forgetting = taken / (taken + (n - 1) * (losses[step] + 1))
        sizes[step] = max(1 / (root * np.sqrt(root)), forgetting)
    return sizes


@kernel
def td_zero(values: Array, steps: Steps, step_sizes: Array, discount: float) -> None:
    """V(s) += step size * (r + discount * V(s') - V(s))."""
    for step, state in enumerate(steps.states):
        target = steps.rewards[step] + discount * values[steps.successors[step]]
        values[state] += step_sizes[step] * (target - values[state])


@kernel
def n_step_td(values: Array, steps: Steps, step_sizes: Array, discount: float, n: int) -> None:
    """V(s) moves towards the next n discounted rewards plus the value of the state they reach."""
    for step, state in enumerate(steps.states):
        target, weight = 0.0, 1.0
        for later in range(step, min(step + n, len(steps.states))):
            target, weight = target + weight * steps.rewards[later], weight * discount
            if steps.last[later]:
                break
        target += weight * values[steps.successors[later]]
        values[state] += step_sizes[step] * (target - values[state])


@kernel
def monte_carlo(
    values: Array,
    weights: Array,
    steps: Steps,
    step_sizes: Array,
    discount: float,
    first_visit: bool,
    weighted: bool,
) -> None:
    """After each episode, V(s) moves towards the return G that followed a visit.

    With no `step_sizes` that is a running mean. Off the policy, W is the product of the ratios from
    the visit on: `weighted` gives sum(W G) / sum(W), and otherwise the mean of W G. `weights` has a
    row for those denominators, and a row that marks the states seen in the current episode.
    """
    totals, seen = weights[0], weights[1]
    returns, ratios, observed = np.empty((3, len(steps.states)))
    first = 0
    for end in range(len(steps.states)):
        if not steps.last[end] and end < len(steps.states) - 1:
            continue
        total, ratio = values[steps.successors[end]], 1.0
        guessed = 1.0 * (steps.successors[end] < len(seen))
        for step in range(end, first - 1, -1):
            total, ratio = steps.rewards[step] + discount * total, ratio * steps.ratios[step]
            guessed *= discount
            returns[step], ratios[step], observed[step] = total, ratio, 1 - guessed
            seen[steps.states[step]] = False
        for step in range(first, end + 1):
            state, weight = steps.states[step], ratios[step] if weighted else 1.0
            if weight > 0 and not (first_visit and seen[state]):
                # A cut return counts for the share of it that was observed. Counted in full, early
                # guesses would linger in the mean.
                totals[state] = max(totals[state] + weight * observed[step], weight)
                size = step_sizes[step] if len(step_sizes) else weight / totals[state]
                target = returns[step] if weighted else ratios[step] * returns[step]
                values[state] += size * (target - values[state])
            seen[state] = True
        first = end + 1


@kernel
def linear_td(
    weights: Array,
    trace: Array,
    features: Array,
    steps: Steps,
    step_sizes: Array,
    discount: float,
    trace_decay: float,
) -> None:
    """Semi-gradient TD(lambda): z = discount * lambda * z + x(s), w += step size * TD error * z."""
    for step, state in enumerate(steps.states):
        successor, error = steps.successors[step], steps.rewards[step]
        for i in range(len(weights)):
            error += weights[i] * (discount * features[successor, i] - features[state, i])
        fade = 0.0 if steps.last[step] else discount * trace_decay
        for i in range(len(weights)):
            trace[i] += features[state, i]
            weights[i] += step_sizes[step] * error * trace[i]
            trace[i] *= fade


@kernel
def least_squares_td(
    system: Array, trace: Array, features: Array, steps: Steps, discount: float, trace_decay: float
) -> None:
    """Add to the system [A | b] of LSTD(lambda): A += z (x(s) - discount x(s'))^T and b += z r."""
    for step, state in enumerate(steps.states):
        successor = steps.successors[step]
        fade = 0.0 if steps.last[step] else discount * trace_decay
        for i in range(len(trace)):
            eligibility = trace[i] + features[state, i]
            if eligibility != 0:
                for j in range(len(trace)):
                    change = features[state, j] - discount * features[successor, j]
                    system[i, j] += eligibility * change
                system[i, -1] += eligibility * steps.rewards[step]
            trace[i] = eligibility * fade
