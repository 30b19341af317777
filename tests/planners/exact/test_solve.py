"""Every path of `solve`, on models of some thousands of states, against an independent oracle."""

import numpy as np
import pytest

from mdp import evaluate, gridworld
from planners import policy_iteration, solve
from planners.exact.error_bounds import PerStateCertificate
from support.awkward import SHAPES, awkward, check_solution

METHODS = {
    "modified policy iteration",
    "components in order",
    "banded policy iteration",
    "ordered Gauss-Seidel",
    "policy iteration",
}


def test_solve_meets_its_error_bound_by_every_method():
    finishers = set()
    for row, discount in enumerate([0.9, 0.999999, 1]):
        for column, shape in enumerate(SHAPES):
            case = awkward(shape, discount, seed=10 * row + column)
            check_solution(case, solution := solve(case.model()))
            finishers.add(solution.method)
    assert finishers == METHODS


@pytest.mark.parametrize("discount", [0.99, 0.9999, 1])
@pytest.mark.parametrize("shape", ["mixing", "map", "stages"])
def test_a_huge_penalty_does_not_affect_states_that_avoid_it(shape, discount):
    case = awkward(shape, discount, seed=11, pit=1e18)
    model = case.model()
    best = check_solution(case, solution := solve(model))
    check_solution(case, policy_iteration(model))

    careful = np.where(model.terminal, -1, 0)
    achieved, regret = case.values(careful), solution.regret(careful)
    np.testing.assert_allclose(evaluate(careful, model).values, achieved.astype(float), rtol=1e-9)
    safe = np.abs(best) < 1e15
    np.testing.assert_allclose(
        regret.per_state[safe], (best - achieved)[safe].astype(float), atol=1e-6
    )
    assert regret.blame.sum() == pytest.approx(regret.total) and regret.total > 0.01


def test_a_slippery_lake_is_proved_by_merging_its_plateaus(monkeypatch):
    merges, merged = [], PerStateCertificate._bounds_on_quotient
    monkeypatch.setattr(
        PerStateCertificate,
        "_bounds_on_quotient",
        lambda *given: merges.append(1) or merged(*given),
    )
    cells = np.where(np.random.default_rng(0).random((60, 60)) < 0.06, "H", "F")
    cells[0, 0], cells[-1, -1] = "S", "G"
    model = gridworld("\n".join(map("".join, cells)), discount=1, slip=2 / 3)
    solution = solve(model)
    assert merges and solution.error_bound <= 1e-6
    assert solution.values.min() == 0 and solution.values.max() <= 1
    np.testing.assert_allclose(evaluate(solution, model).values, solution.values, atol=2e-6)
    # A discount this near 1 costs a policy of some thousand steps about 1e-7.
    nearly = solve(model.replace(discount=1 - 1e-10)).values
    np.testing.assert_allclose(solution.values, nearly, atol=1e-5)
