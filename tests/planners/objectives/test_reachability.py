import itertools

import numpy as np
import pytest

from mdp import MDP, ConvergenceError, TabularPolicy, evaluate, from_gymnasium, worlds
from planners import reachability

LAKE = from_gymnasium("FrozenLake-v1", discount=0.5)


def test_frozen_lakes_known_probabilities():
    best = reachability(LAKE, 15)
    assert best.start_value == pytest.approx(14 / 17, abs=1e-12) and best.error_bound < 1e-9
    assert LAKE.chain(best).chance_of(15) == pytest.approx(14 / 17)
    soon = reachability(LAKE, 15, horizon=100)
    assert soon.start_value == pytest.approx(0.744190, abs=1e-6)
    assert evaluate(soon, LAKE, discount=1, horizon=100).mean == pytest.approx(soon.start_value)
    assert reachability(LAKE, [5, 7, 11, 12], minimize=True).start_value == 0
    assert reachability(LAKE, 15, avoid=14).start_value == 0


def test_a_start_in_the_goal_or_avoided_states():
    assert reachability(LAKE, 0, avoid=0, horizon=0).start_value == 1
    assert reachability(LAKE, np.ones(16, bool), minimize=True).values.tolist() == [1] * 16


def test_a_tiny_risk_keeps_its_digits():
    rows = [
        (s, p, t, q, 0) for s in range(30) for p in (0.1, 0.2) for t, q in [(s + 1, p), (-1, 1 - p)]
    ]
    model = MDP.from_transitions(rows, discount=1, start=0, terminal=[-1, 30])
    assert reachability(model, 30).start_value == pytest.approx(0.2**30, rel=1e-9, abs=0)
    least = reachability(model, 30, minimize=True).start_value
    assert least == pytest.approx(0.1**30, rel=1e-9, abs=0)


@pytest.mark.parametrize("seed", range(15))
def test_it_matches_the_best_and_worst_of_all_policies(seed):
    model = worlds.garnet(n_states=7, n_actions=2, branching=1 + seed % 2, seed=seed)
    model = model.replace(groups={"goal": [0], "bad": [1]})
    table = model.outcomes.matrix().toarray()[:, :7].reshape(7, 2, 7)

    def probabilities(actions):
        matrix = table[np.arange(7), actions]
        matrix[:2] = np.eye(7)[:2]
        return np.linalg.matrix_power(matrix, 2**20)[:, 0]

    every = np.array([probabilities(each) for each in itertools.product(range(2), repeat=7)])
    for minimize, wanted in (False, every.max(axis=0)), (True, every.min(axis=0)):
        found = reachability(model, "goal", avoid="bad", minimize=minimize)
        assert found.values == pytest.approx(wanted, abs=1e-8)
        assert probabilities(found.policy.actions) == pytest.approx(wanted, abs=1e-8)


@pytest.mark.parametrize("horizon", [None, 3])
def test_regret_is_the_distance_from_the_optimal_probability(horizon):
    rows = [
        ("s", a, to, p, 0)
        for a, q in [("safe", 0.9), ("risky", 0.6)]
        for to, p in [("goal", q), ("pit", 1 - q)]
    ]
    rows += [("goal", "safe", "s", 1, 5), ("pit", "safe", "s", 1, 0)]
    model = MDP.from_transitions(rows, discount=0.9, start="s")
    risky = {"s": "risky", "goal": "safe", "pit": "safe"}
    for minimize, regret in (False, 0.3), (True, 0):
        best = reachability(model, "goal", avoid="pit", minimize=minimize, horizon=horizon)
        assert best.regret(risky).total == pytest.approx(regret)
        assert best.regret(best.policy).total == pytest.approx(0)
    assert reachability(model, ["s", "goal", "pit"], horizon=horizon).regret(risky).total == 0


def test_a_probability_that_cannot_be_proved_is_refused():
    """The walk is drawn to the middle, and takes about 1e800 steps to reach either end."""
    up = np.r_[np.full(400, 0.99), 0.5, np.full(400, 0.01)]
    rows = [(s, 0, s + d, p, 0) for s in range(1, 800) for d, p in [(1, up[s]), (-1, 1 - up[s])]]
    model = MDP.from_transitions(rows, discount=1, start=400, terminal=[0, 800])
    with pytest.raises(ConvergenceError, match="chance_of"):
        reachability(model, [0])
    assert model.chain(TabularPolicy.uniform(model)).chance_of([0]) == pytest.approx(0.5)
