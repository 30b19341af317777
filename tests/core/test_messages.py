"""Other libraries' words are answered with ours, and warnings point at the user's line."""

import pickle
import random

import pytest

import planners
from mdp import MDP, evaluate, gridworld, worlds


@pytest.mark.parametrize(
    ("function", "theirs", "ours"),
    [
        (gridworld, "gamma", "discount"),
        (gridworld, "noise", "slip"),
        (MDP.from_arrays, "beta", "discount"),
        (worlds.forest, "gamma", "discount"),
        (evaluate, "n_eval_episodes", "episodes"),
        (planners.solve, "epsilon", "tolerance"),
        (planners.value_iteration, "max_iter", "sweeps"),
        (planners.td_evaluation, "alpha", "step_size"),
    ],
)
def test_their_word_is_answered_with_ours(function, theirs, ours):
    with pytest.raises(TypeError, match=f"no keyword '{theirs}'. Bellmark calls it '{ours}'"):
        function(**{theirs: 0.5})
    assert pickle.loads(pickle.dumps(function)) is function


def test_learn_answers_too():
    with pytest.raises(TypeError, match="calls it 'steps'"):
        planners.QLearning(worlds.forest()).learn(total_timesteps=10)


def test_a_warning_names_the_line_that_called():
    draws = random.Random(0)
    with pytest.warns(UserWarning, match="one draw") as caught:
        MDP.from_function(0, ["a"], lambda s, a: [(0, 1.0, draws.random())], discount=0.5)
    assert caught[0].filename == __file__
