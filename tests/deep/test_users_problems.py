"""Nothing that a user gives a deep agent is dropped, or read by position where it has a name."""

import collections
import os
import signal
import sys

import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from gymnasium import spaces
from gymnasium.utils import EzPickle

import bellmark
import deep
from mdp import MDP, FileError, PolicyError, evaluate, from_simulator, gridworld
from support.tiny_problems import (
    DISCRETE,
    TAUGHT,
    Scripted,
    actions_for,
    clock,
    quick,
    uneven_model,
    weights,
)


class Masked(Scripted):
    """Allows `allow(t)` at step t, which it says in its info or by a method. None says nothing."""

    def __init__(self, allow, *, by_method=False, actions=None, **script):
        super().__init__(actions or spaces.Discrete(3), observe=clock, **script)
        self.allow, self.by_method = allow, by_method
        if by_method:
            self.action_masks = self.mask

    def mask(self):
        return self.allow(self.t)

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0], self.info()

    def step(self, action):
        places = np.atleast_1d(action) + np.array([0, 2])[: np.size(action)]
        assert self.mask() is None or np.all(np.array(self.mask())[places]), "a masked action"
        return *super().step(action)[:4], self.info()

    def info(self):
        return {} if self.by_method or self.mask() is None else {"action_mask": self.mask()}


def at_reset(t):
    return [0, 1, 1] if t == 0 else None


def later(t):
    return [0, 1, 1] if t == 3 else None


def always(t):
    return np.arange(3) != t % 3


@pytest.mark.parametrize("name", DISCRETE)
@pytest.mark.parametrize(("allow", "by_method"), [(at_reset, 0), (later, 0), (always, 1)])
def test_masks_are_obeyed_wherever_they_come_from(name, allow, by_method, tmp_path):
    env = Masked(allow, by_method=by_method, pay=lambda t, action: float(action == 0))
    agent = quick(name, env).learn(90, total=140)
    assert 0 in env.taken
    agent.save(tmp_path / "agent")
    extra = {"teacher": agent.teacher} if name == "behavior_cloning" else {}
    loaded = deep.load(tmp_path / "agent", env, **extra).learn(50)
    assert evaluate(loaded, env, episodes=2).mean <= 4


def test_a_late_mask_reaches_the_steps_on_either_side_of_it():
    steps = quick("dqn", Masked(later)).learn(5).buffer.stored()
    assert steps.masks[:, 0].tolist() == [True, True, True, False, True]
    assert steps.next_masks[:, 0].tolist() == [True, True, False, True, True]


PAIRS = spaces.MultiDiscrete([2, 3])


@pytest.mark.parametrize("name", DISCRETE)
def test_multidiscrete_actions_are_learned_masked_and_saved(name, tmp_path):
    # The second part's last choice would pay most.
    env = Masked(lambda t: [1, 1, 1, 1, 0], by_method=True, actions=PAIRS, pay=lambda t, a: a.sum())
    settings = {"teacher": lambda seen: np.array([1, 1])} if name in TAUGHT else {}
    settings |= {} if name == "trpo" else {"step_size": 0.01}
    agent = quick(name, env, discount=0, **settings).learn(
        2500 if name in ("a2c", "reinforce") else 1000 if name == "async_q_learning" else 600
    )
    agent.save(tmp_path / "agent")
    for policy in (agent, deep.load(tmp_path / "agent"), deep.load(tmp_path / "agent", env)):
        assert evaluate(policy, env, episodes=1).mean == 10
    if hasattr(agent, "stochastic_policy"):
        assert evaluate(agent.stochastic_policy(), env, episodes=5, seed=0).mean > 5


def test_multidiscrete_actions_need_not_start_at_zero_and_can_be_planned(tmp_path):
    space = spaces.MultiDiscrete([2, 3], start=[5, -1])
    env = Scripted(space, observe=clock, pay=lambda t, action: action[0] - action[1])
    agent = deep.LearnedMPC(env, warmup_steps=60, model_updates=150, horizon=1, seed=0).learn(61)
    agent.save(tmp_path / "agent")
    assert deep.load(tmp_path / "agent")([1.0]).tolist() == agent([1.0]).tolist() == [6, -1]
    log = {"state": [[0.0]], "action": [[6, 0]]}
    assert deep.BehaviorCloning(env, demonstrations=log).learn(60)([0.0]).tolist() == [6, 0]


def test_a_stochastic_policy_over_combinations_is_scored_exactly():
    class Once(Masked):
        def __init__(self):
            super().__init__(
                lambda t: [1, 1, 1, 1, 0], actions=PAIRS, ending="terminated", length=1
            )
            self.pay = lambda t, action: float(3 * action[0] + action[1])

        def step(self, action):
            self.taken.clear()
            return super().step(action)

    model = from_simulator(Once(), discount=0.5, state=lambda env: env.t)
    agent = quick("ppo", model, step_size=0)
    agent.actor.weights.zero_()
    agent.actor.views.layers[-1][1][:] = torch.tensor([1.0, 2, 50, 3, 4, 50]).log()
    score = evaluate(agent.stochastic_policy(), model)
    assert score.exact and score.mean == pytest.approx((2 * 1 + 3 * 3 + 4 * 4) / 10)
    assert not bellmark.compare(model, ["ppo"], steps=16, seeds=1, jobs=1).failures


def test_too_many_combinations_are_refused_at_once():
    with pytest.raises(ValueError, match="limit is 100,000"):
        deep.PPO(Scripted(spaces.MultiDiscrete([10] * 30)))


class Rebuilt(Masked, EzPickle):
    """Like a MuJoCo env, it is built anew from its arguments when it is copied or pickled."""

    def __init__(self):
        Masked.__init__(self, later, by_method=True)
        EzPickle.__init__(self)
        self.wage = 1.0

    def step(self, action):
        seen, _, *rest = super().step(action)
        return seen, np.array([self.wage]), *rest


def run_with(workers):
    env = Rebuilt()
    env.wage = 3.0
    agent = quick("ppo", env, envs=3, rollout_steps=30, workers=workers).learn(30, total=90)
    processes = [worker.child for worker in agent.collector.envs.workers] if workers > 1 else []
    for process in processes if sys.platform != "win32" else []:
        os.kill(process.pid, signal.SIGINT)
    return len(processes), agent.learn(60).metrics["return"].tolist(), weights(agent).tolist()


def test_workers_give_the_same_run_on_faithful_copies_and_outlive_ctrl_c():
    _, returns, learned = run_with(workers=1)
    assert returns == [15] * 18
    assert run_with(workers=2) == (2, returns, learned)
    assert joblib.Parallel(2)([joblib.delayed(run_with)(workers=2)]) == [(2, returns, learned)]


@pytest.mark.parametrize("name", ["dqn", "ppo"])
def test_an_env_that_was_played_between_two_calls_starts_a_new_episode(name):
    env = Scripted(spaces.Discrete(2), observe=clock)
    agent = quick(name, env, **({"envs": 1} if name == "ppo" else {})).learn(2, total=5).learn(1)
    evaluate(agent, env, episodes=1)
    assert len(env.taken) == 3 + 5
    steps = agent.learn(2).buffer.stored()
    assert steps.observations.ravel().tolist() == [0, 1, 2, 0, 1]
    assert steps.ended.tolist() == [False, False, True, False, False]


def test_learning_goes_on_after_an_env_has_raised():
    env = Scripted(
        spaces.Discrete(2), observe=clock, pay=lambda t, action: 1 / (len(env.taken) - 3)
    )
    agent = quick("dqn", env)
    with pytest.raises(ZeroDivisionError):
        agent.learn(5)
    assert agent.learn(2).buffer.stored().observations.ravel().tolist() == [0, 1, 0, 1]


def lettered(order, **options):
    """Labels that cannot be sorted are numbered as they are met. The best return is 1."""
    rows = [
        ("start", "on", 1, 1.0, 0.0, False),
        ("start", 0, "start", 1.0, -1.0, False),
        (1, None, (2,), 1.0, 0.0, False),
        (1, "on", "start", 1.0, -1.0, False),
        ((2,), 0, "end", 1.0, 1.0, True),
        ((2,), None, "end", 1.0, 0.0, True),
    ]
    return MDP.from_transitions([rows[i] for i in order], discount=1, start="start", **options)


@pytest.mark.parametrize(
    ("name", "settings"),
    [("dqn", {}), ("dqn", {"noisy": True}), ("dqn", {"hidden": ()}), ("ppo", {})],
)
def test_an_agent_knows_its_model_in_another_order(name, settings, tmp_path):
    first, other = lettered(range(6)), lettered([5, 4, 2, 3, 1, 0])
    states = [first.index(label) for label in other.state_labels]
    assert states != sorted(states)
    assert first.action_labels != other.action_labels
    agent = quick(name, first, **settings).learn(1610, total=1700)
    agent.save(tmp_path / "agent")
    agent.snapshot().save(tmp_path / "policy")
    moved = deep.load(tmp_path / "agent", other)
    for policy in (agent, moved, deep.load(tmp_path / "agent"), deep.load(tmp_path / "policy")):
        assert evaluate(policy, other).mean == evaluate(policy, first).mean == 1
    assert moved.values(range(4)) == pytest.approx(agent.values(states), abs=1e-5)

    # Its replay, its optimiser and the episode under way come back as they were.
    moved.save(tmp_path / "moved")
    back = deep.load(tmp_path / "moved", first)
    assert np.array_equal(weights(back.learn(90)), weights(agent.learn(90)))
    steps = moved.buffer.stored()
    assert other.available[steps.observations, steps.actions].all()
    assert np.array_equal(steps.masks, other.available[steps.observations])


def test_another_model_of_the_same_size_is_refused(tmp_path):
    here, there = (gridworld(text, discount=0.9) for text in ("S.#\n..G", "#.G\nS.."))
    quick("dqn", here).save(tmp_path / "agent")
    with pytest.raises(FileError, match="another model"):
        deep.load(tmp_path / "agent", there)
    with pytest.raises(PolicyError, match="another model"):
        evaluate(deep.load(tmp_path / "agent"), there)


def test_a_teacher_assigned_later_is_the_one_that_is_watched():
    env = Scripted(actions_for("dqn"))
    agent = quick("behavior_cloning", env, epsilon=0).learn(2, total=4)
    agent.teacher = lambda seen: 1
    agent.learn(2)
    assert env.taken == [0, 0, 1, 1]


LOG = pd.DataFrame(
    [(0, "b", -1, 1, False), (1, "c", -2, 2, False), (2, "a", -3, 3, True)],
    columns=["state", "action", "reward", "next_state", "terminated"],
)
Row = collections.namedtuple("Row", "state action next_state reward terminated")


def kept(log):
    steps = deep.DQfD(uneven_model(), demonstrations=log, buffer_size=9).replay.stored()
    return {name: column.tolist() for name, column in steps._asdict().items()}


@pytest.mark.parametrize(
    "log",
    [
        LOG[LOG.columns[::-1]],
        LOG.assign(episode=0),
        LOG.to_dict("records"),
        [Row(**row) for row in LOG.to_dict("records")],
        Row(**LOG.to_dict("list")),
        LOG.set_axis(["Obs", "ACTION", "r", "Next State", "done"], axis=1),
        LOG.assign(reward=-LOG["reward"]).rename(columns={"reward": "cost"}),
    ],
)
def test_demonstrations_are_matched_by_name(log):
    assert kept(log) == kept(LOG)


def test_a_demonstration_cut_by_a_time_limit_ends_without_terminating():
    cut = LOG.rename(columns={"terminated": "done"}).assign(done=[1, 0, 1], truncated=[1, 0, 0])
    assert kept(cut)["terminated"] == [False, False, True]
    assert kept(cut)["ended"] == [True, False, True]


def test_what_is_not_used_of_demonstrations_is_named(tmp_path):
    with pytest.warns(UserWarning, match="not used: 'weight', 'obs'"):
        assert kept(LOG.assign(weight=2, obs=1)) == kept(LOG)
    with pytest.warns(UserWarning, match="not used: 'cost'"):
        assert kept(LOG.assign(cost=1)) == kept(LOG)
    with pytest.raises(ValueError, match="different indexes"):
        kept(dict(LOG) | {"action": LOG["action"][::-1]})
    with pytest.raises(ValueError, match="dicts or namedtuples"):
        kept(LOG.to_numpy().tolist())
    deep.DQfD(uneven_model(), demonstrations=LOG, buffer_size=9).save(tmp_path / "agent")
    with pytest.warns(UserWarning, match="own demonstrations"):
        deep.load(tmp_path / "agent", uneven_model(), demonstrations=LOG)
