"""What a policy loses against the optimum, and where.

Each step gives up the gap between the optimal value and the Q value of the action taken. The gaps
telescope, so regret is their sum over the policy's discounted visits: the performance difference
lemma. That sum subtracts no two large values, and is exactly 0 for a policy that only ties.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from mdp._utils.arrays import Array, frozen
from mdp.errors import warn
from mdp.evaluation.exact import UnlimitedScore
from mdp.io.frames import Spelling
from mdp.io.results import Tabulated, state_frame
from mdp.linalg.total_reward import TotalReward, expectation
from mdp.models.labels import Labels
from mdp.models.model import MDP
from mdp.policies.policy import Policy
from mdp.policies.query import policy_table
from planners.exact.greedy import q_rounding_errors, sizes_around
from planners.exact.sparse_model import SparseModel, SparseSolution
from planners.exact.target import LOOSE, SHARP, ErrorTarget

if TYPE_CHECKING:
    import pandas as pd

_STATES_NAMED = 3
_NOISE, _AGREEMENT = 1e-12, 1e-9  # As shares of a value.


@dataclass(frozen=True, eq=False, repr=False)
class Regret(Tabulated):
    """The optimal value minus a policy's.

    Attributes:
        total: From the start distribution.
        per_state: (S,) From each state: where a loss is felt.
        blame: (S,) Discounted visits times the expected action gap: where a loss is caused. It
            sums to `total` if that is finite. At discount 1, entering states that the policy never
            leaves is also charged their optimal value.
        error_bound: How far `total` may be out, through doubt about the optimum.
    """

    total: float
    per_state: Array
    blame: Array
    _labels: Labels
    error_bound: float = 0.0
    _proved: bool = True
    _caveat: str = ""

    def _frame(self, spell: Spelling | None) -> pd.DataFrame:
        return state_frame(self._labels, {"regret": self.per_state, "blame": self.blame}, spell)

    def __repr__(self) -> str:
        worst = np.argsort(-self.blame, kind="stable")[:_STATES_NAMED]
        named = [f"{self._labels[s]!r}: {self.blame[s]:.3g}" for s in worst if self.blame[s] > 0]
        doubt = "" if self._proved else f", but proved only to within {self.error_bound:.2g}"
        blamed = f"; most blame on {', '.join(named)}" if named else ""
        return f"Regret({self.total:.6g}{doubt}{blamed})\n{self._caveat}".rstrip()


def unlimited_regret(policy: Policy, model: MDP, best: SparseSolution) -> Regret:
    """The regret of `policy`, given the optimum to rounding."""
    sparse = SparseModel.of(model)
    score = UnlimitedScore(policy_table(policy, model), model, guess=best.values)
    totals, savable = score.totals, np.isfinite(best.values)
    start = np.where(savable, model.start, 0.0)  # Nothing can be lost where all is lost already.
    sizes = sizes_around(sparse, best.values, best.policy)
    gaps = action_gaps(sparse, score.table, best.values)
    stalls = np.where(totals.recurrent & (score.values == 0) & savable, best.values, 0.0)

    least = max(1e-3 * _NOISE * min(1.0, expectation(start, sizes)), 1e-290)
    charges = np.where(np.isfinite(gaps), gaps, 0.0) + totals.chain.transitions @ stalls
    summed = totals.accumulate(charges, atol=least) + stalls
    with np.errstate(invalid="ignore"):
        direct = np.where(savable, best.values - score.values, 0.0)
        # Gaps too small to see can add up, over enough steps. Then only the values show the loss.
        noise = np.minimum(best.error_bounds, SHARP * sizes) + _AGREEMENT * np.abs(score.values)
        agree = np.isfinite(direct) & savable & (np.abs(direct - summed) <= noise)
    losses = np.where(agree, summed, direct)
    losses[losses <= np.minimum(best.error_bounds, _NOISE * sizes)] = 0.0
    total = expectation(start, losses)

    departs = score.table.ravel()[best.policy] < 1
    blame = _blame(totals, start, np.where(losses == 0, 0.0, gaps), stalls, losses, departs)
    doubt = expectation(start, best.error_bounds)
    poor = max(
        ErrorTarget.of(model, None).sufficient, LOOSE * max(expectation(start, sizes), total)
    )
    if doubt > poor:
        warn(
            f"the regret is {total:.6g} against the best policy found, but rounding leaves the "
            f"optimum in doubt by {doubt:.2g}. Use a lower discount, or a horizon"
        )
    proved = not doubt > poor
    return Regret(
        total,
        frozen(losses),
        frozen(blame),
        model.state_labels,
        doubt,
        proved,
        model._aliasing_note,
    )


def _blame(
    totals: TotalReward, start: Array, gaps: Array, stalls: Array, losses: Array, departs: Array
) -> Array:
    total = expectation(start, losses)
    if total == 0:
        return np.zeros(start.size)
    # A rare visit to a ruinous state must be counted as closely as its loss is large.
    finite = np.where(np.isfinite(losses), losses, 0.0)
    scale = expectation(start, finite) or 1.0
    visits = totals.visits(start, atol=1e-3 * _NOISE * scale / np.maximum(finite, scale))
    blame = np.where(gaps > 0, visits, 0.0) * np.where(visits > 0, gaps, 0.0)
    visits[totals.recurrent] = 0.0
    if stalls.any():
        entries = start + visits @ totals.chain.transitions
        blame = np.where(totals.recurrent & np.isfinite(losses), entries * finite, blame)
    if not np.isfinite(total + (explained := blame.sum())):
        return blame
    # What no visible gap explains goes to the states where the policy dawdles off the optimal one.
    suspects = np.where(departs & (losses > 0), visits, 0.0)
    if explained < total * (1 - 1e-6) and suspects.any():
        return blame + (total - explained) * (suspects / suspects.sum())
    return blame * (total / explained) if explained > 0 else blame


def action_gaps(sparse: SparseModel, table: Array, best_next: Array) -> Array:
    """What each state expects to give up in one step under the (S, A) probabilities `table`."""
    q = sparse.q_values(best_next).reshape(table.shape)
    noise, top = (
        q_rounding_errors(sparse, best_next).reshape(table.shape),
        q.argmax(axis=1)[:, None],
    )
    with np.errstate(invalid="ignore"):
        gaps = np.take_along_axis(q, top, 1) - q
    real = (table > 0) & (gaps > 2 * (noise + np.take_along_axis(noise, top, 1)))  # Not a tie.
    return (table * np.where(real, gaps, 0.0)).sum(axis=1)
