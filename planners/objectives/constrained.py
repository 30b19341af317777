"""Constrained MDPs (Altman 1999): the best policy whose expected costs meet given bounds."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import numpy as np

from mdp._utils.arrays import UNIT_ROUNDOFF, Array
from mdp._utils.checks import check_number, did_you_mean
from mdp._utils.progress import Progress
from mdp.errors import ConvergenceError, printable
from mdp.evaluation.exact import InfiniteHorizonScore
from mdp.evaluation.lookup import PolicyValuesByLabel
from mdp.linalg.sparse_chain import SparseChain, reachable_from
from mdp.models.model import MDP
from mdp.policies.tabular import TabularPolicy
from planners.exact.greedy import check_model
from planners.objectives.column_generation import (
    RELATIVE_SLACK,
    PolicyColumns,
    expected_totals,
    first_multiplier,
    next_multipliers,
)
from planners.objectives.master_program import MasterProgram
from planners.objectives.occupancy import Occupancy, best_occupancy, policy_from_occupancy
from planners.results import PlannerResult

_MAX_ITERATIONS = 500
# The relative duality gap at which to stop. A small model is cheap to solve to rounding error, and
# on a large one each digit costs another solve.
_SMALL_OUTCOMES, _SMALL_GAP, _LARGE_GAP = 100_000, 1e-10, 1e-6
# Several constraints may be dependent, and then only rounding error would decide which mixtures
# meet them all. So each cost is allowed this fraction of its magnitude.
_ROUNDING_ALLOWANCE = 1e-12


@dataclass(frozen=True, eq=False, repr=False)
class ConstrainedSolution(PlannerResult, PolicyValuesByLabel):
    """The best policy from the start distribution, among those that meet the bounds.

    Attributes:
        policy: It may be stochastic, and is optimal only from the model's start distribution.
        values: (S,) The policy's value function.
        start_value: Its expected return from the start. No policy that meets the bounds exceeds
            this by more than `error_bound`.
        totals: Each measure's expected total under the policy, and each bounded group's
            probability.
        prices: Each bound's Lagrange multiplier, or shadow price: the increase in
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
    """Each constraint in the form: the expected total of `costs` is at most `limits`.

    Attributes:
        signs: 1 for an upper bound, and -1 for a lower bound, whose amounts are negated.
        offsets: The part of the bounded quantity that no action affects.
    """

    names: list[str]
    signs: Array
    limits: Array
    costs: Array
    offsets: Array

    def quantities(self, totals: Array) -> Array:
        """The bounded quantities, as the user gave them, that have these totals of `costs`."""
        return self.signs * totals + self.offsets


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
            Or, at discount 1, a group's name and the bound on the probability of ever being in it.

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
    limits, columns = constraints.limits, PolicyColumns(model, list(constraints.costs))
    relative_gap = _SMALL_GAP if len(model.outcomes) < _SMALL_OUTCOMES else _LARGE_GAP

    def dual_value(multipliers: Array, tolerance: float) -> float:
        rounding = 4 * UNIT_ROUNDOFF * multipliers @ np.abs(limits)
        return float(columns.add(1.0, multipliers, tolerance) + multipliers @ limits + rounding)

    tolerance = relative_gap * float(columns.units[0])
    dual_bound = dual_value(np.zeros(len(limits)), tolerance)
    with Progress("constrained", unit="solve") as progress:
        if len(limits) == 1 and model.discount < 1 and columns.costs[0, 0] > limits[0]:
            dual_bound = min(dual_bound, dual_value(first_multiplier(columns), tolerance))
        master, allowance = _find_feasible_mixture(columns, constraints, progress)
        for _ in range(_MAX_ITERATIONS):
            columns.extend(master, limits, allowance)
            weights, multipliers = master.maximize_reward()
            value, magnitude = weights @ columns.rewards, weights @ columns.magnitudes[:, 0]
            # Gains and losses may cancel, so the value alone is too small a scale.
            tolerance = relative_gap * float(np.maximum(abs(value), 1e-3 * magnitude))
            if dual_bound - value <= tolerance:
                break
            tried = next_multipliers(columns, multipliers, limits)
            dual_bound = min(dual_bound, dual_value(tried, tolerance / 10))
            progress.update()
            if columns.repeated and tried is multipliers:
                break

    # The mixture's policies may differ in many states where actions are tied. A vertex of the
    # occupancy program, restricted to their actions, is as good and randomises in fewer.
    candidates = [mixed := columns.visits(weights)]
    is_spread = np.count_nonzero(mixed) > np.count_nonzero(mixed.any(axis=1)) + len(limits)
    if is_spread and (vertex := best_occupancy(model, constraints.costs, limits, mixed > 0)):
        candidates.insert(0, vertex.visits)
    for visits in candidates:
        best = Occupancy(visits, dual_bound, multipliers)
        solution = _solution_if_feasible(model, constraints, best, columns.actions[-1])
        if solution and solution.start_value >= value - 10 * relative_gap * magnitude:
            return solution
    raise ConvergenceError(
        "the optimal policy decides once, at random, whether to continue for ever, which no "
        "stationary policy can do: use a discount below 1, or add an action that ends the episode"
    )


def _find_feasible_mixture(
    columns: PolicyColumns, constraints: _Constraints, progress: Progress
) -> tuple[MasterProgram, float]:
    """Phase one: add columns until a mixture is feasible. Also returns the allowance it needs."""
    limits = constraints.limits
    units = np.where(limits != 0, np.abs(limits), columns.units[1:])
    for allowance in _ROUNDING_ALLOWANCE * (len(limits) > 1), RELATIVE_SLACK / 2:
        master = MasterProgram(units)
        for _ in range(_MAX_ITERATIONS):
            columns.extend(master, limits, allowance)
            weights, multipliers = master.minimize_excess()
            if master.is_feasible:
                return master, allowance
            totals, magnitudes = weights @ columns.costs, weights @ columns.magnitudes[:, 1:]
            tolerance = _SMALL_GAP * float(multipliers @ magnitudes)
            min_weighted_cost = -columns.add(0.0, multipliers, tolerance / 10)
            progress.update()
            if columns.repeated or multipliers @ totals - tolerance <= min_weighted_cost:
                break
    # The slack is large enough that the ten digits printed here are feasible if passed back.
    totals = np.where(np.abs(totals) < RELATIVE_SLACK / 2 * magnitudes, 0.0, totals)
    bounds = constraints.quantities(np.maximum(totals, limits))
    nearest = [
        f"{name} at {'most' if sign > 0 else 'least'} {bound:z.10g}"
        for name, sign, bound in zip(constraints.names, constraints.signs, bounds, strict=True)
    ]
    raise ValueError(
        f"no policy keeps within these bounds. The nearest that can be met: {', '.join(nearest)}"
    )


def _by_occupancy_program(model: MDP, constraints: _Constraints) -> ConstrainedSolution | None:
    """The policy of the optimal occupancy measure, if it attains that measure's value."""
    best = best_occupancy(model, constraints.costs, constraints.limits, model.available)
    if best is None:
        return None
    tolerance = RELATIVE_SLACK * (np.abs(model.rewards) * best.visits).sum()
    bounded = best._replace(value=best.value + tolerance)
    first_actions = np.where(model.terminal, -1, model.available.argmax(axis=1))
    solution = _solution_if_feasible(model, constraints, bounded, first_actions)
    return solution if solution and abs(solution.start_value - best.value) <= tolerance else None


def _solution_if_feasible(
    model: MDP, constraints: _Constraints, best: Occupancy, actions: Array
) -> ConstrainedSolution | None:
    """Evaluate the policy of `best`, whose value bounds the optimum. None if it is infeasible."""
    table = policy_from_occupancy(best.visits, actions)
    score, names = InfiniteHorizonScore(table, model), constraints.names
    k, measures = len(names), list(model.measures)
    amounts = [
        (table * each).sum(axis=1) for each in (*constraints.costs, *model.measures.values())
    ]
    # A mixed action's amounts may cancel, so the magnitudes are those of its separate actions.
    sizes = (table * np.abs(constraints.costs)).sum(axis=2)
    _, totals, _ = expected_totals(
        score.totals, model.start, np.array([*sizes, *amounts]), best.visits.sum(axis=1)
    )
    magnitudes, costs, measure_totals = np.split(totals, [k, 2 * k])
    slack = RELATIVE_SLACK * np.where(np.isfinite(magnitudes), magnitudes, 0.0)
    if not (costs <= constraints.limits + slack).all():
        return None
    totals_by_name = dict(zip(measures, measure_totals.tolist(), strict=True))
    totals_by_name |= zip(names, constraints.quantities(costs).tolist(), strict=True)
    prices_by_name = {x: float(best.multipliers[np.array(names) == x].sum()) for x in names}
    policy, bound = TabularPolicy(table, model=model), max(float(best.value - score.mean), 0.0)
    return ConstrainedSolution(
        model, policy, score.values, score.mean, bound, totals_by_name, prices_by_name
    )


def _read_constraints(
    model: MDP, at_most: Mapping[str, float] | None, at_least: Mapping[str, float] | None
) -> _Constraints:
    rows = []
    for keyword, given, sign in ("at_most", at_most, 1.0), ("at_least", at_least, -1.0):
        if given is not None and not hasattr(given, "items"):
            raise TypeError(f'{keyword} gives each measure its bound, as in {{"cost": 100}}')
        for name, bound in () if given is None else given.items():
            amounts, offset = _read_quantity(model, name)
            limit = sign * (check_number(f"the bound on {name!r}", bound) - offset)
            rows.append((name, sign, limit, sign * amounts, offset))
    if not rows:
        raise ValueError("constrained needs at_most or at_least. With no bound, use solve")
    names, *numbers = zip(*rows, strict=True)
    return _Constraints(list(names), *map(np.array, numbers))


def _read_quantity(model: MDP, name: str) -> tuple[Array, float]:
    """A measure, or a group's probability, as (S, A) amounts to total and a constant to add."""
    if name in model.measures or not model.groups:
        model.measures.named(name)
        return model.measures[name], 0.0
    if name not in model.groups:
        known = [*model.measures, *model.groups]
        raise ValueError(
            f"there is no measure or group {name!r}.{did_you_mean(name, known)} There are "
            f"{printable(', '.join(known))}"
        )
    if model.discount < 1:
        raise ValueError(
            f"a bound on the probability of the group {name!r} needs discount 1, because a "
            "probability is not discounted: use model.replace(discount=1). To bound discounted "
            "visits instead, add a measure that is 1 on each step into the group"
        )
    # The probability is the expected number of entries, provided that there is at most one.
    group, outcomes = model.groups[name], model.outcomes
    entries = outcomes.expectation(group[outcomes.next_states()]) * ~group[:, None]
    graph = SparseChain.of_policy(outcomes, model.available.astype(float)).transitions
    if (again := reachable_from(graph, group) & entries.any(axis=1)).any():
        raise ValueError(
            f"an episode can leave the group {name!r} and enter it again, from state "
            f"{model.state_labels[again.argmax()]!r}, so the best policy must remember whether it "
            "has been there. Make the group's states terminal, or record the visit in the state"
        )
    return entries, float(model.start[group].sum())
