"""Adapting policies between an env's observations and actions and a model's indices."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import PPO as TheirPPO

import deep
from bellmark import compare
from mdp import Context, Policy, PolicyError, as_policy, evaluate, from_simulator
from mdp.models.labels import Labels
from mdp.policies.adapter import ActionMap
from planners import QLearning, solve
from support.corridors import Corridor, position


def vectors():
    """Cell x shows the one-hot vector of 3 - x, so that no index is mistaken for an observation."""
    env = Corridor(
        4,
        move=lambda e, a: 2 * a - 1 if e.np_random.random() < 0.7 else 1 - 2 * a,
        show=lambda e: np.eye(4, dtype=np.float32)[3 - e.x],
        space=spaces.Box(0, 1, (4,)),
    )
    return gym.wrappers.TimeLimit(env, 12)


@pytest.fixture(scope="module")
def model():
    return from_simulator(vectors(), discount=0.9, state=position)


def by_hand(choose):
    """The value of the corridor's start, for a function from an observation to an action."""
    moves = np.zeros((3, 4))
    for x in range(3):
        right = 0.7 if choose(np.eye(4, dtype=np.float32)[3 - x]) == 1 else 0.3
        moves[x, x + 1], moves[x, max(x - 1, 0)] = right, 1 - right
    return np.linalg.solve(np.eye(3) - 0.9 * moves[:, :3], moves[:, 3])[0]


def test_networks_of_each_kind_are_scored_exactly(model):
    weights = torch.tensor([[0.0, 0, 1, 0], [0, 1, 0, 1]])

    def module(seen):
        return (weights @ torch.as_tensor(seen)).argmax()

    theirs = TheirPPO("MlpPolicy", vectors(), n_steps=64, n_epochs=1, seed=0).learn(64)
    on_env, on_model = (deep.DQN(x, discount=0.9, seed=0).learn(20) for x in (vectors, model))
    best = solve(model)
    for policy, choose in [
        (module, module),
        (theirs, lambda seen: theirs.predict(seen, deterministic=True)[0]),
        (on_env, on_env),
        (on_model, on_model),
    ]:
        score, value = evaluate(policy, model), by_hand(choose)
        assert score.exact and score.mean == pytest.approx(value, rel=1e-6)
        assert best.regret(policy).blame.sum() == pytest.approx(best.start_value - value, abs=1e-5)


def test_a_function_may_read_features_or_labels(model):
    plain = model.replace(observations=None, features=np.eye(4)[::-1])
    value = by_hand(lambda seen: 1 - seen[2])
    assert evaluate(lambda row: int(1 - row[2]), plain).mean == pytest.approx(value)
    by_label = as_policy(lambda x: int(x != 1), model, reads="labels")
    assert evaluate(by_label, model).mean == pytest.approx(value)


def test_a_plan_plays_in_the_env(model):
    policy = as_policy(solve(model), vectors())
    assert [policy(seen) for seen in np.eye(4, dtype=np.float32)[1:]] == [1, 1, 1]


def test_aliased_states():
    env = Corridor(4, move=lambda e, a: 1 if a == e.x % 2 else -1, show=lambda e: int(e.x > 1))
    model = from_simulator(env, discount=0.9, state=position)
    best = solve(model)
    for result in model, best.regret(lambda _: 0):
        assert "2 of the 3 states" in repr(result) and "fully observable" in repr(result)
    with pytest.raises(PolicyError, match="look alike"):
        evaluate(best.policy, env, episodes=1, horizon=5)
    # A table must not tell them apart either, and no fixed action leaves the first two cells.
    assert evaluate(QLearning(model, seed=0).learn(300), model).mean == 0


@pytest.mark.filterwarnings("ignore:a network reads no text")
def test_minigrid_from_its_id_to_the_report(tmp_path):
    compare("MiniGrid-Empty-5x5-v0", ["solve", "dqn"], steps=20, seeds=1, out=tmp_path)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert f"Optimum: {0.99**4:.6f}" in page  # Forward twice, turn, and forward twice.
    for words in "a reward of 1", "observation&#39;s mission", "% of the regret", "forward (2)":
        assert words in page


def test_minigrids_codes_are_one_hot_and_its_mission_is_left_out(tmp_path):
    env = gym.make("minigrid:MiniGrid-Empty-5x5-v0")
    with pytest.warns(UserWarning, match="leaves out the observation's mission"):
        agent = deep.DQN(env, seed=0).learn(10)
    seen = env.reset(seed=0)[0]
    batch = {key: np.array([part] * 2) for key, part in seen.items()}
    batch["image"][1, 3, 5, 0] = 8  # A goal ahead, which as a shade would be 3% brighter.
    values = agent.q_values(batch)
    assert np.abs(values[0] - values[1]).max() > 1e-4
    agent.snapshot().save(tmp_path / "policy.npz")
    assert deep.load(tmp_path / "policy.npz")(seen) == agent(seen)


def test_an_action_map_reorders_actions_probabilities_and_masks():
    labels = Labels("abc", "action"), Labels("cxa", "action")
    actions = ActionMap(
        spaces.Discrete(3), spaces.Discrete(3, start=5), np.array([2, -1, 0]), labels
    )
    assert actions.to_outer(np.array([0, 2])).tolist() == [7, 5]
    assert actions.to_inner(np.array([7, 5])).tolist() == [0, 2]
    assert actions.outer_probabilities(np.array([[0.25, 0, 0.75]])).tolist() == [[0.75, 0, 0.25]]
    assert actions.inner_mask(np.array([[False, True, True]])).tolist() == [[True, False, False]]
    with pytest.raises(PolicyError, match="takes action 'b'"):
        actions.to_outer(np.array([1]))
    with pytest.raises(PolicyError, match="takes action 'b'"):
        actions.outer_probabilities(np.array([[0.5, 0.5, 0]]))


def test_an_action_map_numbers_multi_discrete_actions_in_row_major_order():
    parts, flat = spaces.MultiDiscrete([2, 3], start=[1, 0]), spaces.Discrete(6)
    by_part = [[False, True, True, False, True]]
    combined = [[False, False, False, True, False, True]]
    assert ActionMap(flat, parts).to_outer(np.array([5])).tolist() == [[2, 2]]
    assert ActionMap(parts, flat).to_outer(np.array([[2, 0]])).tolist() == [3]
    assert ActionMap(flat, parts).inner_mask(np.array(by_part)).tolist() == combined
    assert ActionMap(parts, flat).inner_mask(np.array(combined)).tolist() == by_part


def test_a_table_follows_spaces_that_do_not_start_at_zero():
    env = gym.Env()
    env.observation_space = spaces.Discrete(2, start=5)
    env.action_space = spaces.Discrete(3, start=-1)
    policy = as_policy([1, 0], env)
    assert [policy(5), policy(6)] == [0, -1]
    context = Context(np.random.default_rng(0))
    assert policy.probabilities(np.array([6]), context).tolist() == [[1, 0, 0]]
    with pytest.raises(PolicyError, match="in state 6, TabularPolicy takes action -1"):
        policy(6, mask=[0, 1, 1])


def test_a_declared_input_space_chooses_what_a_policy_is_given(model):
    class Right(Policy):
        def __init__(self, space):
            self.space, self.shapes = space, set()

        @property
        def input_space(self):
            return self.space

        def probabilities(self, observations, context):
            self.shapes.add(observations.shape[1:])
            return np.tile([0, 1], (len(observations), 1))

    for space in spaces.Discrete(model.n_states), model.observations.space:
        policy = Right(space)
        assert evaluate(policy, model).mean == pytest.approx(by_hand(lambda _: 1))
        assert policy.shapes == {space.shape}


def test_messages_name_the_users_class_and_no_internal_one(model):
    class Unnormalised(Policy):
        def probabilities(self, observations, context):
            return np.ones((len(observations), 2))

    with pytest.raises(PolicyError, match=r"in state .*, Unnormalised gives"):
        evaluate(Unnormalised(), model)
    with pytest.raises(PolicyError, match=r"and this policy has no model's labels"):
        as_policy(lambda observation: 0, vectors())[0]
