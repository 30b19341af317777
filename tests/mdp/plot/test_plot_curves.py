"""Learning curves, from each form that runs may be given in."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

from mdp import plot, worlds
from planners import QLearning, solve


@pytest.fixture
def ax():
    return Figure().add_subplot()


@pytest.mark.parametrize(
    ("curve", "means"),
    [
        ([3, 1], [3, 1]),
        (pd.Series([3, 1, 2]), [3, 1, 2]),
        (np.array([[3, 1, 2], [5, 5, 0]]), [4, 3, 1]),
        ([[3, 1], pd.Series([5, 5, 0]), [1]], [3, 3, 0]),
        (([1, 2, 3], [5, 5, 0]), [5, 5, 0]),
        ([range(1, 4), [5, 5, 0]], [5, 5, 0]),
    ],
)
def test_a_run_may_be_only_its_episodes_scores(curve, means, ax):
    plot.learning_curves({"a": curve}, against="episodes", ax=ax)
    assert_allclose(ax.lines[0].get_xydata(), list(enumerate(means, 1)))


def test_two_runs_are_not_mistaken_for_steps_and_scores(ax):
    with pytest.raises(ValueError, match=r'steps go back.*against="episodes"'):
        plot.learning_curves({"a": [[3, 1, 2], [5, 5, 0]]}, ax=ax)
    with pytest.raises(TypeError, match="reference must be a number, not a Solution"):
        plot.learning_curves({"a": ([0], [1])}, reference=solve(worlds.forest()), ax=ax)


def test_smoothing_is_each_runs_trailing_mean(ax):
    scores = [[0, 2, 4, np.nan, 8, -np.inf, 1, 1, 3]]
    plot.learning_curves({"a": (range(9), scores)}, smooth=2, ax=ax)
    assert_allclose(ax.lines[0].get_ydata(), [0, 1, 3, np.nan, 8, np.nan, np.nan, 1, 2])
    assert ax.get_ylabel() == "return, mean of the last 2"


@pytest.mark.parametrize(
    "curve",
    [
        ([0, 1, 2, 3], [[0, 1, 2], [4, 5, 6, 7]]),
        [([0, 2], [0, 2]), ([0, 1, 1, 3], [4, 4, 6, 7])],
        ([[0, 2], [0, 1, 3]], [[0, 2], [4, 5, 7]]),
    ],
)
def test_a_run_that_has_ended_is_not_extended(curve, ax):
    faint, solid = plot.learning_curves({"a": curve}, ax=ax).lines
    assert_allclose(faint.get_xydata(), [[0, 2], [1, 3], [2, 4], [3, 7]])
    assert_allclose(solid.get_ydata(), [2, 3, 4, np.nan])


def test_agents_are_drawn_by_their_episodes():
    world = worlds.gridworld_4x3()
    agents = [QLearning(world, seed=seed).learn(episodes=30) for seed in range(2)]
    first, second, third = Figure().subplots(3)
    plot.learning_curves(agents, against="episodes", smooth=5, ax=first)
    expected = sum(a.metrics["return"].rolling(5, min_periods=1).mean() for a in agents) / 2
    assert_allclose(first.lines[0].get_xydata(), np.c_[1:31, expected], atol=1e-12)
    plot.learning_curves({"one": agents[0].metrics}, ax=second)
    assert_allclose(second.lines[0].get_xydata(), agents[0].metrics[["step", "return"]])
    with pytest.raises(ValueError, match="differ in their settings"):
        plot.learning_curves([*agents, QLearning(world, epsilon=0.5)], ax=third)
    with pytest.raises(ValueError, match="no episode"):
        plot.learning_curves(QLearning(world), ax=third)
