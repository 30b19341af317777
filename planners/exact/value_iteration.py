"""Value iteration, as the textbook has it."""

import math

import numpy as np
from numpy.typing import ArrayLike

from mdp.checks import check_count
from mdp.model import MDP
from mdp.outcomes import Array
from mdp.progress import Progress
from planners.exact.certificate import error_bound
from planners.exact.choices import Choices, magnitude
from planners.exact.one_step import check_model, greedy_pairs, greedy_policy, policy_of, read_values
from planners.exact.referee import Referee
from planners.exact.solution import Solution
from planners.exact.sweeper import Sweeper
from planners.exact.target import Target
from planners.results import Iterate, require_history


def value_iteration(
    model: MDP,
    *,
    tolerance: float | None = None,
    sweeps: int | None = None,
    in_place: bool = False,
    initial: ArrayLike | None = None,
    record: bool = False,
) -> Solution:
    """Repeat V(s) <- max over a of E[reward + discount * V(next)].

    It stops once a sweep changes no value by more than tolerance * (1 - discount) / discount,
    less rounding, and keeps the promise of `solve`. At discount 1 it can settle on a wrong answer,
    so it is checked against the optimum, and raises ConvergenceError if it does.

    Args:
        tolerance: The error bound to meet, as for `solve`.
        sweeps: Make exactly this many sweeps instead. The bound is then whatever can be proved.
        in_place: Use each new value at once, in the order of the states (Gauss-Seidel).
        initial: The values to start from; zeros by default.
        record: Keep each sweep's values and their greedy policy in `history`.
    """
    target = Target.of(check_model(model), tolerance)
    if sweeps is not None:
        sweeps = check_count("sweeps", sweeps, least=0)
        if tolerance is not None:
            raise ValueError("pass tolerance or sweeps, not both")
    values = np.zeros(model.n_states) if initial is None else read_values("initial", initial, model)
    referee = Referee(model, target, "value iteration") if sweeps is None else None
    if referee is not None:
        values = referee.without_doomed(values)
    if record:
        require_history(_sweeps_needed(model, values, target) if sweeps is None else sweeps, model)
    choices, history = Choices.of(model), _History(model)

    with Progress("value iteration", total=sweeps, unit="sweep") as progress:
        remember = history.add if record else None
        sweeper = Sweeper(
            choices, values, in_place=in_place, progress=progress, before_each=remember
        )
        if referee is None:
            sweeper.run(sweeps or 0)
        else:
            _converge(sweeper, referee, in_place)

    values = sweeper.values
    if referee is not None:
        pairs, bound = referee.verdict(values)
        policy = policy_of(pairs, model)
    elif model.discount == 1:
        policy, bound = greedy_policy(values, model), math.inf
    else:
        pairs = greedy_pairs(choices, values)
        policy, bound = policy_of(pairs, model), error_bound(choices, values, pairs, math.inf)
    iterates = (*history.iterates, Iterate(values, policy)) if record else ()
    return Solution(model, values, policy, float(bound), sweeper.count, "value iteration", iterates)


def _converge(sweeper: Sweeper, referee: Referee, in_place: bool) -> None:
    """Sweep in ever longer runs, asking the referee in between."""
    sweeper.run(1)
    while sweeper.change > (enough := referee.change_to_stop_at(sweeper.values, sweeper.change)):
        if referee.is_stuck(sweeper.values, sweeper.change, sweeper.count):
            return
        if not in_place:
            referee.check_reach(sweeper.values, sweeper.least, sweeper.greatest)
        sweeper.run(1 + sweeper.count // 2, until=enough)


def _sweeps_needed(model: MDP, values: Array, target: Target) -> float:
    """The most sweeps that the discount allows; at discount 1 nothing is known."""
    first_change = magnitude(model.rewards) + 2 * magnitude(values)
    if model.discount in (0, 1) or first_change == 0:
        return 1
    share = max(target.aim * (1 - model.discount) / first_change, 1e-16)
    return max(1, math.log(share) / math.log(model.discount))


class _History:
    """Iterates whose greedy policies change only where an action is really better."""

    def __init__(self, model: MDP) -> None:
        self._model, self._choices = model, Choices.of(model)
        self._pairs: Array | None = None
        self.iterates: list[Iterate] = []

    def add(self, values: Array) -> None:
        if (count := len(self.iterates)) & (count - 1) == 0:
            require_history(count, self._model)  # Room to double.
        self._pairs = greedy_pairs(self._choices, values, self._pairs)
        self.iterates.append(Iterate(values, policy_of(self._pairs, self._model)))
