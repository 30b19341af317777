"""Asynchronous value iteration, and linear TD off the policy."""

import numpy as np
import pytest

from mdp import MDP, ConvergenceError, TabularPolicy, evaluate, gridworld, worlds
from planners import bellman_backup, linear_td_evaluation, solve, value_iteration


@pytest.mark.parametrize("order", ["turns", "priority", [4, 0, 4, 2]])
def test_each_backup_is_the_one_that_a_student_would_make(order):
    model = worlds.garnet(n_states=7, n_actions=3, branching=3, discount=0.9)
    run, values = value_iteration(model, order=order, backups=60, record=True), np.zeros(7)
    for k, iterate in enumerate(run.history[1:]):
        ahead = bellman_backup(values, model)
        if order == "priority":
            state = np.abs(ahead - values).argmax()
        else:
            state = k % 7 if order == "turns" else order[k % 4]
        values[state] = ahead[state]
        assert iterate.values == pytest.approx(values, abs=1e-12)
    assert (run.iterations, len(run.history)) == (60, 61)
    assert (
        value_iteration(model, order=order, backups=60).values.tolist() == iterate.values.tolist()
    )
    assert np.abs(run.values - solve(model).values).max() <= run.error_bound


@pytest.mark.parametrize("order", ["turns", "priority"])
def test_it_converges_within_its_bound(order):
    trapped = gridworld(["S.G#."], discount=1, step_reward=-1)
    others = worlds.gambler(goal=20), worlds.forest(discount=0), worlds.inventory(discount=0.999)
    for model in (trapped, worlds.gridworld_4x3(), worlds.frozen_lake(), *others):
        run = value_iteration(model, order=order, tolerance=1e-6)
        assert run.error_bound <= 1e-6
        assert run.values == pytest.approx(solve(model, tolerance=1e-7).values, abs=1.1e-6)


def test_priority_spreads_a_reward_with_one_backup_a_state():
    corridor = gridworld(["S" + "." * 20 + "G"], discount=0.9)
    assert value_iteration(corridor, order="priority").iterations == 21
    assert value_iteration(corridor, order="turns").iterations == 21 * 21
    first = value_iteration(worlds.gridworld_4x4(), order="priority", backups=2).values
    assert np.flatnonzero(first).tolist() == [1, 2]  # All tie, and the first go first.


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"order": "prioritized"}, "Did you mean 'priority'"),
        ({"order": [0, 1]}, "leaves out state 2"),
        ({"order": [], "backups": 1}, "leaves out"),
        ({"order": "turns", "sweeps": 3}, "pass backups"),
        ({"backups": 3, "tolerance": 0.1}, "not both"),
    ],
)
def test_an_order_that_cannot_work_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        value_iteration(worlds.forest(), **options)


@pytest.mark.parametrize("trace_decay", [0, 0.5])
def test_off_policy_linear_td_finds_the_targets_values_with_a_feature_a_state(trace_decay):
    model = worlds.forest(discount=0.7).replace(features=np.eye(3))
    target = TabularPolicy([[0.9, 0.1]] * 3, model=model)
    options = {"behavior": TabularPolicy.uniform(model), "trace_decay": trace_decay, "seed": 0}
    estimate = linear_td_evaluation(target, model, steps=400_000, **options)
    assert estimate.values == pytest.approx(evaluate(target, model).values, rel=0.05)


def test_one_off_policy_step_by_hand():
    rows = [(0, "go", 0, 1.0, 3.0), (0, "idle", 0, 1.0, 0.0)]
    model = MDP.from_transitions(rows, discount=0.5).replace(features=[[2]])
    options = {"behavior": [[0.25, 0.75]], "initial_weights": [1], "step_size": 0.125}
    ends = {
        linear_td_evaluation({0: "go"}, model, steps=1, seed=seed, **options).weights[0]
        for seed in range(12)
    }
    assert ends == {1, 1 + 0.125 * 4 * (3 + 0.5 * 2 - 2) * 2}


def test_bairds_weights_end_in_an_error_that_says_why():
    baird, options = worlds.baird(), {"initial_weights": np.ones(8), "step_size": 0.1, "seed": 0}
    with pytest.raises(ConvergenceError, match="off-policy"):
        linear_td_evaluation([1] * 7, baird, behavior=[[6 / 7, 1 / 7]] * 7, steps=10**6, **options)
