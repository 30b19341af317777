"""The textbook planners, checked iterate by iterate."""

import numpy as np
import pytest

from mdp import ConvergenceError, TabularPolicy, evaluate, from_gymnasium, worlds
from planners import (
    backward_induction,
    bellman_backup,
    greedy_policy,
    linear_program,
    policy_evaluation,
    policy_iteration,
    q_values,
    solve,
    value_iteration,
)
from support.shelf import arrays, corridor, rows, self_loop, tempting_detour


def dense(seed, discount=0.9):
    rng = np.random.default_rng(seed)
    probabilities, rewards = rng.dirichlet(np.ones(20), size=(20, 3)), rng.normal(size=(20, 3))
    return probabilities, rewards, arrays(probabilities, rewards, discount)


@pytest.mark.parametrize("in_place", [False, True])
def test_sweeps_are_the_textbooks(in_place):
    probabilities, rewards, model = dense(0)
    uniform = TabularPolicy.uniform(model)
    runs = {
        np.max: value_iteration(model, sweeps=5, in_place=in_place, record=True),
        np.mean: policy_evaluation(uniform, model, sweeps=5, in_place=in_place, record=True),
    }
    for combine, result in runs.items():
        values = np.zeros(20)
        assert len(result.history) == 6
        for iterate in result.history:
            np.testing.assert_allclose(iterate.values, values, atol=1e-13)
            old = values if in_place else values.copy()
            for s in range(20):
                values[s] = combine(rewards[s] + 0.9 * probabilities[s] @ old)
        assert (result.values == result.history[-1].values).all()


def test_q_values_bellman_backup_and_greedy_policy():
    probabilities, rewards, model = dense(1)
    values = np.arange(20.0)
    q = rewards + 0.9 * probabilities @ values
    np.testing.assert_allclose(q_values(values, model), q)
    np.testing.assert_allclose(bellman_backup(values, model), q.max(axis=1))
    np.testing.assert_allclose(bellman_backup(values, model, policy=[2] * 20), q[:, 2])
    assert (greedy_policy(values, model).actions == q.argmax(axis=1)).all()
    with pytest.raises(ValueError, match="finite"):
        q_values(values * np.nan, model)


def test_putermans_162_sweeps():
    solution = value_iteration(worlds.two_states(discount=0.95), tolerance=0.005)
    assert solution.iterations == 162
    assert solution.values == pytest.approx([-8.566505, -19.995077], abs=1e-6)


def test_the_car_rental_improves_four_times():
    solution = policy_iteration(worlds.car_rental(), initial=lambda cars: 0, record=True)
    actions = np.array([iterate.policy.actions for iterate in solution.history])
    assert (actions[1:] != actions[:-1]).sum(axis=1).tolist() == [318, 272, 79, 8]
    assert solution.history[0].values[0] == pytest.approx(407.178963)
    assert solution.iterations == 4


def test_ties_keep_the_current_action_and_then_take_the_lowest():
    model = arrays(np.ones((1, 3, 1)), [[0, 1, 1]], 0.9)
    assert [policy_iteration(model, initial=[a]).policy.actions[0] for a in range(3)] == [1, 1, 2]
    gambler = worlds.gambler(goal=8, win=0.3)
    tied = policy_iteration(gambler).optimal_actions
    assert [[gambler.action_labels[a] for a in np.flatnonzero(tied[s])] for s in (3, 5)] == [
        [1, 3]
    ] * 2


def test_policy_iteration_recovers_from_an_improper_policy():
    assert policy_iteration(corridor(), initial=[0, 0, -1]).values.tolist() == [-2, -1, 0]
    slippery = worlds.gridworld_4x3()
    stuck = policy_iteration(slippery, initial=lambda cell: "left")
    assert stuck.values == pytest.approx(solve(slippery).values)


def test_convergence_to_wrong_values_raises():
    with pytest.raises(ConvergenceError, match=r"state 'A' the value 1.*optimum is 0.*solve"):
        value_iteration(tempting_detour())
    stalling = rows(1, (0, "exit", 0, 1, -1, True), (0, "wait", 0, 1, 0))
    with pytest.raises(ConvergenceError, match="solve"):
        policy_iteration(stalling, initial={0: "exit"})
    swirl = rows(1, (0, 0, 1, 1, 0), (1, 0, 0, 1, 0))
    with pytest.raises(ConvergenceError, match="solve"):
        value_iteration(swirl, initial=[1, -1])


@pytest.mark.parametrize("planner", [solve, value_iteration, policy_iteration, linear_program])
def test_a_tolerance_is_met_or_refused(planner):
    for model, value in (self_loop(1e9, 0.99), 1e11), (self_loop(1, 0.999999), 1 / (1 - 0.999999)):
        solution = planner(model)
        assert abs(solution.values[0] - value) <= solution.error_bound
        assert 1e-6 < solution.error_bound < 1e-8 * value
        with pytest.raises(ConvergenceError, match="out of reach"):
            planner(model, tolerance=1e-9)
    assert planner(dense(2)[2], tolerance=1e-11).error_bound <= 1e-11
    with pytest.raises(ConvergenceError):
        planner(self_loop(1e308, 0.99))
    with pytest.raises(ValueError, match="tolerance"):
        planner(model, tolerance=0)


def test_value_iteration_stops_if_convergence_is_too_slow():
    with pytest.raises(ConvergenceError, match="use solve"):
        value_iteration(self_loop(1, 1 - 1e-10))


@pytest.mark.parametrize("planner", [solve, value_iteration, policy_iteration, linear_program])
def test_an_unbounded_total_names_its_cycle(planner):
    stay = [(0, "stay", 0, 1, 1), (0, "go", 0, 0.5, 0), (0, "go", 1, 0.5, 0)]
    model = rows(1, *stay, (1, "go", 0, 0.5, 4), (1, "go", 1, 0.5, 4))
    with pytest.raises(
        ConvergenceError, match=r"unbounded.*0 \(action 'stay'\) -> 0.*average_reward"
    ):
        planner(model)
    with pytest.raises(ConvergenceError, match=r"undefined.*'a' \(action 0\) -> 'b'"):
        planner(rows(1, ("a", 0, "b", 1, 1), ("b", 0, "a", 1, -1)))


def test_the_policy_makes_progress_where_a_self_loop_ties():
    lake = worlds.frozen_lake(slippery=False, discount=1)
    values = solve(lake).values
    for policy in solve(lake), value_iteration(lake, sweeps=20), greedy_policy(values, lake):
        assert evaluate(policy, lake).mean == 1
    pointless = rows(1, (0, 0, 0, 1, 0), (0, 1, 1, 1, 0), (1, 0, 1, 1, 0), (1, 1, 1, 1, 0, True))
    assert evaluate(solve(pointless), pointless).finish_chance == 1


def test_backward_induction_with_final_values():
    probabilities, rewards, model = dense(3)
    expected = final = np.arange(20.0)
    plan = backward_induction(model, 4, final_values=final)
    for step in reversed(range(4)):
        q = rewards + 0.9 * probabilities @ expected
        expected = q.max(axis=1)
        np.testing.assert_allclose(plan.values[step], expected, atol=plan.error_bound)
        assert [plan.policy(s, step=step) for s in range(20)] == q.argmax(axis=1).tolist()
    assert plan.regret(plan.policy).total == 0
    regret = plan.regret(TabularPolicy.uniform(model))
    assert regret.blame.sum() == pytest.approx(regret.total) and regret.total > 1


def test_the_linear_programs_occupancy_is_its_dual_solution():
    probabilities, rewards, model = dense(4)
    solution = linear_program(model)
    inflow = model.start + 0.9 * np.einsum("sa,sat->t", solution.occupancy, probabilities)
    np.testing.assert_allclose(solution.occupancy.sum(axis=1), inflow)
    assert (solution.occupancy * rewards).sum() == pytest.approx(solution.start_value)


def test_what_cannot_fit_in_memory_is_refused_before_it_starts():
    model = worlds.forest(ages=100_000, discount=0.999999)
    for work in (
        lambda: value_iteration(model, record=True),
        lambda: value_iteration(model, sweeps=10**8, record=True),
        lambda: policy_evaluation(TabularPolicy.uniform(model), model, sweeps=10**8, record=True),
        lambda: backward_induction(model, 10**8),
    ):
        with pytest.raises(ValueError, match="GB of memory"):
            work()


def test_blame_for_stalling():
    regret = solve(from_gymnasium("FrozenLake-v1", discount=1)).regret(lambda state: 3)
    assert regret.total == pytest.approx(14 / 17) == regret.blame[0] == regret.blame.sum()


def test_a_tied_action_is_never_a_mistake():
    taxi = from_gymnasium("Taxi-v4", discount=0.99, mask=False)
    solution = solve(taxi)
    tied = solution.optimal_actions
    assert (tied.sum(axis=1) > 1).sum() == 200
    regret = solution.regret(tied / tied.sum(axis=1, keepdims=True))
    assert regret.total == 0 and not regret.blame.any()


def test_regret_is_against_the_optimum_even_from_an_inexact_solution():
    cliff = from_gymnasium("CliffWalking-v1", discount=0.99)
    regret = value_iteration(cliff, sweeps=2).regret(lambda state: 0)
    assert regret.total == pytest.approx(87.752102) == regret.blame.sum()
    assert evaluate(lambda state: 0, cliff).finish_chance == 0
