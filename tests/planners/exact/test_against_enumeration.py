"""Every planner against the values of all policies, computed in exact arithmetic."""

import math

import numpy as np
import pytest

from mdp import ConvergenceError, evaluate
from planners import average_reward, linear_program, policy_iteration, solve, value_iteration
from support.oracle import distance, random_oracle

SEEDS = 60
TEXTBOOK = [
    value_iteration,
    lambda model: value_iteration(model, in_place=True),
    policy_iteration,
    lambda model: policy_iteration(model, evaluation_sweeps=20),
]


def check_guarantee(solution, oracle, best):
    achieved = oracle.values(solution.policy.to_dict(solution.model))
    for state in oracle.states:
        assert distance(solution.values[state], best[state]) <= solution.error_bound
        assert distance(achieved[state], best[state]) <= 2 * solution.error_bound
    size = max((abs(x) for x in best.values() if math.isfinite(x)), default=0)
    assert solution.error_bound <= 1e-6 or size > 1e5


@pytest.mark.parametrize("discount", [0, 0.5, 0.9, 0.99])
def test_discounted_planners_meet_their_error_bounds(discount):
    for seed in range(SEEDS):
        oracle = random_oracle(seed, discount)
        every = oracle.all_values()
        best = {s: max(values[s] for values in every) for s in oracle.states}
        model = oracle.model()
        for planner in [solve, linear_program, *TEXTBOOK]:
            solution = planner(model)
            check_guarantee(solution, oracle, best)
            for policy, values in zip(oracle.policies(), every, strict=True):
                if values == best:
                    for state, action in policy.items():
                        assert solution.optimal_actions[state, model.action_labels.index(action)]


@pytest.mark.parametrize("discount", [0.9, 0.9999, 1 - 1e-7, 1 - 1e-11])
def test_bounds_hold_far_from_convergence_and_near_discount_one(discount):
    for seed in range(SEEDS):
        oracle = random_oracle(seed, discount)
        every, model = oracle.all_values(), oracle.model()
        for solution in solve(model), value_iteration(model, sweeps=seed % 4):
            achieved = oracle.values(solution.policy.to_dict(model))
            for state in oracle.states:
                best = max(values[state] for values in every)
                assert distance(solution.values[state], best) <= solution.error_bound
                assert distance(achieved[state], best) <= 2 * solution.error_bound


def test_undiscounted_planners_meet_their_error_bounds_or_raise():
    solved = refused = 0
    for seed in range(5 * SEEDS):
        oracle = random_oracle(seed, 1)
        every, model = oracle.all_values(), oracle.model()
        numbers = [x for values in every for x in values.values()]
        try:
            solution = solve(model)
        except ConvergenceError as error:
            assert "cycle" in str(error)
            assert (
                math.inf in numbers if "unbounded" in str(error) else any(x != x for x in numbers)
            )
            refused += 1
            continue
        assert math.inf not in numbers
        best = {
            s: max((v[s] for v in every if v[s] == v[s]), default=-math.inf) for s in oracle.states
        }
        check_guarantee(solution, oracle, best)
        check_guarantee(linear_program(model), oracle, best)
        solved += 1
        for planner in TEXTBOOK:
            try:
                check_guarantee(planner(model), oracle, best)
            except ConvergenceError as error:
                assert "Use solve" in str(error)
                assert any(row[4] >= 0 and row[2] != "end" for row in oracle.rows)
    assert solved > 2 * SEEDS and refused > SEEDS / 2


@pytest.mark.parametrize("discount", [0.9, 1])
def test_exact_scores_and_blame(discount):
    for seed in range(2 * SEEDS):
        oracle = random_oracle(seed, discount)
        model = oracle.model()
        try:
            solution = solve(model)
        except ConvergenceError:
            solution = None
        for policy in list(oracle.policies())[:: 1 + seed % 7][:4]:
            expected = [float(x) for _, x in sorted(oracle.values(policy).items())]
            scale = np.abs(model.rewards).max()
            values = evaluate(policy, model).values
            np.testing.assert_allclose(values, expected, rtol=1e-12, atol=1e-12 * scale)
            if solution is not None and math.isfinite((regret := solution.regret(policy)).total):
                assert regret.blame.sum() == pytest.approx(regret.total, abs=1e-11 * scale)


def test_average_reward_is_the_best_gain_in_every_state():
    for seed in range(2 * SEEDS):
        oracle = random_oracle(seed, 1)
        model = oracle.model()
        result, close = average_reward(model), 1e-11 * np.abs(model.rewards).max() + 1e-25
        every = [oracle.gains(policy) for policy in oracle.policies()]
        policy = result.policy.to_dict(model)
        transitions, rewards = oracle.chain(policy)
        for s, achieved in oracle.gains(policy).items():
            assert distance(result.gain[s], max(gains[s] for gains in every)) <= close
            assert distance(result.gain[s], achieved) <= close
            next_bias = sum(transitions[s][t] * result.bias[t] for t in oracle.states)
            assert distance(result.gain[s] + result.bias[s], rewards[s] + next_bias) <= close


def test_average_reward_regret_is_the_difference_of_gains():
    for seed in range(SEEDS):
        oracle = random_oracle(seed, 1)
        model = oracle.model()
        result, close = average_reward(model), 1e-9 * np.abs(model.rewards).max() + 1e-25
        assert result.start_value == result.start_gain
        assert result.regret(result.policy).total <= close
        every = [oracle.gains(policy) for policy in oracle.policies()]
        for policy, gains in zip(oracle.policies(), every, strict=True):
            regret = result.regret(policy)
            for s in oracle.states:
                best = max(other[s] for other in every)
                assert distance(regret.per_state[s], best - gains[s]) <= close
            assert abs(regret.blame.sum() - regret.total) <= close
