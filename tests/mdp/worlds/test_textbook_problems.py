"""The worlds that are not grids, against the answers in their books."""

from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose

from mdp import evaluate, worlds
from planners import average_reward, backward_induction, policy_iteration, solve, value_iteration


def choices(result, model):
    return list(result.policy.to_dict(model).values())


def test_car_rental():
    model = worlds.car_rental()
    solution = policy_iteration(model, initial=lambda cars: 0, record=True)
    for cars, value in {
        (0, 0): 421.414063,
        (20, 20): 636.989607,
        (10, 10): 574.948324,
        (20, 0): 554.947706,
        (0, 20): 567.768509,
    }.items():
        assert solution.values[model.index(cars)] == pytest.approx(value, abs=2e-6)
    moves = np.reshape(choices(solution, model), (21, 21))
    assert moves[20].tolist() == [5, 5, 5, 5, 4, 4, 3, 3, 3, 3, 2, 2, 2, 2, 2, 1, 1, 1, 0, 0, 0]
    assert moves[0].tolist() == [0] * 8 + [-1, -1, -2, -2, -2, -3, -3, -3, -3, -3, -4, -4, -4]
    policies = [iterate.policy.actions for iterate in solution.history]
    changes = [np.count_nonzero(old != new) for old, new in pairwise(policies)]
    assert [count for count in changes if count] == [318, 272, 79, 8]
    never_move = evaluate(lambda cars: 0, model).values
    assert_allclose(never_move[[0, -1]], [407.178963, 611.403436], atol=1e-6)


@pytest.mark.parametrize(
    ("win", "values"),
    [
        (0.4, [0.00206562, 0.04346350, 0.16, 0.4, 0.40309844, 0.64, 0.96433297]),
        (0.25, [0.00007286, 0.00708502, 0.0625, 0.25, 0.25021858, 0.4375, 0.83797239]),
        (0.55, [0.18181818, 0.86556937, 0.99337409, 0.99995610, 0.99996408, 0.99999971, 1]),
    ],
)
def test_gambler(win, values):
    solution = solve(worlds.gambler(win=win), tolerance=1e-9)
    assert_allclose(solution.values[[1, 10, 25, 50, 51, 75, 99]], values, atol=1e-8)


def test_gamblers_stakes_tie():
    optimal = solve(worlds.gambler(), tolerance=1e-10).optimal_actions
    assert (np.flatnonzero(optimal[51]) + 1).tolist() == [1, 49]
    assert (np.flatnonzero(optimal[64]) + 1).tolist() == [11, 14, 36]


@pytest.mark.parametrize(("length", "left", "mean_steps"), [(5, 0, 9), (19, -1, 100)])
def test_random_walks(length, left, mean_steps):
    score = evaluate(lambda state: "step", worlds.random_walk(length=length, left_reward=left))
    assert_allclose(score.values[1:-1], np.linspace(left, 1, length + 2)[1:-1], atol=1e-12)
    assert score.occupancy.sum() == pytest.approx(mean_steps)


def stick_on_20(hand):
    return "stick" if hand == "natural" or hand[0] >= 20 else "hit"


@pytest.mark.parametrize(
    ("naturals", "best", "cautious"), [(True, -0.043113, -0.350111), (False, -0.046556, -0.353554)]
)
def test_blackjack_values(naturals, best, cautious):
    model = worlds.blackjack(naturals=naturals)
    score = evaluate(stick_on_20, model)
    assert score.values[model.index((13, 2, 1))] == pytest.approx(-0.277204, abs=1e-6)
    assert score.mean == pytest.approx(cautious, abs=1e-6)
    assert model.start @ solve(model).values == pytest.approx(best, abs=2e-6)


def test_blackjack_policy():
    model = worlds.blackjack()
    policy = solve(model).policy.to_dict(model)
    least_to_stick = {
        0: [17, 13, 13, 12, 12, 12, 17, 17, 17, 17],
        1: [19, 18, 18, 18, 18, 18, 18, 18, 19, 19],
    }
    del policy["natural"]
    for (total, dealer, ace), action in policy.items():
        assert action == ("stick" if total >= least_to_stick[ace][dealer - 1] else "hit")


def test_blackjack_policy_plays_on_gymnasium():
    score = evaluate(solve(worlds.blackjack()).policy, "Blackjack-v1", episodes=4_000, seed=0)
    assert score.mean == pytest.approx(-0.043113, abs=0.05)  # Over three standard errors.


def test_access_control():
    model = worlds.access_control()
    result = average_reward(model)
    assert model.n_states == 44
    assert result.gain == pytest.approx(2.747642, abs=2e-6)
    for (free, priority), action in result.policy.to_dict(model).items():
        accepts = free >= {8: 1, 4: 1, 2: 4, 1: 11}[priority]
        assert action == ("accept" if accepts else "reject")


@pytest.mark.parametrize(
    ("discount", "values", "action"),
    [(0.5, [9, -2], "b"), (0.9, [1, -10], "b"), (0.95, [-60 / 7, -20], "a")],
)
def test_two_states(discount, values, action):
    model = worlds.two_states(discount=discount)
    solution = solve(model)
    assert_allclose(solution.values, values, atol=1e-6)
    assert choices(solution, model)[0] == action


def test_two_states_after_162_sweeps():
    values = value_iteration(worlds.two_states(), sweeps=162).values
    assert_allclose(values, [-8.566505, -19.995077], atol=1e-6)


def test_inventory():
    model = worlds.inventory()
    assert model.rewards[model.available].tolist() == [0, -1, -2, -5, 5, 0, -3, 6, -1, 5]
    plan = backward_induction(model.replace(discount=1), 3)
    sixteenths = [[67, 129, 194, 227], [32, 100, 160, 168], [0, 80, 96, 80], [0, 0, 0, 0]]
    assert_allclose(16 * plan.values, sixteenths)
    assert [plan.policy(0, step=step) for step in range(3)] == [3, 2, 0]
    solution, average = solve(model), average_reward(model)
    assert_allclose(solution.values, [17.5318, 21.7213, 25.4442, 27.5318], atol=5e-5)
    assert average.gain == pytest.approx(97 / 44, abs=1e-6)
    assert choices(solution, model) == choices(average, model) == [3, 0, 0, 0]


def test_taxicab():
    model = worlds.taxicab()
    assert model.rewards[model.available].tolist() == [8, 2.75, 4.25, 16, 15, 7, 4, 4.5]
    solution, average = solve(model), average_reward(model)
    assert_allclose(solution.values, [121.653471, 135.306276, 122.836903], atol=2e-6)
    assert average.gain == pytest.approx(1588 / 119, abs=1e-6)
    assert choices(solution, model) == choices(average, model) == ["stand"] * 3


@pytest.mark.parametrize(("town", "switch"), [("B", 0.139), ("C", 0.524), ("A", 0.789)])
def test_taxicab_switches_to_the_stand_as_the_discount_rises(town, switch):
    for discount, action in [(switch - 0.002, "cruise"), (switch + 0.002, "stand")]:
        model = worlds.taxicab(discount=discount)
        assert solve(model).policy.to_dict(model)[town] == action


def test_automobile_replacement():
    model = worlds.automobile_replacement()
    solution, average = solve(model), average_reward(model)
    assert average.gain == pytest.approx(-150.945836, abs=2e-6)
    assert choices(average, model) == ["buy 12"] * 2 + ["keep"] * 23 + ["buy 12"] * 15
    assert choices(solution, model) == ["buy 12"] * 3 + ["keep"] * 23 + ["buy 12"] * 14
    values = [solution.values[model.index(age)] for age in (1, 4, 12, 16, 40)]
    assert_allclose(values, [-3924.709, -4331.634, -4784.709, -4945.679, -5304.709], atol=5e-4)


def test_forest():
    model = worlds.forest()
    assert_allclose(solve(model).values, [26.244, 29.484, 33.484], atol=1e-6)
    patient = solve(worlds.forest(discount=0.96))
    assert_allclose(patient.values, [74.6496, 78.1056, 82.1056], atol=1e-6)
    assert choices(patient, model) == ["wait"] * 3
    assert average_reward(model).gain == pytest.approx(3.24, abs=1e-6)
    by_steps_taken = [[2.6973, 5.9373, 9.9373], [0.81, 3.24, 7.24], [0, 1, 4], [0, 0, 0]]
    assert_allclose(backward_induction(model, 3).values, by_steps_taken)


@pytest.mark.parametrize(
    ("version", "start", "gain", "discounted", "in_20_steps"),
    [
        ("strehl", [0, 0.5, 0.5, 0, 0, 0], 72900 / 109, 6137.931464, 3653.374456),
        ("osband", [1, 0, 0, 0, 0, 0], 7203 / 16805, 4.669300, 3.397264),
    ],
)
def test_river_swim(version, start, gain, discounted, in_20_steps):
    model = worlds.river_swim(version=version)
    solution, plan = solve(model), backward_induction(model.replace(discount=1), 20)
    assert model.start.tolist() == start
    assert choices(solution, model) == ["right"] * 6
    assert solution.values[0] == pytest.approx(discounted, abs=2e-6)
    assert plan.values[0, 0] == pytest.approx(in_20_steps, abs=1e-6)
    assert average_reward(model).gain == pytest.approx(gain, abs=1e-6)
