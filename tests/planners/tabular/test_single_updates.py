"""Single updates, bandit rules, exploring starts and changing worlds, on numbers worked by hand."""

import math

import numpy as np
import pytest

from mdp import MDP, ModelError, gridworld, worlds
from planners import (
    DoubleQLearning,
    DynaQ,
    ExpectedSarsa,
    MonteCarlo,
    QLearning,
    Sarsa,
)
from support.tapes import Forced, Tape
from tests.support.tapes import LEARNERS

ROWS = [
    ("home", "walk", "park", 1.0, 0.0),
    ("park", "walk", "home", 1.0, 0.0),
    ("park", "rest", "bed", 1.0, 0.0),
]
DAY = MDP.from_transitions(ROWS, discount=0.5, start="home", terminal=["bed"])


@pytest.mark.parametrize(
    ("method", "next_value"), [(QLearning, 4), (DynaQ, 4), (Sarsa, 2), (ExpectedSarsa, 3.8)]
)
def test_one_step_in_labels(method, next_value):
    agent = method(DAY, step_size=0.5, epsilon=0.2, initial=2)
    assert agent.update("park", "rest", 6, "bed") == 4
    new = agent.update("home", "walk", 3, "park", next_action="walk")
    assert new == pytest.approx(2 + 0.5 * (3 + 0.5 * next_value - 2))
    assert agent.values([DAY.index("home")]) == [new]
    assert agent.update("park", "walk", 0, None, terminated=True) == 1
    assert (agent.steps, agent.visits.sum()) == (0, 3)


def test_a_step_that_terminates_the_models_episode_does_not_bootstrap():
    agent = Sarsa(worlds.bandit(arms=2, seed=0), step_size="average")
    assert [agent.update(0, 1, r, 0) for r in (4, 2, 0)] == [4, 3, 2]
    agent = QLearning(gridworld("S 10", discount=0.5, exits="action"), step_size=0.5, initial=4)
    assert agent.update((0, 1), "exit", 10, (0, 1)) == 7
    assert agent.update((0, 0), "right", 0, (0, 1)) == 4 + 0.5 * (0.5 * 7 - 4)
    may_end = [("s", "a", "s", 0.5, 0, ends) for ends in (True, False)]
    agent = QLearning(MDP.from_transitions(may_end, discount=0.5), step_size=1, initial=4)
    assert agent.update("s", "a", 0, "s") == 2


def test_one_step_on_an_env_and_on_two_tables():
    agent = QLearning("Blackjack-v1", step_size="average")
    new = [agent.update((20, 10, 0), 0, r, None, terminated=True) for r in (1, -1, 3)]
    assert new == [1, 0, 1]
    assert DoubleQLearning(DAY, step_size=0.5).update("park", "rest", 8, "bed") == 2


@pytest.mark.parametrize(
    ("method", "step", "message"),
    [
        (QLearning, ("hom", "walk", 0, "park"), "Did you mean 'home'"),
        (QLearning, ("home", "rest", 0, "park"), "not available in state 'home'"),
        (QLearning, ("bed", "rest", 0, "park"), "terminal"),
        (QLearning, ("home", "walk", np.nan, "park"), "reward"),
        (Sarsa, ("home", "walk", 0, "park"), "next_action"),
    ],
)
def test_a_step_that_does_not_fit_changes_nothing(method, step, message):
    agent = method(DAY)
    with pytest.raises((TypeError, ValueError), match=message):
        agent.update(*step)
    assert not agent.visits.any()


def test_ucb_takes_the_greatest_bound_on_sample_averages():
    bandit = worlds.bandit(arms=4, seed=3)
    agent = QLearning(bandit, seed=0, ucb=2, step_size="average").learn(300, record="steps")
    received = [[], [], [], []]
    for t, (arm, reward) in enumerate(zip(agent.trail.actions, agent.trail.rewards, strict=True)):
        bounds = [
            np.mean(x) + 2 * math.sqrt(math.log(t + 1) / len(x)) if x else np.inf for x in received
        ]
        assert bounds[arm] == max(bounds)
        received[arm].append(reward)
    assert agent.q_values()[0] == pytest.approx([np.mean(x) for x in received])
    assert len({QLearning(bandit, seed=s, ucb=2).learn(1).visits.argmax() for s in range(20)}) == 4


def test_epsilon_temperature_and_ucb_exclude_one_another():
    with pytest.raises(ValueError, match="give epsilon or ucb, not both"):
        QLearning(DAY, epsilon=0.1, ucb=1)
    agent = QLearning(DAY, seed=0, ucb=1).learn(200)
    assert not agent.visits[~DAY.available].any()
    agent.temperature = 1
    assert (agent.ucb, agent.epsilon) == (None, None)


def test_a_bandits_rewards_have_the_stated_standard_deviation():
    bandit = worlds.bandit(arms=3, noise=2.5)
    for arm in range(3):
        rewards = [outcome.reward for outcome in bandit.transitions(0, arm)]
        assert (np.mean(rewards), np.std(rewards)) == pytest.approx((bandit.rewards[0, arm], 2.5))


def test_exploring_starts_reach_what_the_start_never_does():
    rows = [("a", "x", "a", 1.0, 1.0, True), ("b", "x", "b", 1.0, 2.0, True)]
    model = MDP.from_transitions([*rows, ("b", "y", "b", 1.0, 5.0, True)], discount=1, start="a")
    assert MonteCarlo(model, seed=0).learn(4000).values().tolist() == [1, 0]
    agent = MonteCarlo(model, seed=0, exploring_starts=True).learn(4000)
    assert agent.values().tolist() == [1, 5]
    assert agent.visits == pytest.approx(np.array([[2000, 0], [1000, 1000]]), abs=100)
    with pytest.raises(ValueError, match="need an MDP"):
        MonteCarlo("Blackjack-v1", exploring_starts=True)


def test_dyna_q_plus_adds_the_square_root_of_the_time_untried():
    # With step size 1 and discount 0, much planning leaves each Q value at its simulated reward.
    tape = Forced(["0a", 5, "1a", 1, "1a", 2, "2a", 0])
    options = {"seed": 0, "step_size": 1, "discount": 0, "planning_steps": 100}
    agent = DynaQ(tape, time_bonus=0.1, **options).learn(4)
    assert agent.values()[:3] == pytest.approx([5 + 0.1 * math.sqrt(3), 2.1, 0])
    untried = DynaQ(DAY, time_bonus=1, epsilon=0, **options)
    untried.update("park", "rest", 9, "bed")
    assert untried.learn(1).q_values()[DAY.index("park")] == pytest.approx([10, math.sqrt(2)])


def test_the_latest_outcome_replaces_the_others():
    options = {"seed": 0, "step_size": 0.01, "planning_steps": 2000}
    for remember, value in (("all", 3), ("latest", 9)):
        agent = DynaQ(Tape([[0, 0], [0, 0], [0, 9]]), remember=remember, **options).learn(3)
        assert agent.values()[0] == pytest.approx(value, abs=1)


def test_a_learner_continues_on_a_changed_model(tmp_path):
    maps = ["S.G", ".#.", "..."], ["S#G", ".#.", "..."]
    before, after = (gridworld(each, discount=0.9, all_cells=True) for each in maps)
    agent = DynaQ(before, seed=0, time_bonus=1e-4, step_size=1, epsilon=0.2).learn(500)
    learned = agent.q_values()
    assert learned[0].max() == pytest.approx(0.9, abs=0.02)
    agent.problem = after
    np.testing.assert_array_equal(agent.q_values()[~after.terminal], learned[~after.terminal])
    agent.save(tmp_path / "agent")
    assert agent.learn(2000).values()[0] == pytest.approx(0.9**5, abs=0.03)
    loaded = DynaQ.load(tmp_path / "agent", after).learn(2000)
    np.testing.assert_array_equal(loaded.q_values(), agent.q_values())
    with pytest.raises(ModelError, match="all_cells=True"):
        agent.problem = gridworld(maps[0], discount=0.9)
    assert agent.problem is after


@pytest.mark.parametrize("method", LEARNERS)
def test_every_learner_steps_the_model_that_replaced_its_own(method):
    before, after = (
        MDP.from_transitions([(0, 0, 1, 1.0, r)], discount=0.9, start=0, terminal=[1])
        for r in (2, 1)
    )
    agent = method(before, seed=0).learn(3, total=6)
    agent.problem = after
    assert agent.learn(3).metrics["return"].tolist() == [2, 2, 2, 1, 1, 1]


def test_a_changed_world_is_matched_by_label():
    agent = QLearning(DAY, seed=0, step_size=1)
    agent.update("park", "rest", 6, "bed")
    arrays = DAY.to_arrays()
    order = np.arange(DAY.n_states)[::-1]
    agent.problem = turned = MDP.from_arrays(
        arrays["transitions"].toarray().reshape(3, 2, 3)[order][:, ::-1][..., order],
        np.zeros(3),
        layout="state_first",
        discount=0.25,
        available=DAY.available[order, ::-1],
        terminal=["bed"],
        state_labels=DAY.state_labels[::-1],
        action_labels=DAY.action_labels[::-1],
    )
    assert agent.visits[turned.index("park"), turned.action_labels.index("rest")] == 1
    assert agent.update("home", "walk", 0, "park") == 1.5


def test_optimism_tries_every_arm_where_a_greedy_learner_does_not():
    bandit, options = worlds.bandit(), {"seed": 0, "epsilon": 0, "step_size": 0.1}
    assert QLearning(bandit, initial=5, **options).learn(10).visits.tolist() == [[1] * 10]
    assert not QLearning(bandit, **options).learn(10).visits.all()
