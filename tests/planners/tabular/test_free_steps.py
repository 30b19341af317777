"""Where steps are free, the defaults overcome maximisation bias and loops that tie."""

from itertools import compress

import numpy as np
import pytest

from mdp import MDP, TabularPolicy, evaluate, gridworld, worlds
from planners import DynaQ, PrioritizedSweeping, QLearning, solve

BOOTSTRAP_FROM_MAX = [QLearning, DynaQ, PrioritizedSweeping]
LAKE = worlds.frozen_lake(discount=1)
GAMBLER = worlds.gambler(goal=40)


def share_of_random_regret(agent, model):
    best = solve(model)
    return best.regret(agent).total / best.regret(TabularPolicy.uniform(model)).total


@pytest.mark.parametrize("seed", range(3))
def test_q_learning_plays_the_gamblers_problem_boldly(seed):
    gambler = worlds.gambler()
    agent = QLearning(gambler, seed=seed).learn(1_000_000)
    assert share_of_random_regret(agent, gambler) < 0.2
    assert agent.values([25, 50, 75]) == pytest.approx([0.16, 0.4, 0.64], abs=0.05)


@pytest.mark.parametrize("seed", range(2))
def test_q_learning_plays_timidly_when_the_odds_are_favourable(seed):
    gambler = worlds.gambler(win=0.55)
    assert share_of_random_regret(QLearning(gambler, seed=seed).learn(1_000_000), gambler) < 0.2


@pytest.mark.parametrize("seed", range(5))
def test_state_values_do_not_end_in_a_free_loop(seed):
    rows = [
        (state, (action, copy), x.next_state, x.probability, x.reward, x.terminated)
        for state in compress(LAKE.state_labels, ~LAKE.terminal)
        for action in LAKE.action_labels
        for x in LAKE.transitions(state, action)
        for copy in range(3)
    ]
    lake = MDP.from_transitions(rows, discount=1, start=LAKE.state_labels[0])
    agent = QLearning(lake, seed=seed).learn(200_000)
    assert "state_values" in agent._additions()
    assert evaluate(agent, lake).mean == pytest.approx(14 / 17, abs=0.03)
    assert agent.value(LAKE.state_labels[0]) == pytest.approx(14 / 17, abs=0.05)


@pytest.mark.parametrize("win", [0.3, 0.6])
@pytest.mark.parametrize("method", [DynaQ, PrioritizedSweeping])
def test_planning_on_counts_suits_the_stakes_to_the_odds(method, win):
    gambler = worlds.gambler(goal=30, win=win)
    agent = method(gambler, seed=0).learn(200_000)
    assert share_of_random_regret(agent, gambler) < 0.1


def test_without_its_additions_q_learning_overestimates_the_gamblers_values():
    gambler, off = worlds.gambler(), {"state_values": False, "rising_discount": False}
    assert QLearning(gambler, seed=0, **off).learn(300_000).values([50]) > 0.7


@pytest.mark.parametrize("method", BOOTSTRAP_FROM_MAX)
def test_frozen_lake_at_discount_1_is_crossed_and_its_value_is_the_probability(method):
    agent = method(LAKE, seed=0).learn(200_000)
    assert evaluate(agent, LAKE).mean == pytest.approx(14 / 17)
    assert agent.values([0]) == pytest.approx(14 / 17, abs=0.04)
    assert (agent.q_values().argmax(axis=1) == agent.snapshot().actions)[~LAKE.terminal].all()
    assert "rising_discount" in agent._additions()


@pytest.mark.parametrize("method", BOOTSTRAP_FROM_MAX)
def test_a_free_step_into_a_wall_ranks_below_the_way_to_the_goal(method):
    room = gridworld(["S...", "....", "...G"], discount=1)
    agent = method(room, seed=0).learn(50_000)
    assert evaluate(agent, room).mean == 1
    assert agent.values([room.index((0, 0))]) == pytest.approx(1, abs=0.01)


def test_the_additions_are_on_only_where_their_cause_is_and_no_setting_was_given():
    both = {"rising_discount", "state_values"}

    def in_use(model, **options):
        return both & set(QLearning(model, seed=0, **options).learn(100)._additions())

    assert in_use(GAMBLER) == in_use(GAMBLER, step_size="horizon") == both
    assert in_use(GAMBLER, epsilon=0.1) == in_use(GAMBLER, step_size=0.1) == set()
    assert in_use(GAMBLER, epsilon=0.1, state_values=True) == {"state_values"}
    assert in_use(GAMBLER, state_values=False) == in_use(LAKE) == {"rising_discount"}
    assert in_use(worlds.frozen_lake()) == in_use(worlds.automobile_replacement()) == set()


def test_state_values_average_the_greedy_steps_and_not_the_largest_estimate():
    """Twenty fair coin flips follow the first step, which is so worth 0 (Example 6.7)."""
    flips = [("b", a, "b", 0.5, reward, True) for a in range(20) for reward in (-1, 1)]
    model = MDP.from_transitions([("a", 0, "b", 1, 0, False), *flips], discount=1, start="a")

    def mean_estimate(on):
        options = {"epsilon": 0.5, "step_size": 0.1, "state_values": on}
        agents = [QLearning(model, seed=seed, **options).learn(4000) for seed in range(20)]
        return np.mean([agent.values([model.index("a")]) for agent in agents])

    assert abs(mean_estimate(True)) < 0.1 < mean_estimate(False)


@pytest.mark.parametrize("model", [GAMBLER, LAKE, worlds.automobile_replacement()])
@pytest.mark.parametrize("method", BOOTSTRAP_FROM_MAX)
def test_the_additions_resume_from_a_checkpoint_exactly(method, model, tmp_path):
    method(model, seed=0).learn(1201, total=3000).save(tmp_path / "agent")
    resumed = method.load(tmp_path / "agent", model).learn(1799)
    assert np.array_equal(resumed.q_values(), method(model, seed=0).learn(3000).q_values())
