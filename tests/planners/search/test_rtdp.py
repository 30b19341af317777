import numpy as np
import pandas as pd
import pytest

from mdp import MDP, ModelError, PolicyError, evaluate, from_gymnasium, worlds
from planners import RTDP, QLearning, solve


@pytest.mark.parametrize(
    ("name", "discount", "optimum"),
    [("FrozenLake-v1", 0.99, 0.542026), ("CliffWalking-v1", 1, -13), ("Taxi-v4", 1, 7.93)],
)
def test_rtdp_reaches_the_optimum_from_above(name, discount, optimum):
    model = from_gymnasium(name, discount=discount)
    best, agent = solve(model).values, RTDP(model, seed=0)
    for steps in (0, 100, 300_000):
        assert (agent.learn(steps, total=10**6).values() >= best - 1e-5).all()
    assert evaluate(agent, model).mean == pytest.approx(optimum, abs=1e-6)
    assert agent.values() @ model.start == pytest.approx(optimum, abs=1e-4)


def test_a_tight_initial_bound_leaves_most_states_unvisited():
    model = worlds.windy_gridworld()
    close = solve(model).values + 0.25

    def touched(agent):
        before = agent.values()
        return np.count_nonzero(agent.learn(50_000).values() != before)

    assert touched(RTDP(model, seed=0, initial=close)) <= 20
    assert touched(RTDP(model, seed=0)) > 50


def test_an_unsuitable_problem_or_setting_is_refused():
    with pytest.raises(ValueError, match="needs an MDP"):
        RTDP("FrozenLake-v1")
    with pytest.raises(ValueError, match="pass initial="):
        RTDP(worlds.forest(discount=1))
    with pytest.raises(ValueError, match="3 of them"):
        RTDP(worlds.forest(), initial=[1, 2])


@pytest.mark.parametrize("learner", [RTDP, QLearning])
@pytest.mark.parametrize("observations", [[-1], [11], (2, 0), [0.5]])
def test_values_are_read_only_at_the_indices_of_states(learner, observations):
    agent = learner(worlds.gridworld_4x3())
    for read in (agent.values, agent.q_values):
        with pytest.raises(PolicyError):
            read(observations)


def test_initial_values_are_matched_by_label():
    model = MDP.from_transitions([("a", 0, "b", 1.0, 1.0), ("b", 0, "a", 1.0, 1.0)], discount=0.5)
    for initial in ({"b": 7, "a": 5}, pd.Series([7, 5], index=["b", "a"]), pd.Series([5, 7])):
        assert RTDP(model, initial=initial).values().tolist() == [5, 7]
    with pytest.raises(ModelError, match="no entry for state 'a'"):
        RTDP(model, initial={"b": 7})
