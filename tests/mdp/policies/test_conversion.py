import itertools

import numpy as np
import pandas as pd
import pytest

from mdp import (
    MDP,
    Policy,
    PolicyError,
    TabularPolicy,
    as_policy,
    evaluate,
    from_gymnasium,
    gridworld,
    worlds,
)
from planners import solve

ROWS = [
    ("home", "rest", "home", 1, 1),
    ("home", "work", "office", 1, 0),
    ("office", "work", "retired", 1, 6),
]
MODEL = MDP.from_transitions(ROWS, discount=0.5, start="home", terminal=["retired"])
WORK = {"home": "work", "office": "work"}


class Fixed(Policy):
    def __init__(self, row):
        self.row = row

    def probabilities(self, observations, context):
        assert not MODEL.terminal[observations].any()
        return np.tile(self.row, (len(observations), 1))


class Acting(Policy):
    def __init__(self, action):
        self.action = action

    def act(self, observations, context):
        return np.full(len(observations), self.action)


@pytest.mark.parametrize(
    "policy",
    [WORK, WORK.get, [1, 1, -1], np.array([[0, 1], [0, 1], [0, 0]]), Fixed([0, 1]), solve(MODEL)],
)
def test_every_form_of_a_policy_scores_the_same(policy):
    assert evaluate(policy, MODEL).mean == 3
    assert evaluate(policy, MODEL, episodes=3).mean == 3


def test_a_dict_may_mix_actions():
    mixed = {"home": {"rest": 0.5, "work": 0.5}, "office": {"work": 1.0}}
    assert evaluate(mixed, MODEL).mean == pytest.approx(8 / 3)
    assert as_policy(mixed, MODEL).to_dict(MODEL) == mixed


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ([0, 0, 0], "state 'office'.*action 'rest'.*not available"),
        (Fixed([0.5, 0.5]), "state 'office'.*action 'rest'.*not available"),
        (Acting(0), "state 'office'.*action 'rest'.*not available"),
        (Acting(0.5), "the integers from 0 to 1"),
        (Acting(2), "the integers from 0 to 1"),
        (Fixed([0, 0.9]), "sum to 1"),
        (Fixed([np.nan, 1]), "sum to 1"),
        (Fixed([1]), "a column for each action"),
        ([1, 1], "shape"),
        ([1, 2, 0], "actions are 0 to 1"),
        ([1, 0.5, 0], "not an action"),
        ([1, -1, -1], "state 'office'"),
        ({"home": "work"}, "no action for state 'office'"),
        ({**WORK, "hom": "rest"}, "Did you mean 'home'"),
        ({**WORK, "home": "wrok"}, "Did you mean 'work'"),
        ("work", "not a policy"),
        (Policy(), "must define"),
    ],
)
def test_a_bad_policy_is_refused_by_name(policy, message):
    with pytest.raises(PolicyError, match=message):
        evaluate(policy, MODEL.replace(start={"home": 0.5, "office": 0.5}), seed=0)


@pytest.mark.parametrize("problem", [worlds.gridworld_4x4(), "FrozenLake-v1"])
def test_a_random_function_is_refused(problem):
    rng = np.random.default_rng(0)
    actions = list(getattr(problem, "action_labels", range(4)))
    with pytest.raises(PolicyError, match="asked twice"):
        evaluate(lambda state: actions[rng.integers(4)], problem)


def test_a_table_follows_its_labels_to_another_model():
    arrays = {"discount": 0.5, "layout": "state_first"}
    stay = np.repeat(np.eye(2)[:, None], 3, axis=1)
    first = MDP.from_arrays(stay, [0, 0], state_labels="xy", action_labels="abc", **arrays)
    second = MDP.from_arrays(stay, [0, 0], state_labels="yx", action_labels="bca", **arrays)
    for table in [0, 1], np.eye(3)[:2]:
        policy = TabularPolicy(table, model=first)
        assert as_policy(policy, second).to_dict(second) == policy.to_dict(first)
        assert policy.to_dict(second) == policy.to_dict(first)
    other = MDP.from_arrays(stay, [0, 0], state_labels="pq", action_labels="abc", **arrays)
    with pytest.raises(PolicyError, match="by position"):
        as_policy(policy, other)
    with pytest.raises(PolicyError, match="by position"):
        policy.to_dict(other)
    frame = pd.DataFrame(np.eye(3)[:2], index=["x", "y"], columns=["a", "b", "c"])
    assert TabularPolicy(frame).to_dict(second) == {"x": {"a": 1}, "y": {"b": 1}}


def test_a_grid_policy_is_not_played_with_another_order_of_moves():
    policy = solve(gridworld("SFFF\nFHFH\nFFFH\nHFFG", discount=0.9)).policy
    for problem in "FrozenLake-v1", from_gymnasium("FrozenLake-v1", discount=0.9):
        with pytest.raises(PolicyError, match="numbers its moves differently"):
            evaluate(policy, problem)


def test_tables_from_q_values():
    q = np.array([[1, 1, 0], [-np.inf, 0, np.log(3)], [-np.inf] * 3])
    assert TabularPolicy.greedy(q).actions.tolist() == [0, 2, -1]
    exploring = [[0.45, 0.45, 0.1], [0, 0.15, 0.85], [0, 0, 0]]
    np.testing.assert_allclose(TabularPolicy.epsilon_greedy(q, 0.3).table, exploring)
    np.testing.assert_allclose(TabularPolicy.softmax(q + 1e4).table[1:], [[0, 0.25, 0.75], [0] * 3])
    assert TabularPolicy.uniform(MODEL).table.tolist() == [[0.5, 0.5], [0, 1], [0, 0]]


def test_calling_a_policy_takes_one_observation():
    rng = np.random.default_rng(0)
    draws = [TabularPolicy([[0.25, 0, 0.75]])(0, rng=rng) for _ in range(400)]
    assert set(draws) == {0, 2} and type(draws[0]) is int
    assert np.mean(draws) == pytest.approx(1.5, abs=0.15)
    with pytest.raises(PolicyError, match="not available"):
        TabularPolicy([1])(0, mask=[1, 0])
    with pytest.raises(PolicyError, match="not -1"):
        TabularPolicy([1])(-1)


def test_a_policy_that_uses_the_step():
    class RestFirst(Policy):
        uses_step = True

        def probabilities(self, observations, context):
            return np.eye(2)[np.where((observations == 0) & (context.step < 2), 0, 1)]

    with pytest.raises(PolicyError, match="step="):
        RestFirst()(0)
    assert [RestFirst()(0, step=step) for step in range(3)] == [0, 0, 1]
    for (horizon, value), episodes in itertools.product([(None, 2.25), (3, 1.5)], [None, 2]):
        assert evaluate(RestFirst(), MODEL, horizon=horizon, episodes=episodes).mean == value


def test_a_stable_baselines_model_is_scored_exactly_with_its_masks():
    contrib = pytest.importorskip("sb3_contrib")
    taxi = from_gymnasium("Taxi-v4", discount=0.9)
    learner = contrib.MaskablePPO("MlpPolicy", taxi.as_env(), seed=0)
    actions = learner.predict(
        np.arange(500), deterministic=True, action_masks=taxi.available.copy()
    )[0]
    assert evaluate(learner, taxi).mean == evaluate(actions, taxi).mean
    with pytest.raises(PolicyError, match="trained on"):
        evaluate(learner, "FrozenLake-v1")


def test_a_function_may_give_a_row_of_a_frame():
    frame = pd.DataFrame([[0.25, 0.75]], index=["s"], columns=["b", "a"])
    model = MDP.from_transitions([("s", "a", "s", 1, 1), ("s", "b", "s", 1, 0)], discount=0)
    assert evaluate(lambda state: frame.loc[state], model).mean == 0.75


@pytest.mark.parametrize("integer", [int, np.int64])
def test_integer_keys_are_an_envs_observations(integer):
    stay = np.repeat(np.eye(2)[:, None], 2, axis=1)
    settings = {"discount": 0.5, "layout": "state_first", "state_labels": [1, 0], "start": 1}
    env = MDP.from_arrays(stay, [[0, 1], [0, 1]], **settings).as_env()
    assert evaluate({integer(0): 1, integer(1): 0}, env, horizon=1, episodes=2).mean == 1
