"""What every tabular Agent promises."""

import copy
import inspect
import pickle
import sys

import numpy as np
import pytest
from gymnasium import spaces

from mdp import MDP, FileError, ModelError, PolicyError, evaluate, from_gymnasium, worlds
from mdp.training.checkpoints import read_checkpoint, write_tree
from planners import RTDP, DynaQ, QLearning, RMax, Sarsa, tabular
from support.tapes import LEARNERS, Tape, loop, uneven

LAKE = from_gymnasium("FrozenLake-v1", discount=0.95)
on_models = pytest.mark.parametrize("method", [*LEARNERS, RTDP])
on_envs = pytest.mark.parametrize("method", LEARNERS)


def on_env(method, env, **options):
    bound = {"max_reward": 1.0, "known_after": 2} if method is RMax else {}
    return method(env, seed=0, **bound, **options)


def assert_same(one, other):
    np.testing.assert_array_equal(one.q_values(), other.q_values())
    assert one.metrics.equals(other.metrics)
    assert one.steps == other.steps


@on_models
def test_the_seed_decides_the_run(method):
    first, again, other = (method(LAKE, seed=s).learn(3000) for s in (1, np.int64(1), 2))
    assert_same(first, again)
    assert not first.metrics.equals(other.metrics)


@on_models
def test_learning_in_parts_or_across_a_file_or_a_copy_changes_nothing(method, tmp_path):
    whole = method(LAKE, seed=3).learn(12_000)
    part = method(LAKE, seed=3).learn(5003, total=12_000)
    evaluate(part, LAKE, episodes=3)
    part.save(tmp_path / "agent")
    loaded = method.load(tmp_path / "agent", LAKE)
    for agent in (loaded, copy.deepcopy(part), pickle.loads(pickle.dumps(part)), part):
        assert_same(agent.learn(6997), whole)


@on_models
def test_a_snapshot_is_frozen_and_is_what_the_agent_does(method):
    agent = method(LAKE, seed=0).learn(10, total=30_000)
    early = agent.snapshot()
    before = early.actions.copy()
    agent.learn(29_990)
    assert (early.actions == before).all()
    assert (agent.snapshot().actions != before).any()
    assert evaluate(agent, LAKE).mean == evaluate(agent.snapshot(), LAKE).mean
    assert agent(0) == agent.q_values([0]).argmax()
    assert (agent.values()[LAKE.terminal] == 0).all()


@on_models
def test_metrics_account_for_every_step(method):
    episodes = method(loop(), seed=0).learn(23).metrics
    assert episodes.to_dict("list") == {
        "step": [5, 10, 15, 20],
        "length": [5] * 4,
        "return": [5.0] * 4,
        "truncated": [True] * 4,
    }


@on_models
def test_a_time_limit_is_bootstrapped_through(method):
    assert method(loop(), seed=0).learn(100_000).values()[0] == pytest.approx(10, abs=0.05)


@on_models
def test_an_unavailable_action_is_never_worth_zero(method):
    agent = method(uneven(), seed=0).learn(300_000)
    assert agent.values() == pytest.approx([-14, -10], abs=0.5)
    assert agent.q_values()[0, 1] == -np.inf


@on_models
def test_a_terminal_states_reward_is_never_received(method):
    transitions, rewards = [[[0, 1]], [[0, 1]]], [[2], [7]]
    model = MDP.from_arrays(transitions, rewards, discount=0.9, layout="state_first", terminal=[1])
    assert method(model, seed=0).learn(500).values() == pytest.approx([2, 0])


@on_models
def test_an_endless_model_is_restarted(method):
    plain = {"restarts": False} if method in (QLearning, tabular.PosteriorSampling) else {}
    assert method(loop(time_limit=None), seed=0, **plain).learn(5000).metrics.truncated.sum() == 5


@on_envs
def test_a_model_and_its_env_give_the_same_values(method):
    rows = [(0, 0, 1, 1.0, 0.5, False), (1, 0, 2, 1.0, -1.0, False), (2, 0, 0, 1.0, 1.0, True)]
    model = MDP.from_transitions(rows, discount=0.9, start=0)
    if method is tabular.DoubleQLearning or method is DynaQ:
        steps, tolerance = 1500, 1e-4  # Their own random choices differ between the two.
    else:
        steps, tolerance = 30, 0
    sampled, stepped = (
        on_env(method, x, discount=0.9).learn(steps) for x in (model, model.as_env())
    )
    np.testing.assert_allclose(sampled.q_values(), stepped.q_values(), rtol=0, atol=tolerance)
    assert sampled.metrics.equals(stepped.metrics)
    assert sampled.values()[2] == 1


@on_envs
def test_offsets_and_masks_hold_on_an_env(method):
    masks = {5: [1, 0, 1], 6: [0, 1, 0], 7: [1, 1, 1]}
    shifted = {"observations": spaces.Discrete(3, start=5), "actions": spaces.Discrete(3, start=-1)}
    env = Tape([[5, -1, 6, -1]], masks=masks, **shifted)
    agent = on_env(method, env, discount=0.5).learn(400)
    assert set(env.taken) == {(5, -1), (5, 1), (6, 0)}
    assert agent.values(np.array([5, 6])) == pytest.approx([-1.5, -1], abs=0.01)
    assert (agent(6), agent(5, mask=[0, 0, 1])) == (0, 1)


@on_envs
def test_on_an_env_a_loaded_agent_starts_a_new_episode(method, tmp_path):
    agent = on_env(method, Tape([[0, 1, 1, 1, 2, 1]])).learn(8, total=11)
    agent.save(tmp_path / "agent.npz")
    env = Tape([[3, 1, 1, 1, 2, 1]])
    loaded = method.load(tmp_path / "agent.npz", env)
    np.testing.assert_array_equal(loaded.q_values(), agent.q_values())
    assert loaded.learn(3).metrics.length.tolist() == [3, 3, 3]
    assert loaded.q_values([0]) == pytest.approx(agent.q_values([0]), abs=0.5)
    assert env.taken[0] == (3, 0)


@on_envs
def test_the_signature_names_every_option(method):
    parameters = inspect.signature(method).parameters
    assert {"problem", "seed", "discount"} <= set(parameters)
    assert all(each.kind is not each.VAR_KEYWORD for each in parameters.values())


def test_blackjack_is_learned_from_its_tuples():
    agent = QLearning("Blackjack-v1", seed=0, discount=1).learn(8000)
    assert [agent((20, dealer, 0)) for dealer in range(1, 11)] == [0] * 10
    assert evaluate(agent, "Blackjack-v1", episodes=1000, seed=0).mean > -0.22  # Random: -0.39.


def test_dict_and_multidiscrete_observations_are_numbered():
    space = spaces.Dict(a=spaces.MultiDiscrete([2, 3], start=[1, -1]), b=spaces.MultiBinary(1))
    seen = {"a": np.array([2, 1]), "b": np.array([0])}
    agent = QLearning(Tape([[seen, 3]], observations=space)).learn(1)
    assert agent.values().tolist() == [0] * 10 + [3, 0]
    assert agent(seen) == 0
    with pytest.raises(PolicyError, match="not in the space"):
        agent({"a": np.array([0, 0]), "b": np.array([0])})


def test_steps_on_an_env_leak_nothing():
    agent = QLearning(Tape([[0, 1]]), seed=0)
    held = sys.getrefcount(agent.rng)
    after = sys.getrefcount(agent.learn(50).rng)
    assert after == held


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: QLearning("CartPole-v1"), "discrete observations, not a Box"),
        (lambda: QLearning("Pendulum-v1"), "Discrete actions"),
        (lambda: QLearning(LAKE, epsilon=1.5), "epsilon must stay from 0 to 1"),
        (lambda: QLearning(LAKE, epsilon=0.1, temperature=1), "not both"),
        (lambda: QLearning(LAKE, step_size="fast"), "step_size: give a number"),
        (lambda: QLearning(LAKE, initial=np.inf), "initial"),
        (lambda: QLearning(Tape([], observations=spaces.MultiDiscrete([1000] * 5))), "memory"),
        (lambda: tabular.SarsaLambda(LAKE, traces="replace"), "Did you mean 'replacing'"),
        (lambda: tabular.MonteCarlo(LAKE, first_visit="false"), "True or False"),
        (lambda: RMax("FrozenLake-v1"), "max_reward"),
        (lambda: RMax(worlds.cliff_walking()), "discount below 1"),
    ],
)
def test_what_does_not_fit_is_refused_at_once(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_a_bad_env_is_named_and_the_agent_survives():
    agent = QLearning(Tape([[0, 1], [2, np.nan]]))
    with pytest.raises(ModelError, match="reward of nan in state 2"):
        agent.learn(5)
    assert (agent.steps, agent.values().tolist()) == (1, [1, 0, 0, 0])
    assert agent.learn(1).metrics.length.tolist() == [1, 1]
    with pytest.raises(ModelError, match="action_mask"):
        QLearning(Tape([[0, 1]], masks={0: [0]})).learn(1)


def test_a_checkpoint_is_refused_by_another_class_or_problem(tmp_path):
    QLearning(LAKE).learn(10).save(path := tmp_path / "q.npz")
    with pytest.raises(FileError, match=r"use QLearning\.load"):
        Sarsa.load(path, LAKE)
    with pytest.raises(FileError, match=r"trained on observations Discrete\(16\)"):
        QLearning.load(path, "Taxi-v4")
    assert QLearning.load(path, "FrozenLake-v1").discount == 0.95


@pytest.mark.parametrize(
    ("part", "name", "change"),
    [
        ("table", "q", lambda array: array[:-1]),
        ("table", "q", lambda array: array * np.nan),
        ("position", "place", lambda array: array + 99),
        ("counts", "outcomes", lambda array: array + 99),
        ("counts", "tries", lambda array: array + 99),
    ],
)
def test_an_inconsistent_checkpoint_never_reaches_a_kernel(part, name, change, tmp_path):
    DynaQ(LAKE, seed=0).learn(100).save(path := tmp_path / "dyna.npz")
    saved = read_checkpoint(path)
    saved["state"][part][name] = change(saved["state"][part][name])
    write_tree(path, "checkpoint", saved)
    with pytest.raises(FileError, match="damaged"):
        DynaQ.load(path, LAKE)
