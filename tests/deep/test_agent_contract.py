"""What every deep agent promises, whatever its algorithm."""

import copy
import inspect
import pickle
import random

import numpy as np
import pytest
import torch
from gymnasium import spaces

import deep
from mdp import Agent, Callback, ModelError, Schedule, evaluate
from mdp.policies.policy import Context
from planners import solve
from support.tiny_problems import (
    CONTINUOUS,
    DISCRETE,
    EVERY,
    ON_POLICY,
    TAUGHT,
    FirstAvailable,
    Scripted,
    actions_for,
    aim,
    quick,
    target_practice,
    uneven_model,
    weights,
)

every_agent = pytest.mark.parametrize("name", EVERY)
VALUED = [name for name in EVERY if name != "behavior_cloning"]


def problem_for(name):
    return target_practice if name in CONTINUOUS else uneven_model(time_limit=7)


def test_the_contract_covers_every_model_free_method():
    assert {*EVERY, "self_play"} == {  # That has a contract of its own, on games.
        name for name, method in deep.METHODS.items() if ".agents." in method.__module__
    }


@every_agent
def test_options_are_keyword_only(name):
    problem, *options = inspect.signature(deep.METHODS[name]).parameters.values()
    assert issubclass(deep.METHODS[name], Agent)
    assert problem.name == "problem"
    assert {option.kind for option in options} == {inspect.Parameter.KEYWORD_ONLY}


@every_agent
def test_the_seed_decides_the_run(name):
    first, same, other = (
        weights(quick(name, problem_for(name), seed=seed).learn(100))
        for seed in (1, np.int64(1), 2)
    )
    assert np.array_equal(first, same)
    assert not np.array_equal(first, other)


@every_agent
def test_parts_copies_and_checkpoints_all_equal_one_run(name, tmp_path):
    problem = problem_for(name)
    whole = quick(name, problem).learn(250)
    # A model resumes in mid-episode; another env starts a new one, so stop it at an episode's end.
    pause = 115 if name in CONTINUOUS else 113
    part = quick(name, problem).learn(7, total=250).learn(pause - 7)
    part.save(tmp_path / "agent.npz")
    extra = {"teacher": FirstAvailable()} if name == "behavior_cloning" else {}
    others = [deep.load(tmp_path / "agent.npz", problem, **extra), copy.deepcopy(part)]
    if name not in CONTINUOUS:
        others.append(pickle.loads(pickle.dumps(part)))
    assert not np.array_equal(weights(part), weights(whole))
    for agent in (*others, part):
        assert agent.learn(250 - pause).steps == 250
        assert np.array_equal(weights(agent), weights(whole))
        assert agent.metrics.equals(whole.metrics)


@every_agent
def test_evaluating_and_global_state_leave_each_other_alone(name):
    def global_state():
        numpy_state = np.random.get_state()[1].tolist()  # noqa: NPY002
        generators = torch.get_rng_state().tolist(), numpy_state, random.getstate()
        return generators, torch.get_num_threads(), torch.is_grad_enabled()

    problem, threads = problem_for(name), torch.get_num_threads()
    watch = Callback(lambda agent: evaluate(agent, problem, episodes=2) is None, every=50)
    torch.set_num_threads(2)
    try:
        with torch.no_grad():
            before = global_state()
            watched = quick(name, problem).learn(120, callbacks=[watch])
            assert global_state() == before
    finally:
        torch.set_num_threads(threads)
    assert np.array_equal(weights(watched), weights(quick(name, problem).learn(120)))


@every_agent
def test_a_snapshot_is_frozen_and_loads_without_its_env(name, tmp_path):
    agent = quick(name, problem_for(name)).learn(110, total=220)
    seen = np.arange(3.0)[:, None] if name in CONTINUOUS else np.arange(3)
    context = Context(np.random.default_rng(0))
    snapshot, actions, before = agent.snapshot(), agent.act(seen, context), weights(agent)
    snapshot.save(tmp_path / "policy.npz")
    agent.save(tmp_path / "agent.npz")
    agent.learn(110)
    for policy in (snapshot, deep.load(tmp_path / "policy.npz"), deep.load(tmp_path / "agent.npz")):
        assert np.array_equal(policy.network.weights, before)
        assert np.array_equal(policy.act(seen, context), actions)
        assert np.allclose(policy(seen[1]), actions[1], atol=1e-6)


@pytest.mark.parametrize("name", DISCRETE)
def test_it_finds_the_optimum_using_only_available_actions(name):
    # The model's env warns at an unavailable action, and warnings are errors here.
    model = uneven_model()
    best = solve(model)
    agent = quick(name, model, **({"teacher": best.policy} if name in TAUGHT else {}))
    assert best.regret(agent.learn(600)).total < 1e-5
    assert evaluate(agent, model).exact


@pytest.mark.parametrize("name", [*CONTINUOUS, *ON_POLICY])
def test_it_finds_the_best_continuous_action(name):
    if name in CONTINUOUS:
        settings = {"hidden": (32, 32), "critic_step_size": Schedule.linear(0.01, 0)}
        agent = quick(name, target_practice, discount=0, **settings).learn(800)
    else:
        env = Scripted(spaces.Box(-np.inf, np.inf, (1,)), pay=aim)
        settings = {} if name == "trpo" else {"step_size": Schedule.linear(0.01, 0)}
        agent = quick(name, env, discount=0, **settings).learn(2000)
    assert agent([1.0])[0] == pytest.approx(0.5, abs=0.15)


@pytest.mark.parametrize("name", VALUED)
@pytest.mark.parametrize(("ending", "value"), [("truncated", 2), ("both", 1 / 0.75)])
def test_it_bootstraps_through_a_time_limit_but_not_a_termination(name, ending, value):
    # One state pays 1 a step. Where every second step terminates, V = 1 + 0.5 x 0.5 x V.
    settings = {"step_size" if "q" in name else "critic_step_size": Schedule.linear(0.03, 0)}
    if name == "async_q_learning":
        settings |= {"target_every": 1, "update_every": 4, "n_step": 1}
    elif name not in ON_POLICY:
        settings |= {"target_every": 1, "target_rate": 0.5, "n_step": 1}
    elif name != "reinforce":
        settings |= {"trace_decay": 0}
    settings |= {"dqfd": {"margin_weight": 0}, "sac": {"temperature": 1e-6}}.get(name, {})
    env = Scripted(actions_for(name), length=2, ending=ending)
    agent = quick(name, env, discount=0.5, **settings).learn(3000 if name in ON_POLICY else 400)
    assert agent.values([[1.0]])[0] == pytest.approx(value, abs=0.15)
    assert set(agent.metrics["truncated"]) == {ending == "truncated"}


@pytest.mark.parametrize("name", DISCRETE)
def test_spaces_need_not_start_at_zero(name):
    env = Scripted(
        spaces.Discrete(3, start=-1),
        observations=spaces.Discrete(3, start=5),
        observe=lambda t: 5 + t % 3,
        pay=lambda t, action: -float(action),
    )
    options = {"teacher": FirstAvailable(-1)} if name in TAUGHT else {}
    agent = quick(name, env, **({"count_bonus": 0, "log_barrier": 0} if name == "ppo" else options))
    agent.discount = 0.0
    agent.learn(400)
    assert set(env.taken) == {-1, 0, 1}
    assert [agent(state) for state in (5, 6, 7)] == [-1, -1, -1]


@every_agent
@pytest.mark.parametrize("broken", ["reward", "observation"])
def test_a_non_finite_number_stops_training_by_name(name, broken):
    def late(t, action=None):
        return np.nan if t == 3 else 1.0

    script = {"pay": late} if broken == "reward" else {"observe": lambda t: np.array([late(t)])}
    with pytest.raises(ModelError, match=broken):
        quick(name, Scripted(actions_for(name), **script)).learn(50)


@every_agent
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_files_move_between_cuda_and_the_cpu(name, tmp_path):
    if name == "async_q_learning":
        pytest.skip("its workers share the CPU's memory")
    problem, path = problem_for(name), tmp_path / "agent.npz"
    extra = {"teacher": FirstAvailable()} if name == "behavior_cloning" else {}
    agent = quick(name, problem, device="cuda").learn(100, total=300)
    for device in ("cpu", "cuda"):
        agent.save(path)
        before, agent = weights(agent), deep.load(path, problem, device=device, **extra)
        assert np.array_equal(weights(agent), before)
        assert not np.array_equal(weights(agent.learn(100)), before)
