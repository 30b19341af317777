"""Constrained MDPs (Altman 1999): the best policy whose expected costs meet given bounds."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.checks import check_number
from mdp._utils.progress import Progress
from mdp.errors import ConvergenceError, printable
from mdp.evaluation.exact import InfiniteHorizonScore
from mdp.models.model import MDP
from mdp.policies.tabular import TabularPolicy
from planners.exact.greedy import check_model
from planners.objectives.column_generation import (
    RELATIVE_SLACK,
    PolicyColumns,
    first_multiplier,
    least_randomized_policy,
    next_multipliers,
    policy_from_occupancy,
)
from planners.objectives.occupancy import best_occupancy
from planners.results import PlannerResult

_MAX_ITERATIONS = 500
# The relative duality gap at which to stop. A small model is cheap to solve to rounding error, and
# on a large one each digit costs another solve.
_SMALL_OUTCOMES, _SMALL_GAP, _LARGE_GAP = 100_000, 1e-10, 1e-6


@dataclass(frozen=True, eq=False, repr=False)
class ConstrainedSolution(PlannerResult):
    """The best policy from the start distribution, among those that meet the bounds.

    Attributes:
        policy: It may be stochastic, and is optimal only from the model's start distribution.
        values: (S,) The policy's value function.
        start_value: Its expected return from the start. No policy that meets the bounds exceeds
            this by more than `error_bound`.
        totals: Each measure's expected total under the policy.
        prices: Each bounded measure's Lagrange multiplier, or shadow price: the increase in
            `start_value` per unit by which the bound is relaxed. It is 0 if the bound does not
            bind.
    """

    model: MDP
    policy: TabularPolicy
    values: Array
    start_value: float = field()
    error_bound: float
    totals: dict[str, float]
    prices: dict[str, float]

    _attribute_hints: ClassVar = {
        "regret": "for a policy that meets the bounds it is start_value - evaluate(...).mean"
    }

    def __repr__(self) -> str:
        constraints = [
            f"{x} {self.totals[x]:.6g} at a price of {y:.4g}" for x, y in self.prices.items()
        ]
        return (
            f"ConstrainedSolution(start value {self.start_value:.6g}, {self._accuracy()}; "
            f"{printable(', '.join(constraints))})"
        )


class _Constraints(NamedTuple):
    """Each constraint in the form sign * total <= limit."""

    names: list[str]
    signs: Array
    limits: Array

    def costs(self, model: MDP) -> list[Array]:
        return [sign * model.measures[x] for x, sign in zip(self.names, self.signs, strict=True)]


def constrained(
    model: MDP,
    *,
    at_most: Mapping[str, float] | None = None,
    at_least: Mapping[str, float] | None = None,
) -> ConstrainedSolution:
    """Maximise the expected return from the start, subject to bounds on measures' totals.

    The method is column generation. It solves the MDP whose reward is penalised by Lagrange
    multipliers times the measures. A linear program then finds the best feasible mixture of the
    policies so far, which gives new multipliers. Each solve also gives an upper bound on the
    optimum, and the method stops when the mixture is close to that bound.

    Args:
        at_most, at_least: A measure's name, and the bound on its total at the model's discount.

    Raises:
        ValueError: No policy meets the bounds. The message gives the nearest feasible ones.
    """
    constraints = _read_constraints(check_model(model), at_most, at_least)
    try:
        return _by_column_generation(model, constraints)
    except ConvergenceError:
        if model.discount < 1 or (solution := _by_occupancy_program(model, constraints)) is None:
            raise
        return solution


def _by_column_generation(model: MDP, constraints: _Constraints) -> ConstrainedSolution:
    names, signs, limits = constraints
    columns = PolicyColumns(model, constraints.costs(model))
    relative_gap = _SMALL_GAP if len(model.outcomes) < _SMALL_OUTCOMES else _LARGE_GAP
    multipliers = np.zeros(len(names))
    dual_bound = columns.add(1.0, np.zeros(len(names)), relative_gap)
    with Progress("constrained", unit="solve") as progress:
        if len(names) == 1 and model.discount < 1 and columns.costs[0, 0] > limits[0]:
            tried = first_multiplier(columns)
            dual_bound = min(dual_bound, columns.add(1.0, tried, relative_gap) + tried @ limits)
        limits = _find_feasible_mixture(columns, limits, names, signs, progress)
        for _ in range(_MAX_ITERATIONS):
            weights, multipliers = columns.best_mixture(limits)
            value = weights @ columns.rewards
            if dual_bound - value <= relative_gap * columns.size:
                break
            tried = next_multipliers(columns, multipliers, limits)
            dual_bound = min(dual_bound, columns.add(1.0, tried, relative_gap) + tried @ limits)
            progress.update()
            if columns.repeated and tried is multipliers:
                break

    occupancy = columns.visits(weights)
    relaxed = constraints._replace(limits=limits + columns.slack())
    for table in (
        least_randomized_policy(columns, weights, limits),
        policy_from_occupancy(occupancy, columns.actions[-1]),
    ):
        solution = (
            None
            if table is None
            else _solution_if_feasible(model, table, occupancy, relaxed, dual_bound, multipliers)
        )
        if solution and solution.start_value >= value - 10 * relative_gap * columns.size:
            return solution
    raise ConvergenceError(
        "the optimal policy decides once, at random, whether to continue for ever, which no "
        "stationary policy can do: use a discount below 1"
    )


def _by_occupancy_program(model: MDP, constraints: _Constraints) -> ConstrainedSolution | None:
    """The policy of the optimal occupancy measure, if it attains that measure's value."""
    costs = np.array(constraints.costs(model))
    if (best := best_occupancy(model, costs, constraints.limits)) is None:
        return None
    table = policy_from_occupancy(
        best.visits, np.where(model.terminal, -1, model.available.argmax(axis=1))
    )
    sizes = np.maximum(np.abs(costs).max(axis=(1, 2)), np.abs(constraints.limits))
    relaxed = constraints._replace(limits=constraints.limits + RELATIVE_SLACK * sizes)
    tolerance = RELATIVE_SLACK * np.abs(model.rewards).max() * best.visits.sum()
    solution = _solution_if_feasible(
        model, table, best.visits, relaxed, best.value + tolerance, best.multipliers
    )
    return solution if solution and abs(solution.start_value - best.value) <= tolerance else None


def _solution_if_feasible(
    model: MDP,
    table: Array,
    guess: Array,
    constraints: _Constraints,
    dual_bound: float,
    multipliers: Array,
) -> ConstrainedSolution | None:
    """Evaluate the (S, A) policy exactly. Returns None if it violates a constraint."""
    score, names = InfiniteHorizonScore(table, model), constraints.names
    visits = score.totals.visits(model.start, guess=guess.sum(axis=1))
    totals = {x: _total(visits, table, model.measures[x]) for x in model.measures}
    if not (constraints.signs * [totals[name] for name in names] <= constraints.limits).all():
        return None
    prices_by_name = {x: float(multipliers[np.array(names) == x].sum()) for x in names}
    policy, bound = TabularPolicy(table, model=model), max(float(dual_bound - score.mean), 0.0)
    return ConstrainedSolution(
        model, policy, score.values, score.mean, bound, totals, prices_by_name
    )


def _total(visits: Array, table: Array, amounts: Array) -> float:
    each = (table * amounts).sum(axis=1)
    with np.errstate(invalid="ignore"):
        return float(visits[each != 0] @ each[each != 0])


def _read_constraints(
    model: MDP, at_most: Mapping[str, float] | None, at_least: Mapping[str, float] | None
) -> _Constraints:
    names, signs, limits = [], [], []
    for keyword, given, sign in ("at_most", at_most, 1.0), ("at_least", at_least, -1.0):
        if given is not None and not hasattr(given, "items"):
            raise TypeError(f'{keyword} gives each measure its bound, as in {{"cost": 100}}')
        for name, limit in () if given is None else given.items():
            model.measures.named(name)
            names.append(name)
            signs.append(sign)
            limits.append(sign * check_number(f"the bound on {name!r}", limit))
    if not names:
        raise ValueError("constrained needs at_most or at_least. With no bound, use solve")
    return _Constraints(names, np.array(signs), np.array(limits))


def _find_feasible_mixture(
    columns: PolicyColumns, limits: Array, names: list[str], signs: Array, progress: Progress
) -> Array:
    """Phase one: add columns until a mixture is feasible, and return limits that it meets."""
    for _ in range(_MAX_ITERATIONS):
        weights, multipliers = columns.least_infeasible_mixture(limits)
        totals = weights @ columns.costs
        if (totals - limits <= columns.slack() / 2).all():
            return np.maximum(limits, totals)
        min_weighted_cost = -columns.add(0.0, multipliers, _SMALL_GAP)
        progress.update()
        if columns.repeated or multipliers @ (totals - columns.slack() / 2) <= min_weighted_cost:
            break
    # The slack is large enough that the ten digits printed here are feasible if passed back.
    totals = np.where(np.abs(totals) < columns.slack() / 1000, 0.0, totals)
    nearest = [
        f"{name} at {'most' if sign > 0 else 'least'} {sign * max(total, limit):z.10g}"
        for name, sign, total, limit in zip(names, signs, totals, limits, strict=True)
    ]
    raise ValueError(
        f"no policy keeps within these bounds. The nearest that can be met: {', '.join(nearest)}"
    )
