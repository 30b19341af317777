"""Plans that are best at some prices, and mixtures of them, for `constrained`."""

from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from mdp._utils.arrays import Array
from mdp.errors import ConvergenceError
from mdp.linalg.sparse_chain import SparseChain
from mdp.linalg.total_reward import TotalReward, expectation
from mdp.models.model import MDP
from mdp.policies.policy import one_hot
from planners.exact.optimum import certified_optimum
from planners.exact.solvers.portfolio import run_portfolio
from planners.exact.target import ErrorTarget
from planners.objectives.occupancy import MOST_STATES_FOR_A_PROGRAM, TIGHT

SLACK = 2e-9  # A bound counts as met within this share of the measure's size.
_LEAST_PRICE = 1e-9  # At discount 1 it keeps a plan from spending for ever to no purpose.


class Plans:
    """Deterministic policies, each with its expected total reward and (k,) costs from the start.

    Attributes:
        repeated: Whether the last plan asked for was one that is here already.
        priced: For each price tried on the first cost: the price, and its plan's reward and cost.
    """

    def __init__(self, model: MDP, costs: list[Array]) -> None:
        self.model, self.amounts = model, np.array([model.rewards, *costs])
        self.actions: list[Array] = []
        self.repeated = False
        self._visits: list[Array] = []
        self._totals = np.zeros((0, len(self.amounts)))
        self._optima: list[tuple[Array, Array]] = []
        self.priced: list[tuple[float, float, float]] = []
        self._units = np.abs(self.amounts).max(axis=(1, 2)).clip(min=1e-300)

    @property
    def rewards(self) -> Array:
        return self._totals[:, 0]

    @property
    def costs(self) -> Array:
        return self._totals[:, 1:]

    @property
    def size(self) -> float:
        """How large the total reward is."""
        return float(max(abs(self.rewards[0]), 1e-3 * self._units[0]))

    def slack(self) -> Array:
        """By how much each cost may pass its limit, for rounding."""
        return SLACK * np.maximum(np.abs(self.costs).max(axis=0), self._units[1:])

    def add(self, weight: float, prices: Array, share: float) -> float:
        """Add the plan that is best for weight * reward - prices . costs, and bound that total."""
        terms = np.r_[weight, -prices]
        scale = np.abs(terms) @ self._units
        actions, ceiling = self._solve(terms, share * scale)
        visits, totals = self._follow(actions)
        if not np.isfinite(totals).all():
            terms[1:] -= _LEAST_PRICE * scale / self._units[1:] * (totals[1:] == np.inf)
            visits, totals = self._follow(actions := self._solve(terms, share * scale)[0])
        if not np.isfinite(totals).all():
            raise _endless()
        self.repeated = any(np.array_equal(totals, known) for known in self._totals)
        if not self.repeated:
            self.actions.append(actions)
            self._visits.append(visits)
            self._totals = np.vstack([self._totals, totals])
        if weight:
            self.priced.append((prices[0], totals[0], totals[1]))
        return ceiling

    def _solve(self, terms: Array, aim: float) -> tuple[Array, float]:
        model, rewards = self.model, np.tensordot(terms, self.amounts, 1)
        warm = self._optima and model.discount < 1
        method = partial(run_portfolio, guess=self._foreseen(terms)) if warm else run_portfolio
        try:
            best = certified_optimum(model.replace(rewards=rewards), ErrorTarget(aim), method)
        except ConvergenceError as error:
            raise _endless() from error
        self._optima.append((terms * self._units, best.values))
        actions = np.where(best.policy >= 0, best.policy % model.n_actions, -1)
        return actions, expectation(model.start, best.values + best.error_bounds)

    def _foreseen(self, terms: Array) -> Array:
        """The optimum for these terms, if it were linear in them between the nearest solved."""
        wanted, known = terms * self._units, np.array([each for each, _ in self._optima])
        nearest = np.argsort(-known @ wanted / np.linalg.norm(known, axis=1))[: len(terms)]
        shares = np.linalg.lstsq(known[nearest].T, wanted, rcond=1e-6)[0]
        return shares @ np.array([self._optima[each][1] for each in nearest])

    def _follow(self, actions: Array) -> tuple[Array, Array]:
        """A plan's visits to each state, and its totals."""
        model = self.model
        chain = SparseChain.of_policy(model.outcomes, one_hot(actions, model.n_actions))
        guess = self._visits[-1] if self._visits else None
        visits = TotalReward(chain, model.discount).visits(model.start, guess=guess)
        taken = self.amounts[:, np.arange(model.n_states), actions] * (actions >= 0)
        with np.errstate(invalid="ignore"):
            return visits, np.where(taken != 0, taken * visits, 0.0).sum(axis=1)

    def best_mixture(self, limits: Array) -> tuple[Array, Array]:
        """The plans' weights in the best mixture within the limits, and the limits' prices."""
        excess, units = self._excess(limits)
        spread = np.ptp(self.rewards) or 1.0
        loss = (self.rewards.max() - self.rewards) / spread
        found = _program(loss, excess, np.ones(len(loss)))
        return found.x.clip(min=0), (-found.ineqlin.marginals).clip(min=0) * spread / units

    def nearest_mixture(self, limits: Array) -> tuple[Array, Array]:
        """The same for the mixture that passes the limits by least, each in its own units."""
        excess, units = self._excess(limits)
        k, n = excess.shape
        is_plan = np.arange(n + k) < n
        found = _program(1.0 - is_plan, np.hstack([excess, -np.eye(k)]), is_plan)
        return found.x[:n].clip(min=0), (-found.ineqlin.marginals).clip(min=0) / units

    def _excess(self, limits: Array) -> tuple[Array, Array]:
        units = np.maximum(np.abs(self.costs - limits).max(axis=0), self.slack())
        return ((self.costs - limits) / units).T, units

    def visits(self, weights: Array) -> Array:
        """The (S, A) expected visits of a mixture."""
        visits = np.zeros(self.model.available.shape)
        for number in np.flatnonzero(weights):
            taken = one_hot(self.actions[number], self.model.n_actions)
            visits += weights[number] * self._visits[number].clip(max=1e200)[:, None] * taken
        return visits


def _program(objective: Array, excess: Array, is_plan: Array) -> Any:
    from scipy.optimize import linprog

    rows = excess, np.zeros(len(excess)), [is_plan], [1]
    found = linprog(objective, *rows, method="highs-ds", options=TIGHT)
    if not found.success:
        raise ConvergenceError(f"the plans could not be mixed: {found.message}")
    return found


def _endless() -> ConvergenceError:
    return ConvergenceError(
        "at discount 1 a policy can go on for ever here, with no end to its reward or to a bounded "
        "measure: use a discount below 1, or make the states where it should stop terminal"
    )


def policy_with(visits: Array, actions: Array) -> Array:
    """The (S, A) probabilities that make these visits. Elsewhere, these actions."""
    totals = visits.sum(axis=1, keepdims=True)
    otherwise = one_hot(actions, visits.shape[1])
    return np.divide(visits, totals, out=otherwise, where=totals > 0)


def fewest_mixed(plans: Plans, weights: Array, limits: Array) -> Array | None:
    """As good a policy that mixes in no more states than there are limits, if one is needed.

    Plans may differ in many states where those tie. A corner of the occupancy program over the
    actions that they take does not.
    """
    from scipy.optimize import linprog

    model, visits = plans.model, plans.visits(weights)
    states = np.flatnonzero(visits.any(axis=1))
    if np.count_nonzero(visits) <= len(states) + len(limits):
        return None
    if len(states) > MOST_STATES_FOR_A_PROGRAM:
        return None
    pairs = np.flatnonzero(visits)
    owners = np.searchsorted(states, pairs // model.n_actions)
    leaving = sp.csr_array((np.ones(len(pairs)), (owners, np.arange(len(pairs)))))
    arriving = model.outcomes.matrix()[pairs][:, states].T
    amounts = plans.amounts.reshape(len(plans.amounts), -1)[:, pairs]
    flow = leaving - model.discount * arriving, model.start[states]
    found = linprog(-amounts[0], amounts[1:], limits, *flow, method="highs-ds")
    if not found.success:
        return None
    visits.flat[pairs] = found.x.clip(min=0)
    return policy_with(visits, plans.actions[-1])
