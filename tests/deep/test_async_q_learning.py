"""Real processes on shared weights. With one worker it also takes the tests of every agent.

A process takes seconds to start, so each test that has one asks a lot of it.
"""

import copy
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import gymnasium as gym
import numpy as np
import psutil
import pytest
import torch
from gymnasium import spaces

import deep
from deep.parts.optimizers import RMSProp
from mdp import Callback, ModelError, Schedule, evaluate
from mdp._utils import processes
from planners import solve
from support.four_steps import CHOICES, STATES, FourSteps, fill, updates_of
from support.tiny_problems import Scripted, clock, quick, uneven_model, weights

ROOT = Path(__file__).parents[2]


def workers_of(parent=None):
    children = (parent or psutil.Process()).children()
    running = [each for each in children if each.status() != psutil.STATUS_ZOMBIE]
    return [each for each in running if processes.__file__ in each.cmdline()]


def pair(problem, **settings):
    return quick("async_q_learning", problem, workers=2, **settings)


@pytest.mark.parametrize(
    ("n_step", "masks", "targets"),
    [
        (1, None, [3.5, 6, 0, 4]),
        (1, [[1, 0], [1, 1], [0, 1]], [3.5, 2, -0.5, 4]),
        (3, None, [4, 6, 1, 4]),
    ],
)
def test_an_update_descends_the_errors_of_the_latest_steps(n_step, masks, targets):
    plain = {"hidden": (), "dueling": False, "scale_rewards": False, "discount": 0.5}
    agent = deep.AsyncQLearning(
        FourSteps(masks=masks), workers=1, update_every=4, n_step=n_step, epsilon=0, **plain
    )
    fill(agent.target, [[1, 2], [3, 5], [8, 0]], [0, 0])
    (update,) = updates_of(agent)

    def loss(flat):
        rows = flat.reshape(4, 2)
        return np.mean(((rows[:3] + rows[3])[STATES, CHOICES] - targets) ** 2)

    assert update.descends(loss)


def test_rmsprop_divides_by_the_root_of_a_weighted_mean_of_squares():
    network = quick("async_q_learning", uneven_model()).network
    optimizer, expected = RMSProp(network), network.weights.numpy().astype(float)
    gradients = np.random.default_rng(0).standard_normal((5, len(expected)), np.float32)
    for count, gradient in enumerate(gradients, 1):
        optimizer.step(torch.from_numpy(gradient), 0.01)
        square = np.average(gradients[:count] ** 2, axis=0, weights=0.999 ** -np.arange(count))
        expected -= 0.01 * gradient / np.sqrt(square)
    assert network.weights.numpy() == pytest.approx(expected, abs=1e-5)


def test_two_workers_share_one_run_until_ctrl_c(tmp_path):
    model = uneven_model()
    agent, called = pair(model, step_size=0.01), []
    note = Callback(lambda agent: called.append(agent.steps), every=301)
    agent.learn(1500, total=10**6, callbacks=[note])
    assert called == [301, 602, 903, 1204] and agent.steps == 1500
    assert solve(model).regret(agent).total < 1e-5
    assert agent.explorer.tries[~model.available].sum() == 0 < agent.explorer.tries.sum()
    (worker,) = workers_of()

    # Single steps go to each in turn. A new setting reaches both, and so the weights stand still.
    agent.step_size, before, updates = 0, weights(agent), agent.updates.terms.copy()
    agent.learn(64, callbacks=[Callback(lambda agent: None, every=1)])
    assert (agent.updates.terms - updates).tolist() == [32 / agent.update_every] * 2
    assert np.array_equal(weights(agent), before)

    # What the other process learns alone, this one holds.
    agent.step_size = 0.01
    agent.hogwild._round(agent, agent.hogwild._others, agent.steps + 40, 10**6)
    assert not np.array_equal(weights(agent), before)

    episodes = len(agent.log)
    log = agent.learn(episodes=25).metrics
    assert len(log) == episodes + 25 and log["step"].is_monotonic_increasing
    assert 0 <= agent.steps - log["length"].sum() < 100

    twin, before = copy.deepcopy(agent), weights(agent)

    def press(agent):  # A terminal signals every process of the job.
        worker.send_signal(signal.SIGINT)
        threading.Timer(0.01, os.kill, (os.getpid(), signal.SIGINT)).start()
        interrupt.every = 10**6

    interrupt = Callback(press, every=50)
    with pytest.raises(KeyboardInterrupt):
        agent.learn(500_000, callbacks=[interrupt])
    assert not worker.is_running()
    assert np.array_equal(weights(twin), before) and not np.array_equal(weights(agent), before)
    agent.save(tmp_path / "agent.npz")
    loaded = deep.load(tmp_path / "agent.npz", model, workers=1)
    assert np.array_equal(loaded.q_values([0, 1, 2]), agent.q_values([0, 1, 2]))
    assert loaded.learn(10).steps == agent.steps + 10


def test_the_rest_go_on_when_a_worker_is_killed():
    parent = os.getpid()

    def pay(t, action):
        if os.getpid() != parent and len(env.taken) > 20:
            psutil.Process().kill()
        return float(action)

    env = Scripted(spaces.Discrete(2), observe=clock, pay=pay)
    agent = pair(lambda: env, discount=0)
    each_in_turn = Callback(lambda agent: None, every=1)
    with pytest.warns(UserWarning, match=r"died.* 1 of 2 workers"):
        agent.learn(400, callbacks=[each_in_turn])
    assert agent.steps == 400 and not workers_of()
    assert evaluate(agent, env, episodes=1).mean == 5


def test_an_error_in_a_worker_is_raised_here(monkeypatch):
    parent = os.getpid()

    def make():
        print("Whatever an env prints is no reply.")
        return Scripted(spaces.Discrete(2), pay=lambda *_: 1.0 if os.getpid() == parent else np.nan)

    spec = gym.envs.registration.EnvSpec("KnownOnlyHere-v0", make, disable_env_checker=True)
    monkeypatch.setitem(gym.registry, spec.id, spec)
    agent = pair(spec.id)
    with pytest.raises(ModelError, match=r"(?s)reward of nan.*worker's process"):
        agent.learn(10_000)
    assert not workers_of() and agent([1.0]) in (0, 1)


SCRIPT = """
import os, sys, time
import gymnasium as gym
import deep

def stuck(reward, parent=os.getpid()):
    if os.getpid() != parent:
        print("stuck", file=sys.stderr, flush=True)
        time.sleep(60)
    return reward

make = lambda: gym.wrappers.TransformReward(gym.make("FrozenLake-v1"), stuck)
deep.AsyncQLearning(make).learn(10**6, progress=False)
"""


def test_even_a_stuck_worker_ends_with_a_killed_script_that_has_no_main_guard(tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    variables = os.environ | {"PYTHONPATH": str(ROOT), "TMPDIR": str(tmp_path)}
    with psutil.Popen([sys.executable, script], stderr=subprocess.PIPE, env=variables) as parent:
        try:
            assert parent.stderr.readline().strip() == b"stuck"
            assert len(workers_of(parent)) == 1
        finally:
            parent.kill()
        parent.communicate(timeout=30)  # The pipe ends only when the worker has, too.
    assert not list(tmp_path.rglob("*.npy"))


def test_processes_are_kept_only_between_the_parts_of_a_run(monkeypatch):
    agent, ends = quick("async_q_learning", uneven_model()), []
    monkeypatch.setattr(agent.hogwild, "stop", lambda: ends.append(agent.steps))
    agent.learn(10, total=50).learn(10)
    agent.learn(30, callbacks=[Callback(lambda agent: True, every=25)]).learn(5).learn(20)
    assert ends == [25, 50]


def test_each_worker_has_its_own_epsilon():
    for number, epsilon in enumerate([0.1, 0.01, 0.5, 0.1]):
        env = Scripted(spaces.Discrete(2))
        agent = quick("async_q_learning", env, epsilon=Schedule.constant(0.1), max_repeat=1)
        agent.hogwild.number, usual = number, agent([1.0])
        strays = np.mean([agent._choose_actions()[0] != usual for _ in range(1000)])
        assert strays == pytest.approx(epsilon / 2, rel=0.3, abs=0.005)


def test_what_cannot_reach_a_worker_is_refused():
    lock = threading.Lock()
    agent = pair(lambda: Scripted(spaces.Discrete(2), pay=lambda *_: lock.locked()))
    with pytest.raises(ValueError, match=r"cannot be sent.*workers=1"):
        agent.learn(10)
    with pytest.raises(ValueError, match="workers must be a whole number"):
        deep.AsyncQLearning(uneven_model(), workers=True)
