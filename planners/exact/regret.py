"""What a policy loses against the optimum, and where.

Each step gives up the gap between the optimal value and the Q value of the action taken. The gaps
telescope, so regret is their sum over the policy's discounted visits: the performance difference
lemma.
"""

from dataclasses import dataclass

import numpy as np

from mdp.asking import policy_table
from mdp.chains.totals import expectation
from mdp.evaluation.exact import UnlimitedScore
from mdp.labels import Labels
from mdp.model import MDP
from mdp.outcomes import Array, frozen
from mdp.policy import Policy
from planners.exact.choices import Choices
from planners.exact.one_step import tie_width

_STATES_NAMED = 3


@dataclass(frozen=True, eq=False, repr=False)
class Regret:
    """The optimal value minus a policy's.

    Attributes:
        total: From the start distribution.
        per_state: (S,) From each state: where a loss is felt.
        blame: (S,) Discounted visits times the expected action gap: where a loss is caused. It
            sums to `total` if that is finite. At discount 1, entering states that the policy never
            leaves is also charged their optimal value.
    """

    total: float
    per_state: Array
    blame: Array
    _labels: Labels

    def __repr__(self) -> str:
        worst = np.argsort(-self.blame, kind="stable")[:_STATES_NAMED]
        named = [f"{self._labels[s]!r}: {self.blame[s]:.3g}" for s in worst if self.blame[s] > 0]
        return f"Regret({self.total:.6g}{'; most blame on ' if named else ''}{', '.join(named)})"


def regret_of(model: MDP, best: Array, achieved: Array, blame: Array, doubt: float) -> Regret:
    """From the optimal and the achieved values. A gap within `doubt` is no gap."""
    with np.errstate(invalid="ignore"):
        gaps = best - achieved
    gaps = np.where((best == -np.inf) | (gaps <= doubt), 0.0, gaps)
    return Regret(expectation(model.start, gaps), frozen(gaps), frozen(blame), model.state_labels)


def unlimited_regret(policy: Policy, model: MDP, best: Array, bound: float) -> Regret:
    """The regret of `policy`, given optimal values `best` that are good to `bound`."""
    choices = Choices.of(model)
    score = UnlimitedScore(policy_table(policy, model), model, guess=best)
    # Nothing can be lost from a start where all is lost already.
    start = np.where(np.isfinite(best), model.start, 0.0)
    visits, endless = score.totals.visits(start), score.totals.endless
    gaps = action_gaps(choices, score.table, best, best)
    blame = np.where((gaps > 0) & (visits > 0), visits, 0.0) * np.where(visits > 0, gaps, 0.0)
    if endless.any():
        entries = start + np.where(endless, 0.0, visits) @ score.totals.chain.moves
        stalls = endless & (entries > 0) & (score.values == 0)
        blame[stalls] = entries[stalls] * best[stalls]
    return regret_of(model, best, score.values, blame, bound)


def action_gaps(choices: Choices, table: Array, best: Array, best_next: Array) -> Array:
    """What each state expects to give up in one step under the (S, A) probabilities `table`."""
    with np.errstate(invalid="ignore"):
        gaps = best[:, None] - choices.action_values(best_next).reshape(table.shape)
    real = (table > 0) & (gaps > 4 * tie_width(choices, best))  # A tie is never a mistake.
    return (table * np.where(real, gaps, 0.0)).sum(axis=1)
