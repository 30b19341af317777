"""A model as a linear program."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from mdp.asking import policy_table
from mdp.errors import ConvergenceError
from mdp.evaluation.exact import UnlimitedScore
from mdp.model import MDP
from mdp.outcomes import Array, frozen
from mdp.progress import Progress
from planners.exact.choices import Choices, magnitude
from planners.exact.fast.choose import Optimum, certified
from planners.exact.fast.howard import PolicyIteration
from planners.exact.fast.search import Search
from planners.exact.one_step import check_model, policy_of
from planners.exact.solution import Solution
from planners.exact.target import Target
from planners.exact.undiscounted.reduction import optimise_model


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


def linear_program(model: MDP, *, tolerance: float | None = None) -> ProgramSolution:
    """Minimise the sum of V subject to V(s) >= E[reward + discount * V(next)] for every action.

    SciPy's HiGHS finds the optimal vertex to its own tolerances. That vertex is then recomputed
    and certified, so the answer keeps the promise of `solve`, which is far faster.
    """
    best = optimise_model(model, Target.of(check_model(model), tolerance), _highs)
    policy = policy_of(best.policy, model)
    return ProgramSolution(model, best.values, policy, best.bound, best.iterations, best.method)


def _highs(choices: Choices, target: Target, ends: bool) -> Optimum:
    from scipy.optimize import linprog

    search = Search(choices, Target(0.0), ends, Progress("", show=False))
    iterations = 0
    if not search.done:
        pairs, n = np.flatnonzero(choices.offered), choices.n
        own = sp.eye_array(n, format="csr")[choices.owners[pairs]]
        scale = magnitude(choices.rewards)
        result = linprog(
            np.ones(n),
            A_ub=choices.discount * choices.matrix[pairs][:, :n] - own,
            b_ub=-choices.rewards[pairs] / scale,
            bounds=np.where(search.policy[:, None] >= 0, [-np.inf, np.inf], 0.0),
            method="highs",
        )
        if not result.success:
            raise ConvergenceError(
                f"HiGHS could not solve this model ({result.message}): use solve"
            )
        iterations, search.backup[:-1] = result.nit, result.x * scale
        search.improve()
        PolicyIteration(search, None).run(np.inf)
    return certified(search, target, iterations, "linear program")
