"""Posterior sampling (Strens 2000; Osband, Russo and Van Roy 2013)."""

from dataclasses import field
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from mdp._utils.arrays import Array
from mdp._utils.checks import check_flag
from mdp._utils.kernels import inner_kernel, kernel
from mdp.training.hyperparameters import setting, settings
from mdp.training.schedules import Schedule
from planners.tabular.learner import TabularLearner
from planners.tabular.parts.acting import Actor, choose, loop, observe, running, take
from planners.tabular.parts.counts import COUNT, NEXT_OF_PAIR, SUCCESSOR, Counts, count
from planners.tabular.parts.estimates import counted_q_values
from planners.tabular.parts.table import OneStep, QTable, best_value

# A drawn model may pay for ever, so it is solved at this discount at most.
_HIGHEST_DISCOUNT, _MOST_SWEEPS = 0.99, 200
TOTAL, LARGEST, STEPS, ENDINGS, AGE, DUE = range(6)


class Evidence(NamedTuple):
    """What the posterior needs besides the counts.

    Attributes:
        squares: Each pair's sum of squared rewards.
        summary: The TOTAL and LARGEST size of the rewards; the STEPS and ENDINGS so far; the AGE
            of the plan, in steps; and whether a new one is DUE.
    """

    squares: Array
    summary: Array


class DrawnModel(NamedTuple):
    """Each pair's mean reward, and its outcomes, which begin at `first`."""

    first: Array
    successors: Array
    chances: Array
    rewards: Array
    tolerance: float


@settings
class PosteriorSampling(TabularLearner):
    """Draw a model from the posterior, solve it, and follow that plan for a while.

    A new model is drawn when an episode ends or some pair's count doubles, but no sooner than a
    twentieth of a step for each pair, or a 2,000th of the steps so far. The prior is worth one try
    of each pair, which led anywhere and paid a horizon's worth of the rewards seen, give or take.
    The policy that is scored is optimal for the model of all the steps seen.
    """

    restarts: bool | None = setting(True, check_flag)
    step_size: None = field(default=None, init=False)
    epsilon: Schedule = field(default=Schedule.constant(0), init=False)
    temperature: None = field(default=None, init=False)
    ucb: None = field(default=None, init=False)
    count_bonus: None = field(default=None, init=False)
    initial: float = field(default=0.0, init=False)

    _stored = ("counts", "evidence")

    def __post_init__(self) -> None:
        super().__post_init__()
        self._counts = Counts.of(self._table)
        self._evidence = Evidence(np.zeros(self._table.q.shape), np.zeros(6))

    def _train(self, steps: int) -> None:
        discount = min(self.discount, _HIGHEST_DISCOUNT)
        for actor in self._blocks(steps):
            self._counts = self._counts.with_room(actor.steps)
            run(actor, self._table, self._counts, self._evidence, discount, self.rng)

    def _estimates(self) -> Array:
        return counted_q_values(self._counts, self._table, self.discount)


@loop
def run(
    actor: Actor, table: QTable, counts: Counts, evidence: Evidence, discount: float, rng: Generator
) -> None:
    """Act greedily on the plan, count the step, and plan again when that is due."""
    summary = evidence.summary
    while running(actor):
        state = observe(actor, rng)
        action = choose(actor, table, state, rng)
        reward, successor, last = take(actor, action, rng)
        record(table, counts, evidence, (state, action, reward, successor), last)
        if summary[DUE] and summary[AGE] >= max(table.q.size // 20, summary[STEPS] // 2000):
            solve(draw_model(table, counts, evidence, discount, rng), table, discount)
            summary[DUE] = summary[AGE] = 0


@inner_kernel
def record(table: QTable, counts: Counts, evidence: Evidence, step: OneStep, last: bool) -> None:
    """Add a step to the evidence. It calls for a new plan if it is `last`, or doubles a count."""
    state, action, reward, successor = step
    tries, summary = counts.tries[count(counts, table, step)], evidence.summary
    evidence.squares[state, action] += reward**2
    summary[TOTAL] += abs(reward)
    summary[LARGEST] = max(summary[LARGEST], abs(reward))
    summary[STEPS] += 1
    summary[ENDINGS] += successor == len(table.q) - 1
    summary[AGE] += 1
    if last or tries & (tries - 1) == 0:
        summary[DUE] = 1


@kernel
def draw_model(
    table: QTable, counts: Counts, evidence: Evidence, discount: float, rng: Generator
) -> DrawnModel:
    """Draw every pair's chances and mean reward from their posterior."""
    n_states, n_actions = len(table.q) - 1, table.q.shape[1]
    summary = evidence.summary
    largest = summary[LARGEST] if summary[LARGEST] > 0 else 1.0
    # An unknown reward matters only if it could outweigh a whole horizon of the known ones.
    horizon = 1 / (1 - discount * (1 - summary[ENDINGS] / summary[STEPS]))
    hope = max(largest, horizon * summary[TOTAL] / summary[STEPS])
    rewards, first = np.empty(table.q.size), np.zeros(table.q.size + 1, np.int64)
    room = counts.size[0] + table.q.size
    successors, chances, size = np.empty(room, np.int64), np.empty(room), 0
    for pair in range(n_states * n_actions):
        # Gamma draws over their sum are a Dirichlet draw. The prior's try goes to one random state.
        successors[size], chances[size] = int(rng.random() * (n_states + 1)), _gamma(1.0, rng)
        row, paid, weight, size = counts.first_of_pair[pair], 0.0, chances[size], size + 1
        while row >= 0:
            seen = float(counts.outcomes[row, COUNT])
            successors[size], chances[size] = counts.outcomes[row, SUCCESSOR], _gamma(seen, rng)
            paid, weight = paid + seen * counts.rewards[row], weight + chances[size]
            row, size = counts.outcomes[row, NEXT_OF_PAIR], size + 1
        for outcome in range(first[pair], size):
            chances[outcome] /= weight
        first[pair + 1] = size
        # The normal-gamma posterior: draw a variance, and then a mean.
        n, squares = counts.tries[pair] + 1, evidence.squares[pair // n_actions, pair % n_actions]
        mean = (paid + hope) / n
        scatter = max(squares + hope**2 - n * mean**2, 0.0)
        variance = (hope**2 + scatter / 2) / _gamma((n + 1) / 2, rng)
        rewards[pair] = mean + np.sqrt(variance / n) * rng.standard_normal()
    return DrawnModel(first, successors, chances, rewards, 1e-3 * largest)


@kernel
def solve(model: DrawnModel, table: QTable, discount: float) -> None:
    """Leave the model's Q values in `table`, by value iteration."""
    first, successors, chances, rewards, tolerance = model
    n_states, n_actions = len(table.q) - 1, table.q.shape[1]
    values = np.zeros(n_states + 1)
    for _ in range(_MOST_SWEEPS):
        change = 0.0
        for state in range(n_states - 1, -1, -1):  # Backwards, as values tend to flow.
            for action in range(n_actions):
                pair, ahead = state * n_actions + action, 0.0
                for outcome in range(first[pair], first[pair + 1]):
                    ahead += chances[outcome] * values[successors[outcome]]
                table.q[state, action] = rewards[pair] + discount * ahead
            value = best_value(table, state)
            if value > -np.inf:  # A terminal state has no action, and stays at 0.
                change = max(change, abs(value - values[state]))
                values[state] = value
        if change < tolerance:
            return


@kernel
def _gamma(shape: float, rng: Generator) -> float:
    return max(rng.standard_gamma(shape), 1e-300)
