"""The linear programming formulation of an MDP (Puterman, 1994, section 6.9)."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from mdp._utils.arrays import Array, frozen
from mdp._utils.keywords import explains_keywords
from mdp.errors import ConvergenceError
from mdp.evaluation.exact import InfiniteHorizonScore
from mdp.models.model import MDP
from mdp.policies.query import policy_table
from planners.exact.certification import refine
from planners.exact.greedy import check_model, greedy_pairs
from planners.exact.optimum import certified_optimum
from planners.exact.solution import Solution
from planners.exact.sparse_model import SparseModel, SparseSolution, max_abs
from planners.exact.target import ErrorTarget

_MAX_IN_PROCESS = 1e7  # States times outcomes, up to which HiGHS takes about a second at most.


@dataclass(frozen=True, eq=False, repr=False)
class ProgramSolution(Solution):
    """A `Solution` that also has the variables of the dual program, the occupancy measure."""

    @cached_property
    def occupancy(self) -> Array:
        """The (S, A) expected discounted number of times that each action is taken in each state.

        It is from the start distribution. Weighted by the rewards, it sums to the start value.
        """
        score = InfiniteHorizonScore(policy_table(self.policy, self.model), self.model)
        return frozen(np.where(score.table > 0, score.occupancy[:, None], 0.0))

    def _columns(self) -> dict[str, Array]:
        return {"value": self.values, "occupancy": self.occupancy.sum(axis=1)}


@explains_keywords
def linear_program(model: MDP, *, tolerance: float | None = None) -> ProgramSolution:
    """Minimise the sum of V subject to V(s) >= E[reward + discount * V(next)] for every action.

    SciPy's HiGHS finds the optimal vertex to its own tolerances. That vertex is then recomputed and
    certified, so the result has the same guarantee as that of `solve`, which is much faster.
    """
    target = ErrorTarget.of(check_model(model), tolerance)
    return ProgramSolution._of(
        model, certified_optimum(model._multiplied_out, target, _highs), target
    )


def _highs(sparse: SparseModel, target: ErrorTarget, terminates: bool) -> SparseSolution:
    """Solve the primal program, with the rewards scaled to 1, and refine its greedy policy."""
    pairs, n = np.flatnonzero(sparse.available), sparse.n_states
    values, iterations = np.zeros(n), 0
    if scale := max_abs(sparse.rewards):
        state_of_pair = sp.eye_array(n, format="csr")[sparse.pair_states[pairs]]
        result = _linprog(
            c=np.ones(n),
            A_ub=sparse.discount * sparse.matrix[pairs][:, :n] - state_of_pair,
            b_ub=-sparse.rewards[pairs] / scale,
            bounds=np.where(sparse.nonterminal[:, None], [-np.inf, np.inf], 0.0),
        )
        if not result.success:
            raise ConvergenceError(
                f"HiGHS could not solve this model ({result.message}): use solve"
            )
        with np.errstate(over="ignore"):
            values, iterations = result.x * scale, result.nit
    vertex = refine(sparse, values, greedy_pairs(sparse, values), target.negligible_gain(sparse))
    return SparseSolution(*vertex, np.full(n, np.inf), iterations, "linear program")


def _linprog(**program: Any) -> Any:
    """HiGHS ignores Ctrl-C, so a large program is solved in a process that can be stopped."""
    from scipy.optimize import linprog

    from mdp._utils.processes import call_interruptibly

    if program["c"].size * program["A_ub"].nnz <= _MAX_IN_PROCESS:
        return linprog(**program)
    try:
        return call_interruptibly(lambda: linprog(**program))
    except (EOFError, MemoryError):
        raise ConvergenceError("HiGHS stopped (out of memory?): use solve") from None
