"""Errors suggest our keyword for another library's, and warnings point at the user's line."""

import pickle

import gymnasium as gym
import pytest
from pettingzoo import ParallelEnv

import planners
from bellmark.formatting import title_by_size
from mdp import (
    MDP,
    Chain,
    FileError,
    PolicyError,
    TabularPolicy,
    evaluate,
    gridworld,
    load,
    load_policy,
    worlds,
)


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
def test_another_librarys_keyword_gets_ours_suggested(function, theirs, ours):
    with pytest.raises(TypeError, match=f"no keyword '{theirs}'. Bellmark calls it '{ours}'"):
        function(**{theirs: 0.5})
    assert pickle.loads(pickle.dumps(function)) is function


@pytest.mark.parametrize("name", worlds.__all__)
def test_every_world_names_its_keywords(name):
    with pytest.raises(TypeError, match=f"{name} has no keyword 'colour'"):
        getattr(worlds, name)(colour=1)


@pytest.mark.parametrize(
    "given", [Chain([[1.0]]), gym.make("FrozenLake-v1"), "FrozenLake-v1", ParallelEnv()]
)
def test_a_table_of_actions_says_what_it_needs_for_a_model(given, tmp_path):
    policy, q_values = TabularPolicy([0]), [[0.0]]
    policy.save(tmp_path / "policy.csv")
    for door in (
        lambda: TabularPolicy([0], model=given),
        lambda: TabularPolicy.uniform(given),
        lambda: TabularPolicy.greedy(q_values, model=given),
        lambda: TabularPolicy.epsilon_greedy(q_values, 0.1, model=given),
        lambda: TabularPolicy.softmax(q_values, model=given),
        lambda: policy.to_dict(given),
        lambda: load_policy(tmp_path / "policy.csv", given),
    ):
        with pytest.raises(TypeError, match=f"an MDP or a Game, not {type(given).__name__}"):
            door()


@pytest.mark.parametrize(
    ("size", "begins"),
    [(1, "A 1-"), (8, "An 8-"), (11, "An 11-"), (110, "A 110-"), (18_000, "An 18,000-")],
)
def test_a_title_has_the_article_that_its_number_takes(size, begins):
    assert title_by_size(size, "model") == f"{begins}state model"


def test_learn_suggests_keywords_too():
    with pytest.raises(TypeError, match="calls it 'steps'"):
        planners.QLearning(worlds.forest()).learn(total_timesteps=10)


def test_a_warning_names_the_line_that_called(tmp_path):
    rows = [("left", "go", "Left", 1.0, 0.0), ("Left", "go", "left", 1.0, 0.0)]
    table = tmp_path / "model.csv"
    lines = ["state,action,next_state,probability,reward", *(",".join(map(str, x)) for x in rows)]
    table.write_text("\n".join(lines), "utf-8")
    with pytest.warns(UserWarning, match="spell them alike") as caught:
        load(table, discount=0.5)
    assert caught[0].filename == __file__


def test_a_table_with_an_action_for_each_step_is_named_for_that(tmp_path):
    model = worlds.forest()
    plan = planners.backward_induction(model, 3)
    with pytest.raises(PolicyError, match="an action for each step"):
        evaluate(plan.to_frame(), model, horizon=3)
    plan.save(tmp_path / "plan.csv")
    with pytest.raises(FileError, match="an action for each step"):
        load_policy(tmp_path / "plan.csv", model)
