"""Learning from a teacher, or from logged steps."""

import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces

import deep
from mdp import Policy, PolicyError, worlds
from planners import solve
from support.tiny_problems import Scripted, clock, quick, target_practice, uneven_model

LOG = pd.DataFrame(
    [(0, "b", -1, 1, False), (1, "c", -1, 2, False), (2, "a", -1, 3, True), (0, "b", -1, 0, False)],
    columns=["state", "action", "reward", "next_state", "terminated"],
)


@pytest.mark.parametrize(("pretraining", "learned"), [(500, True), (0, False)])
def test_dqfd_follows_the_teacher_before_its_own_first_steps(pretraining, learned):
    model = worlds.cliff_walking(discount=0.99)
    best = solve(model)
    agent = deep.DQfD(model, teacher=best.policy, pretraining_updates=pretraining, seed=0).learn(1)
    assert (best.regret(agent).total < 1e-5) == learned
    assert agent.replay.kept == 50 * 13
    assert agent.metrics.empty


def test_demonstrations_are_never_evicted_and_keep_a_higher_priority():
    agent = quick("dqfd", uneven_model(), teacher=None, demonstrations=LOG, buffer_size=10)
    steps = agent.learn(200).replay.stored()
    assert steps.observations[:4].tolist() == [0, 1, 2, 0]
    assert steps.actions[:4].tolist() == [1, 2, 0, 1]
    assert steps.ended[:4].tolist() == [False, False, True, True]
    priorities = agent.replay.state()["priorities"]
    assert priorities[:4].min() >= 1 > priorities[4:].min()


def test_cloning_logged_steps_uses_labels_and_never_steps_the_env():
    model = uneven_model()
    agent = deep.BehaviorCloning(model, demonstrations=LOG[["state", "action"]], seed=0).learn(200)
    assert solve(model).regret(agent).total < 1e-5

    env = Scripted(spaces.Box(0, 4, (1,)), observe=clock)
    log = {"state": np.arange(4.0)[:, None], "action": [3.0, 1, 1, 2]}
    agent = deep.BehaviorCloning(env, demonstrations=log, seed=0).learn(400)
    assert [agent(state)[0] for state in log["state"]] == pytest.approx(log["action"], abs=0.1)
    assert env.taken == []


def test_random_actions_are_taken_but_the_teachers_are_the_labels():
    env = target_practice()
    agent = quick("behavior_cloning", env, teacher=lambda seen: seen / 5, epsilon=1, step_size=0.01)
    agent.learn(500)
    assert min(env.taken) < -0.5
    assert agent([3.0])[0] == pytest.approx(0.6, abs=0.05)


def test_a_teacher_that_uses_the_step_is_given_it():
    class Alternating(Policy):
        uses_step = True

        def act(self, observations, context):
            return np.array([context.step % 2])

    env = Scripted(spaces.Discrete(2), length=3)
    quick("behavior_cloning", env, teacher=Alternating(), epsilon=0).learn(6)
    assert env.taken == [0, 1, 0, 0, 1, 0]


def test_a_loaded_clone_asks_for_its_teacher_again(tmp_path):
    quick("behavior_cloning", uneven_model()).learn(10, total=20).save(tmp_path / "agent")
    with pytest.raises(ValueError, match="teacher="):
        deep.load(tmp_path / "agent", uneven_model()).learn(10)


@pytest.mark.parametrize(
    ("log", "message"),
    [
        (LOG.drop(columns="reward"), "reward"),
        (LOG.assign(action="c"), "Row 0 .* unavailable"),
        (LOG.assign(state=9), "9"),
        (LOG.assign(reward=np.nan), "finite"),
        (LOG[:0], "empty"),
    ],
)
def test_bad_logs_are_refused(log, message):
    with pytest.raises(ValueError, match=message):
        deep.DQfD(uneven_model(), demonstrations=log)


def test_a_log_is_never_silently_cut_to_fit():
    with pytest.raises(ValueError, match="4 demonstrations do not fit"):
        deep.BehaviorCloning(uneven_model(), demonstrations=LOG, buffer_size=3)


def test_a_teacher_outside_the_action_space_is_refused():
    with pytest.raises(PolicyError, match="chose 7, but the actions are"):
        quick("dqfd", Scripted(spaces.Discrete(2)), teacher=lambda seen: 7)
