"""The regret of a policy: its suboptimality gap v* - v_pi, and the states that cause it.

By the performance difference lemma (Kakade and Langford, 2002), the regret is the sum over states
of the policy's discounted visits times its expected action gap, v*(s) - q*(s, a). Each state's term
is its "blame". The sum subtracts no large values, and is exactly 0 for an optimal policy.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from mdp._utils.arrays import Array, frozen
from mdp.errors import warn
from mdp.evaluation.evaluate import evaluate
from mdp.evaluation.exact import InfiniteHorizonScore
from mdp.evaluation.results import describe_estimate
from mdp.io.frames import LabelFormatter
from mdp.io.results import Tabulated, state_frame
from mdp.linalg.total_reward import TotalReward, expectation
from mdp.models.labels import Labels
from mdp.models.model import MDP
from mdp.policies.policy import Policy
from mdp.policies.query import policy_table
from planners.exact.greedy import q_rounding_errors, term_sizes
from planners.exact.sparse_model import SparseModel, SparseSolution
from planners.exact.target import LOOSE, TIGHT, ErrorTarget

if TYPE_CHECKING:
    import pandas as pd

_STATES_SHOWN = 3
_MAX_LABEL_LENGTH = 90  # A longer label, such as an image, is shown by its state's index.
_ZERO_RTOL = 1e-12  # A regret below this fraction of a value is rounding error, and is set to 0.
_AGREEMENT_RTOL = 1e-9  # The two ways of computing a regret agree if they are this close.


@dataclass(frozen=True, eq=False, repr=False)
class Regret(Tabulated):
    """The optimal value minus a policy's value: its suboptimality gap.

    Attributes:
        total: From the start distribution.
        per_state: (S,) From each state.
        blame: (S,) The loss caused in each state: discounted visits times the expected action gap
            (the performance difference lemma). It sums to `total` if that is finite. At discount 1,
            entering states that the policy never leaves is also charged their optimal value. For
            the average reward, visits to recurrent states are long-run frequencies.
        error_bound: A bound on the error of `total`, which comes from that of the optimum.
    """

    total: float
    per_state: Array
    blame: Array
    _labels: Labels
    error_bound: float = 0.0
    _proved: bool = True
    _caveat: str = ""
    _interval: tuple[float, float] | None = None  # Given only on an estimated model.

    @property
    def interval(self) -> tuple[float, float]:
        """Limits on `total`. On an estimated model, a 95% confidence interval."""
        low, high = self.total - self.error_bound, self.total + self.error_bound
        return self._interval or (max(low, 0.0), high)

    def _without_interval(self) -> Regret:
        """For an estimated model and an objective whose sampling error is not known."""
        return replace(self, _interval=(0.0, np.inf))

    def _frame(self, formatter: LabelFormatter | None) -> pd.DataFrame:
        return state_frame(self._labels, {"regret": self.per_state, "blame": self.blame}, formatter)

    def _name(self, state: int) -> str:
        text = repr(self._labels[state])
        return text if len(text) <= _MAX_LABEL_LENGTH else f"the state with index {state}"

    def __repr__(self) -> str:
        worst = np.argsort(-self.blame, kind="stable")[:_STATES_SHOWN]
        named = [f"{self._name(s)}: {self.blame[s]:.3g}" for s in worst if self.blame[s] > 0]
        caution = "" if self._proved else f", but proved only to within {self.error_bound:.2g}"
        if self._interval:
            caution = f", {describe_estimate(self._interval)}"
        blamed = f"; most blame on {', '.join(named)}" if named else ""
        return f"Regret({self.total:.6g}{caution}{blamed})\n{self._caveat}".rstrip()


def regret_in(model: MDP, losses: Array, blame: Array, error_bound: float) -> Regret:
    """The `Regret` with these losses from each state."""
    parts = expectation(model.start, losses), frozen(losses), frozen(blame), model.state_labels
    return Regret(*parts, error_bound, _caveat=model._aliasing_note)


def with_sampling_error(regret: Regret, solution: Any, policy: Any, horizon: int | None) -> Regret:
    """On an estimated model, add the interval that those of the optimum and the policy imply."""
    if not solution.model._estimated:
        return regret
    score = evaluate(policy, solution.model, horizon=horizon)
    (least, most), (low, high) = solution.interval, score.interval
    return replace(regret, _interval=(max(least - high, 0.0), most - low))


def infinite_horizon_regret(policy: Policy, model: MDP, optimum: SparseSolution) -> Regret:
    """The regret of `policy`, given the optimum to within rounding error."""
    sparse = SparseModel.staged(model)
    score = InfiniteHorizonScore(policy_table(policy, model), model, guess=optimum.values)
    totals, finite_optimum = score.totals, np.isfinite(optimum.values)
    # There is no regret in a state whose optimal value is -inf.
    start = np.where(finite_optimum, model.start, 0.0)
    sizes = term_sizes(sparse, optimum.values, optimum.policy)
    gaps = action_gaps(sparse, score.table, optimum.values)
    # At discount 1, staying in a zero-reward class has no action gap but forgoes its value.
    forgone = np.where(totals.recurrent & (score.values == 0) & finite_optimum, optimum.values, 0.0)

    # Solve to well below the level at which a regret is set to 0, but above underflow.
    atol = max(1e-3 * _ZERO_RTOL * min(1.0, expectation(start, sizes)), 1e-290)
    step_losses = np.where(np.isfinite(gaps), gaps, 0.0) + totals.chain.transitions @ forgone
    summed = totals.accumulate(step_losses, atol=atol) + forgone
    with np.errstate(invalid="ignore"):
        direct = np.where(finite_optimum, optimum.values - score.values, 0.0)
        # Gaps below rounding error can add up over many steps. Only the direct difference of values
        # then shows the loss, so it is used wherever the two disagree.
        noise = np.minimum(optimum.error_bounds, TIGHT * sizes)
        noise += _AGREEMENT_RTOL * np.abs(score.values)
        agree = np.isfinite(direct) & finite_optimum & (np.abs(direct - summed) <= noise)
    losses = np.where(agree, summed, direct)
    losses[losses <= np.minimum(optimum.error_bounds, _ZERO_RTOL * sizes)] = 0.0
    total = expectation(start, losses)

    deviates = score.table.ravel()[optimum.policy] < 1
    blame = _blame(totals, start, np.where(losses == 0, 0.0, gaps), forgone, losses, deviates)
    error = expectation(start, optimum.error_bounds)
    max_error = max(
        ErrorTarget.of(model, None).sufficient, LOOSE * max(expectation(start, sizes), total)
    )
    if error > max_error:
        warn(
            f"the regret is {total:.6g} against the best policy found, but the error of the "
            f"optimum may be {error:.2g}. Use a lower discount, or a horizon"
        )
    return replace(regret_in(model, losses, blame, error), _proved=not error > max_error)


def _blame(
    totals: TotalReward, start: Array, gaps: Array, forgone: Array, losses: Array, deviates: Array
) -> Array:
    """Each state's discounted visits times its action gap, scaled to sum to the total regret."""
    total = expectation(start, losses)
    if total == 0:
        return np.zeros(start.size)
    # The larger a state's loss, the more accurately its visits must be counted.
    finite = np.where(np.isfinite(losses), losses, 0.0)
    scale = expectation(start, finite) or 1.0
    visits = totals.visits(start, atol=1e-3 * _ZERO_RTOL * scale / np.maximum(finite, scale))
    blame = np.where(gaps > 0, visits, 0.0) * np.where(visits > 0, gaps, 0.0)
    visits[totals.recurrent] = 0.0
    if forgone.any():
        entries = start + visits @ totals.chain.transitions
        blame = np.where(totals.recurrent & np.isfinite(losses), entries * finite, blame)
    if not np.isfinite(total + (explained := blame.sum())):
        return blame
    # Loss from gaps below rounding error goes to the states where the policy deviates.
    deviating_visits = np.where(deviates & (losses > 0), visits, 0.0)
    if explained < total * (1 - 1e-6) and deviating_visits.any():
        return blame + (total - explained) * (deviating_visits / deviating_visits.sum())
    return blame * (total / explained) if explained > 0 else blame


def action_gaps(sparse: SparseModel, table: Array, next_values: Array) -> Array:
    """Each state's expected action gap under the (S, A) action probabilities `table`."""
    q = sparse.q_values(next_values).reshape(table.shape)
    noise = q_rounding_errors(sparse, next_values).reshape(table.shape)
    top = q.argmax(axis=1)[:, None]
    with np.errstate(invalid="ignore"):
        gaps = np.take_along_axis(q, top, 1) - q
    not_tied = (table > 0) & (gaps > 2 * (noise + np.take_along_axis(noise, top, 1)))
    return (table * np.where(not_tied, gaps, 0.0)).sum(axis=1)
