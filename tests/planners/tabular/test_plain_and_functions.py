"""`plain=True`, and settings given as functions of a count, against updates done here by hand."""

import inspect

import numpy as np
import pytest

import planners
from mdp import MDP, FileError, worlds
from planners import DoubleQLearning, DynaQ, LinearSarsa, MonteCarlo, QLearning, RMax, SarsaLambda
from planners.linear.learner import LinearLearner
from planners.tabular.learner import TabularLearner

EXPORTED = [getattr(planners, name) for name in planners.__all__]
METHODS = [
    x for x in EXPORTED if isinstance(x, type) and issubclass(x, TabularLearner | LinearLearner)
]
LAKE = worlds.frozen_lake()


def one_step(*rewards):
    rows = [("s", action, "s", 1, reward, True) for action, reward in enumerate(rewards)]
    return MDP.from_transitions(rows, discount=0.5)


@pytest.mark.parametrize("method", METHODS)
def test_plain_has_no_addition_and_is_saved(method, tmp_path):
    maze = worlds.dyna_maze(discount=0.995)
    method(maze, seed=0, plain=True).learn(200).save(tmp_path / "agent")
    agent = method.load(tmp_path / "agent", maze)
    assert agent.plain and agent._additions() == []


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize("method", METHODS)
def test_passing_the_defaults_changes_nothing(method, plain):
    lake = worlds.frozen_lake(discount=0.995)
    agent = method(lake, seed=0, plain=plain)
    names = inspect.signature(method).parameters.keys() - {"problem"}
    same = method(lake, **{name: getattr(agent, name) for name in names})
    assert np.array_equal(agent.learn(2000).q_values(), same.learn(2000).q_values())


@pytest.mark.parametrize(
    ("options", "step_size"),
    [
        ({"plain": True}, lambda n: n**-0.625),
        ({"step_size": lambda n: 60 / (59 + n)}, lambda n: 60 / (59 + n)),
    ],
)
def test_q_learning_is_watkinss_rule(options, step_size):
    gambler = worlds.gambler(goal=30)
    agent = QLearning(gambler, seed=0, **options).learn(20_000, record="steps")
    q, counts = np.where(gambler.available, 0.0, -np.inf), np.zeros(gambler.available.shape)
    trail, ends = agent.trail, set(agent.metrics.step)
    for t, (state, action) in enumerate(zip(trail.states, trail.actions, strict=True)):
        if t + 1 == len(trail):
            q[state, action] = agent.q_values()[state, action]  # Its next state is not recorded.
            break
        target = trail.rewards[t] + (0 if t + 1 in ends else q[trail.states[t + 1]].max())
        counts[state, action] += 1
        q[state, action] += step_size(counts[state, action]) * (target - q[state, action])
    assert agent.q_values() == pytest.approx(q)


@pytest.mark.parametrize("method", [QLearning, DoubleQLearning, SarsaLambda, MonteCarlo, DynaQ])
def test_a_step_size_of_1_over_n_is_the_sample_average(method):
    given, named = (
        method(LAKE, seed=0, step_size=x).learn(40_000) for x in (lambda n: 1 / n, "average")
    )
    assert given.q_values() == pytest.approx(named.q_values())


@pytest.mark.parametrize("budget", [{"steps": 400}, {"episodes": 400}])
def test_exploration_is_a_function_of_the_episode_in_either_unit(budget):
    agent = QLearning(one_step(1, 0), seed=0, epsilon=lambda k: k % 4 == 0, step_size=1)
    agent.update("s", 0, 1, "s")
    explored = 1 + np.flatnonzero(agent.learn(**budget).metrics["return"] == 0)
    assert set(explored % 4) == {0} and 35 < len(explored) < 65
    assert agent.diagnostics["exploration"] == 1


@pytest.mark.parametrize("method", [QLearning, LinearSarsa])
def test_a_function_is_given_again_to_load_and_resumes_exactly(method, tmp_path):
    def epsilon(k):
        return 0.99**k

    method(LAKE, seed=0, epsilon=epsilon).learn(701, total=2000).save(path := tmp_path / "agent")
    with pytest.raises(FileError, match="pass the same epsilon="):
        method.load(path, LAKE)
    whole = method(LAKE, seed=0, epsilon=epsilon).learn(2000)
    assert method.load(path, LAKE, epsilon=epsilon).learn(1299).metrics.equals(whole.metrics)


def test_a_function_that_leaves_its_range_or_takes_no_count_is_refused():
    with pytest.raises(ValueError, match=r"epsilon\(11\) is -0.1"):
        QLearning(LAKE, epsilon=lambda k: 1 - k / 10).learn(episodes=20)
    assert len(QLearning(LAKE, epsilon=lambda k: 1 - k / 10).learn(episodes=10).metrics) == 10
    with pytest.raises(ValueError, match="step_size must take one count"):
        QLearning(LAKE, step_size=lambda state, action: 0.1)


def test_plain_r_max_stops_counting_what_is_known_and_stays_optimistic():
    agent = RMax(one_step(1, 0), seed=0, plain=True, known_after=3)
    assert agent.q_values().tolist() == [[2, 2]]
    assert agent.learn(50).q_values().tolist() == [[1, 0]]
    assert agent._counts.tries.max() == 3


def test_r_max_takes_its_bound_from_a_changed_model_unless_one_was_given():
    derived, given = RMax(one_step(1, 0)), RMax(one_step(1, 0), max_reward=20)
    for reward in (9, 0.5):
        derived.problem = given.problem = one_step(0, reward)
        assert (derived.max_reward, given.max_reward) == (reward, 20)
