"""Every planner on a collection of edge-case models whose values are known."""

from functools import partial

import numpy as np
import pytest

from mdp import ConvergenceError, evaluate
from planners import linear_program, policy_iteration, solve, value_iteration
from support.shelf import SHELF

PLANNERS = {
    "solve": solve,
    "linear_program": linear_program,
    "value_iteration": value_iteration,
    "in place": partial(value_iteration, in_place=True),
    "policy_iteration": policy_iteration,
    "modified": partial(policy_iteration, evaluation_sweeps=2000),
}


@pytest.mark.parametrize("planner", PLANNERS)
@pytest.mark.parametrize("name", SHELF)
def test_values_and_policy_are_within_the_bound(name, planner):
    case = SHELF[name]()
    try:
        solution = PLANNERS[planner](case.model)
    except ConvergenceError as error:
        assert case.textbook_may_refuse and planner not in ("solve", "linear_program")
        assert "solve" in str(error)
        return
    bound, size = solution.error_bound, np.abs(np.nan_to_num(case.values, neginf=0)).max()
    assert bound <= max(1e-6, 1e-9 * size)
    np.testing.assert_allclose(solution.values, case.values, rtol=0, atol=bound + case.digits)
    achieved = evaluate(solution.policy, case.model).values
    np.testing.assert_allclose(achieved, case.values, rtol=0, atol=2 * bound + case.digits)
    assert solution.regret(solution.policy).total == 0
