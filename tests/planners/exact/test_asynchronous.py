"""Asynchronous value iteration."""

import numpy as np
import pytest

from mdp import gridworld, worlds
from planners import bellman_backup, solve, value_iteration


@pytest.mark.parametrize("order", ["turns", "priority", [4, 0, 4, 2]])
def test_each_backup_matches_a_direct_implementation(order):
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
