"""A model as a linear program."""

from __future__ import annotations

import pickle
import subprocess
import sys
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse as sp

from mdp._utils.arrays import Array, frozen
from mdp._utils.keywords import explains_keywords
from mdp.errors import ConvergenceError
from mdp.evaluation.exact import UnlimitedScore
from mdp.io.frames import Spelling, policy_frame
from mdp.models.model import MDP
from mdp.policies.query import policy_table
from planners.exact.greedy import greedy_pairs
from planners.exact.one_step import check_model
from planners.exact.optimum import optimise_model
from planners.exact.refinement import refine
from planners.exact.solution import Solution
from planners.exact.solvers.portfolio import Optimum
from planners.exact.sparse_model import SparseModel, magnitude
from planners.exact.target import Target

if TYPE_CHECKING:
    import pandas as pd

_BRIEF = 1e7  # States times outcomes, up to which HiGHS takes about a second at most.
_CHILD = (
    "import pickle, sys; from scipy.optimize import linprog; "
    "pickle.dump(linprog(**pickle.load(sys.stdin.buffer)), sys.stdout.buffer)"
)


@dataclass(frozen=True, eq=False, repr=False)
class ProgramSolution(Solution):
    """A Solution that also has the dual program's variables."""

    @cached_property
    def occupancy(self) -> Array:
        """The (S, A) expected discounted number of times that each action is taken, from the start.

        Times the model's rewards, it sums to the start value.
        """
        score = UnlimitedScore(policy_table(self.policy, self.model), self.model)
        return frozen(np.where(score.table > 0, score.occupancy[:, None], 0.0))

    def _frame(self, spell: Spelling | None) -> pd.DataFrame:
        columns = {"value": self.values, "occupancy": self.occupancy.sum(axis=1)}
        return policy_frame(self.policy, spell, columns)


@explains_keywords
def linear_program(model: MDP, *, tolerance: float | None = None) -> ProgramSolution:
    """Minimise the sum of V subject to V(s) >= E[reward + discount * V(next)] for every action.

    SciPy's HiGHS finds the optimal vertex to its own tolerances. That vertex is then recomputed
    and certified, so the answer keeps the promise of `solve`, which is far faster.
    """
    target = Target.of(check_model(model), tolerance)
    return ProgramSolution._of(model, optimise_model(model, target, _highs), target)


def _highs(choices: SparseModel, target: Target, ends: bool) -> Optimum:
    pairs, n = np.flatnonzero(choices.offered), choices.n
    values, iterations = np.zeros(n), 0
    if scale := magnitude(choices.rewards):
        own = sp.eye_array(n, format="csr")[choices.owners[pairs]]
        result = _linprog(
            c=np.ones(n),
            A_ub=choices.discount * choices.matrix[pairs][:, :n] - own,
            b_ub=-choices.rewards[pairs] / scale,
            bounds=np.where(choices.live[:, None], [-np.inf, np.inf], 0.0),
        )
        if not result.success:
            raise ConvergenceError(
                f"HiGHS could not solve this model ({result.message}): use solve"
            )
        with np.errstate(over="ignore"):
            values, iterations = result.x * scale, result.nit
    vertex = refine(choices, values, greedy_pairs(choices, values), target.least_gain(choices))
    return Optimum(*vertex, np.inf, iterations, "linear program")


def _linprog(**program: Any) -> Any:
    """HiGHS does not hear Ctrl-C, so a large program gets a process that can be ended."""
    if program["c"].size * program["A_ub"].nnz <= _BRIEF:
        from scipy.optimize import linprog

        return linprog(**program)
    command = [sys.executable, "-P", "-c", _CHILD]  # -P: no file of the user's shadows SciPy.
    child = subprocess.run(command, input=pickle.dumps(program), capture_output=True, check=False)
    if child.returncode:
        reason = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise ConvergenceError(f"HiGHS stopped ({reason or 'out of memory?'}): use solve")
    return pickle.loads(child.stdout)
