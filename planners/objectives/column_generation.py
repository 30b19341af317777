"""Column generation for constrained MDPs (Dantzig and Wolfe 1960).

A column is a deterministic policy with its expected total reward and costs. The master program
finds the best mixture of the columns that meets the limits, and its duals are Lagrange multipliers.
The next column is the optimal policy for reward - multipliers . costs. That optimum, plus
multipliers . limits, is an upper bound on the constrained optimum: the dual bound.

Tolerances are relative to a policy's magnitudes: the totals of the absolute rewards and costs that
it collects. An action that it never takes therefore affects none of them.
"""

import numpy as np

from mdp._utils.arrays import Array
from mdp.errors import ConvergenceError
from mdp.linalg.sparse_chain import SparseChain
from mdp.linalg.total_reward import TotalReward, expectation
from mdp.models.model import MDP
from mdp.policies.policy import one_hot
from planners.exact.optimum import certified_optimum
from planners.exact.target import ErrorTarget
from planners.objectives.master_program import MasterProgram
from planners.objectives.occupancy import typical_sizes

RELATIVE_SLACK = 2e-9  # A constraint counts as met within this fraction of its magnitude.
_MIN_MULTIPLIER = 1e-9  # At discount 1, this rules out a policy with needless infinite cost.
# With one constraint on a large model, the master program's multiplier converges only as fast as
# bisection. Interpolation is faster but need not terminate, so it is used for a few solves only.
_MAX_GUESSES = 8
_RARE = 1e-3  # Visits of the default accuracy give nine digits of a total down to this many.
_OVERSHOOT = 0.03  # A mixture needs a policy on each side of the limit, so guesses overshoot.


class PolicyColumns:
    """Deterministic policies, each with its expected total reward and (k,) costs from the start.

    Attributes:
        amounts: (1 + k, S, A) The reward, followed by each cost.
        actions: Each column's (S,) actions.
        magnitudes: (columns, 1 + k) Each column's totals of the absolute amounts.
        units: (1 + k,) The typical size of an amount. It guides the search, and no tolerance.
        repeated: Whether the last call of `add` found a column that was already here.
        trials: The multiplier of the first cost in each solve, and its policy's reward and cost.
    """

    def __init__(self, model: MDP, costs: list[Array]) -> None:
        self.model, self.amounts = model, np.array([model.rewards, *costs])
        self.actions: list[Array] = []
        self.repeated = False
        self._visits: list[Array] = []
        self._totals, self.magnitudes = np.zeros((2, 0, len(self.amounts)))
        self._optima: list[tuple[Array, Array]] = []
        self.trials: list[tuple[float, float, float]] = []
        self.units = typical_sizes(self.amounts)

    @property
    def rewards(self) -> Array:
        return self._totals[:, 0]

    @property
    def costs(self) -> Array:
        return self._totals[:, 1:]

    def add(self, weight: float, multipliers: Array, tolerance: float) -> float:
        """Add the optimal policy for weight * reward - multipliers . costs.

        Returns an upper bound on that objective's optimal start value.
        """
        coefficients = np.r_[weight, -multipliers]
        actions, dual_bound = self._solve(coefficients, tolerance)
        visits, totals, magnitudes = self._evaluate(actions)
        if (infinite := np.r_[False, totals[1:] == np.inf]).any():
            finite = np.isfinite(magnitudes)
            scale = np.abs(coefficients[finite]) @ magnitudes[finite] or self.units[0]
            step_costs = self._taken(actions)[infinite][:, visits == np.inf].max(axis=1)
            coefficients[infinite] -= _MIN_MULTIPLIER * scale / step_costs
            actions = self._solve(coefficients, min(tolerance, _MIN_MULTIPLIER * scale / 10))[0]
            visits, totals, magnitudes = self._evaluate(actions)
        if not np.isfinite(totals).all():
            raise _unbounded_error()
        self.repeated = any(
            np.array_equal(totals, known) or np.array_equal(actions, known_actions)
            for known, known_actions in zip(self._totals, self.actions, strict=True)
        )
        if not self.repeated:
            self.actions.append(actions)
            self._visits.append(visits)
            self._totals = np.vstack([self._totals, totals])
            self.magnitudes = np.vstack([self.magnitudes, magnitudes])
        if weight:
            self.trials.append((multipliers[0], totals[0], totals[1]))
        return dual_bound

    def _solve(self, coefficients: Array, tolerance: float) -> tuple[Array, float]:
        model = self.model.replace(rewards=np.tensordot(coefficients, self.amounts, 1))
        guess = self._warm_start(coefficients) if self._optima and model.discount < 1 else None
        try:
            best = certified_optimum(model, ErrorTarget(tolerance), guess=guess)
        except ConvergenceError as error:
            raise _unbounded_error() from error
        self._optima.append((coefficients * self.units, best.values))
        actions = np.where(best.policy >= 0, best.policy % model.n_actions, -1)
        return actions, expectation(model.start, best.values + best.error_bounds)

    def _warm_start(self, coefficients: Array) -> Array:
        """Estimate the optimal values by linear interpolation between the nearest past solves."""
        wanted, known = coefficients * self.units, np.array([each for each, _ in self._optima])
        nearest = np.argsort(-known @ wanted / np.linalg.norm(known, axis=1))[: len(coefficients)]
        weights = np.linalg.lstsq(known[nearest].T, wanted, rcond=1e-6)[0]
        return weights @ np.array([self._optima[each][1] for each in nearest])

    def _taken(self, actions: Array) -> Array:
        return self.amounts[:, np.arange(self.model.n_states), actions] * (actions >= 0)

    def _evaluate(self, actions: Array) -> tuple[Array, Array, Array]:
        model = self.model
        chain = SparseChain.of_policy(model.outcomes, one_hot(actions, model.n_actions))
        guess = self._visits[-1] if self._visits else None
        return expected_totals(
            TotalReward(chain, model.discount), model.start, self._taken(actions), guess
        )

    def extend(self, master: MasterProgram, limits: Array, allowance: float) -> None:
        """Give `master` the columns that it lacks, with costs less `allowance` of their magnitude.

        A cost that equals its limit up to rounding error meets it exactly.
        """
        for column in range(len(master), len(self.actions)):
            violations, magnitudes = self.costs[column] - limits, self.magnitudes[column, 1:]
            at_limit = np.abs(violations) <= RELATIVE_SLACK / 2 * magnitudes
            master.add(
                self.rewards[column], np.where(at_limit, 0.0, violations - allowance * magnitudes)
            )

    def visits(self, weights: Array) -> Array:
        """The (S, A) occupancy measure of a mixture."""
        visits = np.zeros(self.model.available.shape)
        for number in np.flatnonzero(weights):
            taken = one_hot(self.actions[number], self.model.n_actions)
            visits += weights[number] * self._visits[number].clip(max=1e200)[:, None] * taken
        return visits


def expected_totals(
    chain: TotalReward, start: Array, amounts: Array, guess: Array | None
) -> tuple[Array, Array, Array]:
    """The expected discounted visits, and the totals and magnitudes of the (m, S) `amounts`."""

    def with_totals(visits: Array) -> tuple[Array, Array, Array]:
        with np.errstate(invalid="ignore"):
            terms = np.where(amounts != 0, amounts * visits, 0.0)
            return visits, terms.sum(axis=1), np.abs(terms).sum(axis=1)

    visits, totals, magnitudes = with_totals(chain.visits(start, guess=guess))
    # A total that comes from rarely visited states needs their visits to more decimal places.
    largest = np.abs(amounts).max(axis=1)
    if (rare := magnitudes < _RARE * largest).any():
        atol = max(1e-14 * (magnitudes[rare] / largest[rare]).min(), 1e-290)
        return with_totals(chain.visits(start, atol=np.full(len(start), atol), guess=visits))
    return visits, totals, magnitudes


def _unbounded_error() -> ConvergenceError:
    return ConvergenceError(
        "at discount 1 a policy can continue for ever here, with an infinite reward or bounded "
        "measure: use a discount below 1, or make the states where it should stop terminal"
    )


def first_multiplier(columns: PolicyColumns) -> Array:
    """A first guess for one constraint: the reward's standard deviation over the cost's."""
    reward, cost = columns.amounts[:, columns.model.available].std(axis=1)
    return np.array([reward / cost if reward and cost else 1.0])


def next_multipliers(columns: PolicyColumns, multipliers: Array, limits: Array) -> Array:
    """The minimiser of a cubic fit to the dual function if one is usable, or else `multipliers`.

    The dual function's slope at a multiplier is minus the violation of that multiplier's policy, so
    two solves determine a Hermite cubic.
    """
    from scipy.interpolate import CubicHermiteSpline

    if len(limits) > 1 or not 2 <= len(columns.trials) <= _MAX_GUESSES or columns.repeated:
        return multipliers
    tried_multipliers, rewards, costs = np.array(sorted(columns.trials)).T
    violation = costs - limits[0]
    low = tried_multipliers[violation > 0].max(initial=0)
    high = tried_multipliers[violation <= 0].min(initial=np.inf)
    order = np.argsort(np.abs(violation))
    two, nearest = np.sort(order[:2]), tried_multipliers[order[0]]
    if not np.ptp(tried_multipliers[two]):
        return multipliers
    dual_bound = CubicHermiteSpline(
        tried_multipliers[two], (rewards - tried_multipliers * violation)[two], -violation[two]
    )
    roots = dual_bound.derivative().roots()
    guesses = [x for x in roots + _OVERSHOOT * (roots - nearest) if low < x < high]
    return np.array([min(guesses, key=lambda x: abs(x - nearest))]) if guesses else multipliers
