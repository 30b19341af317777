"""Budgets and schedules in episodes, records and visit counts."""

import copy

import matplotlib.pyplot as plt
import numpy as np
import pytest

from mdp import Agent, Callback, Schedule, TabularPolicy, evaluate, plot, worlds
from mdp.training.checkpoints import read_checkpoint, write_tree
from planners import RTDP, QLearning, Sarsa
from support.tapes import LEARNERS, Tape, loop

LAKE = worlds.frozen_lake(discount=0.95)


class Walker(Agent):
    """Its episodes have `length` steps, and it notes a schedule as a user's agent reads one."""

    def __init__(self, problem, *, length=3, discount=None):
        super().__init__(problem, discount=discount)
        self.length, self.seen = length, []

    def probabilities(self, observations, context):
        return TabularPolicy.uniform(self.problem).probabilities(observations, context)

    def _train(self, steps):
        for _ in range(steps):
            self.seen.append(Schedule.linear(0, 4)(self.steps, self.total))
            self.steps += 1
            if self.steps % self.length == 0:
                self.log.add(self.steps, self.length, 0, False)


@pytest.mark.parametrize("method", [*LEARNERS, RTDP])
def test_it_stops_with_the_last_episode_and_may_learn_in_parts(method, tmp_path):
    whole = method(LAKE, seed=0).learn(episodes=300)
    assert (len(whole.metrics), whole.metrics.step.iloc[-1]) == (300, whole.steps)
    method(LAKE, seed=0).learn(episodes=71, total=300, record=True).save(tmp_path / "agent")
    loaded = method.load(tmp_path / "agent", LAKE)
    for agent in (copy.deepcopy(loaded), loaded):
        agent.learn(episodes=229, callbacks=[Callback(lambda _: None, every=97)])
        np.testing.assert_array_equal(agent.q_values(), whole.q_values())
    if method is not RTDP:
        np.testing.assert_array_equal(loaded.visits, whole.visits)
        assert whole.visits.sum() == whole.steps


def test_a_schedule_in_episodes_changes_once_an_episode():
    assert Walker(loop()).learn(episodes=4).seen == [0, 0, 0, 1, 1, 1, 2, 2, 2, 3, 3, 3]
    # The two episodes take the step sizes 1 and 1/2 throughout, whatever their lengths.
    tape = Tape([[0, 8, 1, 4, 2, 2], [3, 6, 2, 4]])
    agent = QLearning(tape, discount=0, step_size=Schedule.linear(1, 0)).learn(episodes=2)
    assert agent.values().tolist() == [8, 4, 3, 3]


def test_exploration_follows_the_episodes():
    maze, fading = worlds.dyna_maze(), Schedule.piecewise({0.5: 1, 0.51: 0})
    lengths = QLearning(maze, seed=0, epsilon=fading).learn(episodes=100).metrics.length
    assert lengths[:51].min() > 20 and (lengths[51:] == 14).all()


def test_a_deep_agent_counts_episodes_and_records():
    from deep import A2C, DQN

    agent = DQN(LAKE, seed=0, hidden=(4,)).learn(episodes=6, record=True)
    assert [stage.episodes for stage in agent.history] == list(range(7))
    assert (agent.metrics.step.iloc[-1], agent._now(Schedule.linear(0, 1))) == (agent.steps, 1)
    assert agent.history[-1].values[0] == pytest.approx(agent.values([0])[0], abs=1e-6)
    assert 5 <= len(A2C(LAKE, seed=0, hidden=(4,), envs=2).learn(episodes=5).metrics) <= 6


@pytest.mark.parametrize("second", [{"steps": 400}, {"episodes": 40}])
@pytest.mark.parametrize("first", [{"steps": 30}, {"episodes": 3}, {"episodes": 3, "total": 5}])
def test_schedules_span_a_second_budget_in_either_unit(first, second):
    agent, seen = QLearning(LAKE, seed=0).learn(**first), []
    falling = Schedule.linear(1, 0)
    watch = Callback(lambda agent: seen.append(falling(agent.steps, agent.total)), every=1)
    agent.learn(**second, callbacks=[watch])
    assert max(seen) > 0.9
    assert seen[-1] == 0
    assert seen.count(0) <= 2


@pytest.mark.parametrize("unit", ["steps", "episodes"])
def test_a_second_run_resumes_from_a_checkpoint_exactly(unit, tmp_path):
    whole = QLearning(LAKE, seed=0).learn(**{unit: 500}).learn(**{unit: 400})
    part = QLearning(LAKE, seed=0).learn(**{unit: 500}).learn(**{unit: 130}, total=400)
    part.save(tmp_path / "agent")
    resumed = QLearning.load(tmp_path / "agent", LAKE).learn(**{unit: 270})
    assert resumed.metrics.equals(whole.metrics)
    assert np.array_equal(resumed.q_values(), whole.q_values())


def test_a_second_run_changes_a_network_whose_step_size_ended_at_zero():
    from deep import A2C

    agent = A2C(LAKE, seed=0, hidden=(4,), step_size=Schedule.linear(0.01, 0)).learn(200)
    before = agent.stochastic_policy()
    after = agent.learn(200).stochastic_policy()
    assert evaluate(before, LAKE).mean != evaluate(after, LAKE).mean


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "one budget"),
        ({"steps": 5, "episodes": 5}, "one budget"),
        ({"episodes": 2.5}, "episodes must be a whole number"),
        ({"steps": 5, "record": "all"}, "record"),
        ({"steps": 5, "record": "steps"}, "tabular learners"),
        ({"episodes": 500}, "logged no episode"),
    ],
)
def test_a_budget_that_cannot_be_met_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        Walker(loop(), length=10**9).learn(**options)


def test_a_record_holds_what_a_shorter_run_would_end_with():
    maze = worlds.dyna_maze()
    agent = Sarsa(maze, seed=1).learn(1050, record=True)
    assert [stage.steps for stage in agent.history] == [*range(0, 1050, 11), 1050]
    shorter = Sarsa(maze, seed=1).learn(990, total=1050)
    np.testing.assert_array_equal(agent.history[90].q_values, shorter.q_values())
    np.testing.assert_array_equal(agent.history[90].values, shorter.values())
    np.testing.assert_array_equal(agent.history[90].policy.actions, shorter.snapshot().actions)


def test_a_record_is_animated():
    maze = worlds.dyna_maze()
    agent = QLearning(maze, seed=0, restarts=False).learn(episodes=20, record=True)
    first, last = plot.animate(agent, maze, at=[0, -1]).frames
    assert (first != last).mean() > 0.02
    (untaught,) = plot.iterations(agent, maze, at=[0])
    assert (untaught.get_title(), untaught.collections[-1].N) == ("after 0 episodes", 4 * 46)
    plt.close("all")
    assert len(plot.animate(Walker(LAKE).learn(1, record=True), LAKE).frames) == 2
    with pytest.raises(ValueError, match="call learn with record=True"):
        plot.animate(QLearning(maze), maze)


def test_visits_and_the_trail_are_the_steps_that_the_env_saw():
    tape = Tape([[0, 1, 1, 2, 1, 3], [2, 4]], actions=LAKE.as_env().action_space)
    agent = QLearning(tape, seed=0, epsilon=1).learn(3).learn(37, record="steps")
    counted = np.zeros((4, 4))
    np.add.at(counted, tuple(zip(*tape.taken, strict=True)), 1)
    np.testing.assert_array_equal(agent.visits, counted)
    assert list(zip(agent.trail.states, agent.trail.actions, strict=True)) == tape.taken[3:]
    assert agent.trail.to_frame().reward[:5].tolist() == [4, 1, 2, 3, 4]


def test_a_checkpoint_without_visits_gives_the_updates_that_it_counted(tmp_path):
    agent = QLearning(LAKE, seed=0).learn(500)
    agent.save(path := tmp_path / "agent.npz")
    saved = read_checkpoint(path)
    del saved["state"]["tally"], saved["total_in_episodes"]
    write_tree(path, "checkpoint", saved)
    np.testing.assert_array_equal(QLearning.load(path, LAKE).visits, agent.visits)
