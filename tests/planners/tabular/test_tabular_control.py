"""The control rules on literal numbers, and the textbook's results."""

import numpy as np
import pytest
from gymnasium.spaces import Discrete

from mdp import MDP, Schedule, evaluate, from_gymnasium, worlds
from planners import (
    DoubleQLearning,
    DynaQ,
    ExpectedSarsa,
    MonteCarlo,
    PrioritizedSweeping,
    QLearning,
    RMax,
    Sarsa,
    SarsaLambda,
    solve,
)
from support.tapes import Tape


def bandit(*rewards):
    return MDP.from_transitions(
        [(0, a, 0, 1.0, r, True) for a, r in enumerate(rewards)], discount=1
    )


def shares(agent, rewards):
    returns = agent.metrics["return"]
    return [(returns == reward).mean() for reward in rewards]


@pytest.mark.parametrize(
    ("method", "options"),
    [
        (QLearning, {}),
        (Sarsa, {}),
        (ExpectedSarsa, {}),
        (SarsaLambda, {"trace_decay": 0.7}),
        (SarsaLambda, {"trace_decay": 1.0, "traces": "accumulating"}),
    ],
)
def test_each_rule_matches_the_textbook_loop(method, options):
    rng = np.random.default_rng(0)
    states, rewards = rng.integers(4, size=300).tolist(), rng.normal(size=300)
    tape = [x for step in zip(states, rewards, strict=True) for x in step]
    env = Tape([tape], actions=Discrete(3))
    settings = {"discount": 0.8, "step_size": 0.2, "epsilon": 0.3, "initial": 1, **options}
    agent = method(env, seed=0, **settings).learn(300)

    q, traces = np.ones((4, 3)), np.zeros((4, 3))
    for pair, reward, following in zip(env.taken, rewards, [*env.taken[1:], None], strict=True):
        next_value = 0
        if following:
            row = q[following[0]]
            by_method = {QLearning: row.max(), ExpectedSarsa: 0.7 * row.max() + 0.3 * row.mean()}
            next_value = by_method.get(method, q[following])
        traces[pair] = 1 + traces[pair] * ("traces" in options)
        q += 0.2 * (reward + 0.8 * next_value - q[pair]) * traces
        traces *= 0.8 * options.get("trace_decay", 0)
    np.testing.assert_allclose(agent.q_values(), q, atol=1e-8)


def test_expected_sarsa_averages_over_the_softmax():
    rows = [(0, 0, 1, 1.0, 0, False), (1, 0, 1, 1.0, 0, True), (1, 1, 1, 1.0, 1, True)]
    model = MDP.from_transitions(rows, discount=1, start=0)
    agent = ExpectedSarsa(model, seed=0, temperature=0.5, step_size=1).learn(500)
    assert agent.values()[0] == pytest.approx(np.e**2 / (1 + np.e**2))


@pytest.mark.parametrize(("first_visit", "expected"), [(True, 1.5), (False, 2.0)])
def test_monte_carlo_takes_first_or_every_visit(first_visit, expected):
    agent = MonteCarlo(Tape([[0, 1, 0, 2]]), discount=1, step_size=0.5, first_visit=first_visit)
    assert agent.learn(2).values()[0] == expected


def test_traces_do_not_outlive_an_episode():
    for first in ([0, 0], [0, 0, 2]):
        agent = SarsaLambda(Tape([first, [1, 1]]), discount=1, step_size=0.5, trace_decay=0.8)
        assert agent.learn(2).values()[:2].tolist() == [0, 0.5]


def test_step_sizes_follow_visits_or_a_schedule():
    for rule, second in ((None, 2**-0.625), ("horizon", 51 / 52)):  # h = 200 x (1/2)^2
        agent = QLearning(Tape([[0, 4], [0, 0]]), step_size=rule).learn(2)
        assert agent.values()[0] == pytest.approx(4 - 4 * second)
    falling = Schedule.linear(0.5, 0.0)
    assert QLearning(Tape([[0, 8]]), step_size=falling).learn(2).values()[0] == 5


def test_exploration_has_the_stated_distribution():
    rewards, softmax = (0.0, 1.0, 2.0), np.exp([0, 0.5, 1]) / np.exp([0, 0.5, 1]).sum()
    for options, expected in [
        ({"epsilon": 0.3}, [0.1, 0.1, 0.8]),
        ({"temperature": 2}, softmax),
        ({"epsilon": Schedule.linear(1, 0)}, [1 / 6, 1 / 6, 2 / 3]),
    ]:
        agent = QLearning(bandit(*rewards), seed=0, **options).learn(40_000)
        assert shares(agent, rewards) == pytest.approx(expected, abs=0.01)


def test_ties_are_broken_at_random():
    agent = QLearning(bandit(1, 2, 3), seed=0, epsilon=0, step_size=0).learn(30_000)
    assert shares(agent, (1, 2, 3)) == pytest.approx([1 / 3] * 3, abs=0.01)


def test_optimistic_initial_values_make_a_greedy_learner_explore():
    def found(initial):
        agents = (QLearning(bandit(1, 2, 3), seed=s, epsilon=0, initial=initial) for s in range(9))
        return [agent.learn(50)(0) == 2 for agent in agents]

    assert all(found(10))
    assert not all(found(0))


def test_outcomes_that_differ_only_in_reward_are_sampled_apart():
    probabilities = [0.02, 0.5, 0.08, 0.3, 0.1]
    model = MDP.from_transitions(
        [(0, 0, 0, p, r, True) for r, p in enumerate(probabilities)], discount=1
    )
    agent = QLearning(model, seed=0).learn(200_000)
    assert shares(agent, range(5)) == pytest.approx(probabilities, abs=0.004)


def test_double_q_learning_has_no_maximisation_bias():
    rows = [(0, 0, 1, 1.0, 0.0, False)]
    rows += [(1, a, 1, 0.5, r, True) for a in range(8) for r in (-1.1, 0.9)]
    model = MDP.from_transitions(rows, discount=1, start=0)

    def belief(method):
        agents = (method(model, seed=s, epsilon=1, step_size=0.1) for s in range(40))
        return np.mean([agent.learn(3000).values()[0] for agent in agents])

    assert belief(DoubleQLearning) == pytest.approx(-0.1, abs=0.05)
    assert belief(QLearning) > 0.15


@pytest.mark.parametrize("name", ["FrozenLake-v1", "CliffWalking-v1", "Taxi-v4"])
def test_q_learning_is_exactly_optimal_with_its_defaults(name):
    model = from_gymnasium(name, discount=0.99)
    assert solve(model).regret(QLearning(model, seed=500).learn(1_000_000)).total < 1e-5


def test_sarsa_takes_the_safe_path_and_q_learning_the_edge():
    cliff = worlds.cliff_walking()

    def trained(method):
        return [method(cliff, seed=s, epsilon=0.1, step_size=0.5).learn(40_000) for s in range(30)]

    def late(agents):
        return np.mean([agent.metrics["return"][400:500] for agent in agents])

    sarsa, q_learning = trained(Sarsa), trained(QLearning)
    assert late(sarsa) == pytest.approx(-27.7, abs=4)
    assert late(q_learning) == pytest.approx(-50.3, abs=4)
    assert {evaluate(agent, cliff).mean for agent in q_learning} == {-13}
    assert max(evaluate(agent, cliff).mean for agent in sarsa) <= -15


@pytest.mark.parametrize(
    ("planning_steps", "steps", "episodes"),
    [(0, 25_000, range(23, 30)), (5, 8000, range(4, 7)), (50, 6000, [3])],
)
def test_dyna_needs_25_5_and_3_episodes(planning_steps, steps, episodes):
    maze, settings = worlds.dyna_maze(), {"epsilon": 0.1, "step_size": 0.1}
    agents = (DynaQ(maze, seed=s, planning_steps=planning_steps, **settings) for s in range(40))
    lengths = [agent.learn(steps).metrics.length[: max(episodes)] for agent in agents]
    assert (np.mean(lengths, axis=0) <= 25).argmax() + 1 in episodes


@pytest.mark.parametrize("method", [DynaQ, PrioritizedSweeping, RMax])
def test_learned_models_weigh_random_outcomes(method):
    rows = [(0, 0, 0, 0.75, 4.0, False), (0, 0, 0, 0.25, -8.0, True)]
    agent = method(MDP.from_transitions(rows, discount=0.5), seed=0).learn(100_000)
    assert agent.values()[0] == pytest.approx(1.6, abs=0.3)


def test_sweeping_propagates_a_reward_as_far_as_planning_steps_allow():
    def values(**options):
        corridor = Tape([[0, 0, 1, 0, 2, 0, 3, 8]])
        return PrioritizedSweeping(corridor, discount=0.5, **options).learn(4).values().tolist()

    assert values() == [1, 2, 4, 8]
    assert values(planning_steps=2) == [0, 0, 4, 8]
    assert values(threshold=1.5) == [0, 2, 4, 8]


def test_r_max_solves_river_swim_and_epsilon_greedy_does_not():
    river = worlds.river_swim()
    for seed in range(5):
        assert evaluate(RMax(river, seed=seed).learn(5000), river).mean > 8027
        assert evaluate(QLearning(river, seed=seed, epsilon=0.1).learn(5000), river).mean < 200


def test_r_max_tries_each_action_until_it_is_known_and_is_scored_without_optimism():
    agent = RMax(bandit(1, 2, 3).replace(discount=0.5), seed=0, known_after=7).learn(100)
    assert shares(agent, (1, 2, 3)) == [0.07, 0.07, 0.86]
    early = RMax(bandit(-1, -2).replace(discount=0.5), seed=0).learn(1)
    assert early.values()[0] == early.metrics["return"][0]
