"""The best policy within bounds on measures (Altman 1999), by column generation."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.checks import check_number
from mdp._utils.progress import Progress
from mdp.errors import ConvergenceError, printable
from mdp.evaluation.exact import UnlimitedScore
from mdp.io.frames import Spelling, policy_frame
from mdp.io.results import Tabulated
from mdp.models.model import MDP
from mdp.policies.tabular import TabularPolicy
from planners.exact.greedy import check_model
from planners.objectives.mixtures import SLACK, Plans, fewest_mixed, policy_with
from planners.objectives.multipliers import first_price, next_price
from planners.objectives.occupancy import best_occupancy

_MOST_ROUNDS = 500
# A small model is cheap to finish, to rounding. On a large one each digit costs another solve.
_SMALL, _SMALL_GAP, _LARGE_GAP = 100_000, 1e-10, 1e-6


@dataclass(frozen=True, eq=False, repr=False)
class ConstrainedSolution(Tabulated):
    """The best policy from the start, among those that keep within the bounds.

    Attributes:
        policy: It may mix actions, and is best only from the model's start.
        values: (S,) What the policy earns from each state.
        start_value: What it earns from the start. No policy within the bounds earns more than
            this plus `error_bound`.
        totals: Each measure's expected total under the policy.
        prices: For each bounded measure, what one more unit of room would add to `start_value`.
            It is 0 for a bound that does not bind.
    """

    model: MDP
    policy: TabularPolicy
    values: Array
    start_value: float
    error_bound: float
    totals: dict[str, float]
    prices: dict[str, float]

    def _frame(self, spell: Spelling | None) -> Any:
        return policy_frame(self.policy, spell, {"value": self.values})

    def __repr__(self) -> str:
        bounds = [f"{x} {self.totals[x]:.6g} at a price of {y:.4g}" for x, y in self.prices.items()]
        return (
            f"ConstrainedSolution(start value {self.start_value:.6g}, error at most "
            f"{self.error_bound:.2g}; {printable(', '.join(bounds))})"
        )


class _Bounds(NamedTuple):
    """Each bound as sign * total <= limit."""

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
    """Maximise the expected reward from the start, with bounds on measures' expected totals.

    Put a price on each bounded measure, and `solve` for the reward less those costs. Then mix the
    plans found so far as well as the bounds allow, which gives new prices. Each solve also bounds
    what any policy can earn, and the search stops when the mixture comes that close.

    Args:
        at_most, at_least: A measure's name, and the bound on its total at the model's discount.

    Raises:
        ValueError: No policy keeps within the bounds. It names the nearest that can be met.
    """
    bounds = _read_bounds(check_model(model), at_most, at_least)
    try:
        return _by_prices(model, bounds)
    except ConvergenceError:
        if model.discount < 1 or (found := _by_program(model, bounds)) is None:
            raise
        return found


def _by_prices(model: MDP, bounds: _Bounds) -> ConstrainedSolution:
    names, signs, limits = bounds
    plans = Plans(model, bounds.costs(model))
    share = _SMALL_GAP if len(model.outcomes) < _SMALL else _LARGE_GAP
    prices, ceiling = np.zeros(len(names)), plans.add(1.0, np.zeros(len(names)), share)
    with Progress("constrained", unit="solve") as progress:
        if len(names) == 1 and model.discount < 1 and plans.costs[0, 0] > limits[0]:
            tried = first_price(plans)
            ceiling = min(ceiling, plans.add(1.0, tried, share) + tried @ limits)
        limits = _meet(plans, limits, names, signs, progress)
        for _ in range(_MOST_ROUNDS):
            weights, prices = plans.best_mixture(limits)
            value = weights @ plans.rewards
            if ceiling - value <= share * plans.size:
                break
            tried = next_price(plans, prices, limits)
            ceiling = min(ceiling, plans.add(1.0, tried, share) + tried @ limits)
            progress.update()
            if plans.repeated and tried is prices:
                break

    mixed, loose = plans.visits(weights), bounds._replace(limits=limits + plans.slack())
    for table in fewest_mixed(plans, weights, limits), policy_with(mixed, plans.actions[-1]):
        found = None if table is None else _scored(model, table, mixed, loose, ceiling, prices)
        if found and found.start_value >= value - 10 * share * plans.size:
            return found
    raise ConvergenceError(
        "the best plan tosses one coin to decide whether to go on for ever, which a table of "
        "probabilities cannot say: use a discount below 1"
    )


def _by_program(model: MDP, bounds: _Bounds) -> ConstrainedSolution | None:
    """The policy of the best occupancy, if it earns what that promises."""
    costs = np.array(bounds.costs(model))
    if (best := best_occupancy(model, costs, bounds.limits)) is None:
        return None
    table = policy_with(best.visits, np.where(model.terminal, -1, model.available.argmax(axis=1)))
    sizes = np.maximum(np.abs(costs).max(axis=(1, 2)), np.abs(bounds.limits))
    loose = bounds._replace(limits=bounds.limits + SLACK * sizes)
    doubt = SLACK * np.abs(model.rewards).max() * best.visits.sum()
    found = _scored(model, table, best.visits, loose, best.value + doubt, best.prices)
    return found if found and abs(found.start_value - best.value) <= doubt else None


def _scored(
    model: MDP, table: Array, guess: Array, bounds: _Bounds, ceiling: float, prices: Array
) -> ConstrainedSolution | None:
    """The solution with this policy, scored exactly, unless it breaks a bound."""
    score, names = UnlimitedScore(table, model), bounds.names
    visits = score.totals.visits(model.start, guess=guess.sum(axis=1))
    totals = {x: _total(visits, table, model.measures[x]) for x in model.measures}
    if not (bounds.signs * [totals[name] for name in names] <= bounds.limits).all():
        return None
    charged = {x: float(prices[np.array(names) == x].sum()) for x in names}
    policy, bound = TabularPolicy(table, model=model), max(float(ceiling - score.mean), 0.0)
    return ConstrainedSolution(model, policy, score.values, score.mean, bound, totals, charged)


def _total(visits: Array, table: Array, amounts: Array) -> float:
    each = (table * amounts).sum(axis=1)
    with np.errstate(invalid="ignore"):
        return float(visits[each != 0] @ each[each != 0])


def _read_bounds(
    model: MDP, at_most: Mapping[str, float] | None, at_least: Mapping[str, float] | None
) -> _Bounds:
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
    return _Bounds(names, np.array(signs), np.array(limits))


def _meet(plans: Plans, limits: Array, names: list[str], signs: Array, progress: Progress) -> Array:
    """Find plans that some mixture of keeps within the limits, and allow for rounding."""
    for _ in range(_MOST_ROUNDS):
        weights, prices = plans.nearest_mixture(limits)
        totals = weights @ plans.costs
        if (totals - limits <= plans.slack() / 2).all():
            return np.maximum(limits, totals)
        least = -plans.add(0.0, prices, _SMALL_GAP)
        progress.update()
        if plans.repeated or prices @ (totals - plans.slack() / 2) <= least:
            break
    # The slack is wide enough that ten digits, typed back, are met.
    totals = np.where(np.abs(totals) < plans.slack() / 1000, 0.0, totals)
    nearest = [
        f"{name} at {'most' if sign > 0 else 'least'} {sign * max(total, limit):z.10g}"
        for name, sign, total, limit in zip(names, signs, totals, limits, strict=True)
    ]
    raise ValueError(
        f"no policy keeps within these bounds. The nearest that can be met: {', '.join(nearest)}"
    )
