"""Each algorithm's whole target and update, on numbers worked by hand.

The discount and the step size are both 1/2, unless a test says otherwise.
"""

import numpy as np
import pytest
from gymnasium.spaces import Discrete

from mdp import MDP, Policy
from mdp.training.checkpoints import read_checkpoint
from planners import (
    RTDP,
    DoubleQLearning,
    DynaQ,
    ExpectedSarsa,
    MonteCarlo,
    PrioritizedSweeping,
    QLearning,
    RMax,
    Sarsa,
    SarsaLambda,
    linear_td_evaluation,
    lstd_evaluation,
    monte_carlo_evaluation,
    td_evaluation,
)
from support.tapes import Forced, Tape

# From initial values of 2, these episodes leave Q(1, .) at [8, 4, 32].
LESSONS = ["1a", 14], ["1b", 6], ["1c", 62]


def played(method, *episodes, seed=0, **options):
    env = Forced(*episodes)
    if method not in (PrioritizedSweeping, RMax):
        options = {"step_size": 0.5} | options
    return method(env, seed=seed, discount=0.5, **options).learn(env.n_steps), env


def first_q(method, *episodes, **options):
    return played(method, *episodes, **options)[0].q_values()[0, 0]


def test_q_learning_takes_the_best_available_next_action():
    # 2 + (3 + 8/2 - 2)/2, whichever action comes next
    for seed in range(8):
        assert first_q(QLearning, *LESSONS, ["0a", 3, "1ab"], initial=2, seed=seed) == 4.5


@pytest.mark.parametrize(
    "method", [QLearning, Sarsa, ExpectedSarsa, SarsaLambda, MonteCarlo, DoubleQLearning]
)
def test_a_terminal_step_does_not_bootstrap(method):
    # 2 + (3 - 2)/2, which double Q-learning learns in one of its two tables
    assert first_q(method, ["0a", 3], initial=2) == (2.25 if method is DoubleQLearning else 2.5)


@pytest.mark.parametrize(("method", "options"), [(Sarsa, {}), (SarsaLambda, {"trace_decay": 0})])
def test_sarsa_values_the_action_that_it_then_takes(method, options):
    found = set()
    for seed in range(12):
        episodes = *LESSONS, ["0a", 3, "1ab", 0]
        agent, env = played(method, *episodes, initial=2, epsilon=1, seed=seed, **options)
        found.add((env.taken[-1][1], agent.q_values()[0, 0]))
    assert found == {(0, 4.5), (1, 3.5)}  # 2 + (3 + 8/2 - 2)/2, and the same with 4 for 8


def test_expected_sarsa_averages_over_its_exploration():
    episodes = *LESSONS, ["0a", 3, "1ab"]
    # At epsilon 1/4 the next state is worth 7/8 * 8 + 1/8 * 4 = 7.5.
    assert first_q(ExpectedSarsa, *episodes, initial=2, epsilon=0.25) == 4.375
    # At this temperature the odds are 3 to 1, and it is worth 7.
    assert first_q(ExpectedSarsa, *episodes, initial=2, temperature=4 / np.log(3)) == pytest.approx(
        4.25
    )


def test_double_q_learning_values_one_tables_choice_by_the_other():
    episodes = ["1a", 8], ["1b", 4], ["0a", 2, "1ab"]
    found = {first_q(DoubleQLearning, *episodes, seed=seed) for seed in range(40)}
    # A table's best action is worth 0 in the other, so the target is 2. But if one table has
    # learned [4, 2], the other is indifferent and the target is 2 + 3/2. One table moves halfway.
    assert found == {2 / 4, 3.5 / 4}


@pytest.mark.parametrize(("traces", "expected"), [("replacing", 5.125), ("accumulating", 5.375)])
def test_sarsa_lambda_applies_each_td_error_along_its_traces(traces, expected):
    # Traces decay by 1/4. The errors are 2, then 1/2 + 1/2, then 9.125 - 1.125.
    episode = ["0a", 2, "1b", 0.5, "0a", 9.125]
    agent, _ = played(SarsaLambda, episode, trace_decay=0.5, traces=traces)
    assert agent.values()[:2].tolist() == [expected, 1.5]


@pytest.mark.parametrize(("first_visit", "expected"), [(True, 3), (False, 5)])
def test_monte_carlo_control_moves_towards_discounted_returns(first_visit, expected):
    # The returns are 6, 10 and 8. They are learned from the last to the first.
    agent, _ = played(MonteCarlo, ["0a", 1, "1b", 6, "0a", 8], first_visit=first_visit)
    assert agent.values()[:2].tolist() == [expected, 5]


def test_monte_carlo_control_bootstraps_a_truncated_return_from_the_next_action():
    episodes = *LESSONS, ["0a", 3, "2a", 4, "1ab"]
    found = {first_q(MonteCarlo, *episodes, initial=2, epsilon=1, seed=s) for s in range(12)}
    assert found == {4.5, 4}  # halfway from 2 to 3 + 4/2 + 8/4, or to 3 + 4/2 + 4/4


def test_dyna_q_repeats_the_update_on_remembered_steps():
    # Three times halfway to 2 + Q/2: 1, 1.75, 2.3125.
    assert first_q(DynaQ, ["0a", 2, "0a"], planning_steps=2) == 2.3125
    # Action b stays at 8, so the target is 6: 7, 6.5, 6.25.
    assert first_q(DynaQ, ["0a", 2, "0ab"], planning_steps=2, initial=8) == 6.25


def test_dyna_q_simulates_outcomes_in_proportion_to_their_counts():
    episodes = ["0a", 8], ["0a", 8], ["0a", 8], ["0a", 0, "1a"]
    last = [first_q(DynaQ, *episodes, step_size=1, planning_steps=1, seed=s) for s in range(200)]
    assert set(last) == {0, 8}
    assert np.mean(last) == pytest.approx(6, abs=0.75)


def test_dyna_q_samples_the_tried_state_action_pairs_uniformly():
    # The one simulated step after the second real one takes Q(1, a) from 4 to 6 half of the time.
    agents = [played(DynaQ, ["0a", 0], ["1a", 8], planning_steps=1, seed=s)[0] for s in range(100)]
    assert np.mean([agent.values()[1] for agent in agents]) == pytest.approx(5, abs=0.3)


def test_sweeping_backs_up_the_mean_outcome_and_then_the_predecessors():
    episodes = [["1a", 8], ["1b", 4], ["0a", 1, "1ab"], ["0a", 2, "1ab"], ["0a", 4]]
    assert first_q(PrioritizedSweeping, *episodes) == 5  # (1 + 8/2 + 2 + 8/2 + 4)/3
    assert first_q(PrioritizedSweeping, *episodes, ["1a", 20]) == 7  # Q(1, a) is then 14


@pytest.mark.parametrize(("sure", "unsure"), ["01", "10"])
def test_sweeping_takes_the_largest_error_first(sure, unsure):
    episodes = [sure + "a", 0, "2a"], [unsure + "a", 0, "2a"], [unsure + "a", 0], ["2a", 8]
    values = played(PrioritizedSweeping, *episodes, planning_steps=2)[0].values()
    assert values[[int(sure), int(unsure), 2]].tolist() == [4, 0, 8]


def optimistic_q(agent, folder):
    agent.save(folder / "agent.npz")
    return read_checkpoint(folder / "agent.npz")["state"]["table"]["q"]


@pytest.mark.parametrize(("tries", "optimistic"), [(1, 8), (2, 6), (3, 6), (4, 5), (6, 5)])
def test_r_max_is_optimistic_until_a_state_action_pair_is_known(tries, optimistic, tmp_path):
    # The unknown is worth 4 / (1 - 1/2). A known pair is replanned when its count doubles.
    rewards = [1, 3, 0, 0, 0, 0][:tries]
    episodes = (["0a", reward, "1a"] for reward in rewards)
    agent, _ = played(RMax, *episodes, max_reward=4, known_after=2)
    assert optimistic_q(agent, tmp_path)[0, 0] == optimistic
    assert agent.values()[0] == pytest.approx(np.mean(rewards))


def test_r_max_propagates_values_only_to_known_pairs(tmp_path):
    episodes = ["0a", 0, "1a"], ["2a", 0, "1a"], ["2a", 0, "1a"], ["1a", 2], ["1a", 2]
    agent, _ = played(RMax, *episodes, max_reward=4, known_after=2)
    assert optimistic_q(agent, tmp_path)[:3, 0].tolist() == [8, 2, 1]


def test_rtdp_backs_up_the_best_expectation_and_follows_it():
    rows = [(0, 0, 1, 1.0, 1.0, False), (0, 1, 1, 0.25, 2.0, False), (0, 1, 1, 0.75, 6.0, True)]
    model = MDP.from_transitions([*rows, (1, 0, 1, 1.0, 8.0, True)], discount=0.5, start=0)
    agent = RTDP(model, seed=0, initial=10)
    # The better of 1 + 10/2 and (2 + 10/2)/4 + 6 * 3/4
    assert agent.learn(1, total=99).values().tolist() == [6.25, 10]
    assert agent.learn(98).values().tolist() == [6, 8]
    assert set(agent.metrics["return"]) == {2 + 8, 6}


def predicted(method, *episodes, **options):
    env = Tape(episodes)
    return method(lambda _: 0, env, episodes=len(episodes), discount=0.5, **options).values.tolist()


def test_td_zero_moves_towards_the_reward_and_the_next_value():
    # 2 + (14 - 2)/2, and then 2 + (3 + 8/2 - 2)/2
    assert predicted(td_evaluation, [1, 14], [0, 3, 1], step_size=0.5, initial=2) == [4.5, 8, 2, 2]


def test_n_step_td_bootstraps_after_n_rewards_or_at_truncation():
    # From 8, halfway to 1 + 2/2 + 8/4, to 2 + 6/2 + 8/4, and to 6 + 8/2
    found = predicted(td_evaluation, [0, 1, 1, 2, 2, 6, 3], n_step=2, step_size=0.5, initial=8)
    assert found == [6, 7.5, 9, 8]


@pytest.mark.parametrize(("traces", "expected"), [("replacing", 5.125), ("accumulating", 5.375)])
def test_td_lambda_applies_each_td_error_along_its_traces(traces, expected):
    # The errors are 2, 1 and 8, and traces decay by 1/4.
    options = {"trace_decay": 0.5, "traces": traces, "step_size": 0.5}
    assert predicted(td_evaluation, [0, 2, 1, 0.5, 0, 9.125], **options)[:2] == [expected, 1.5]


def test_monte_carlo_evaluation_takes_discounted_returns():
    episodes = [0, 1, 1, 6, 0, 8], [0, 1]  # State 0 is followed by 6, 8 and 1.
    assert predicted(monte_carlo_evaluation, *episodes)[:2] == [3.5, 10]
    assert predicted(monte_carlo_evaluation, *episodes, first_visit=False)[:2] == [5, 10]
    assert predicted(monte_carlo_evaluation, *episodes, step_size=0.5)[:2] == [2, 5]
    assert predicted(monte_carlo_evaluation, [0, 1, 1, 6, 2], initial=8)[:2] == [6, 10]


class Coin(Policy):
    """Takes action 1 with this probability."""

    def __init__(self, probability):
        self.probability = probability

    def probabilities(self, observations, context):
        return np.tile([1 - self.probability, self.probability], (len(observations), 1))


@pytest.mark.parametrize(("weighted", "expected"), [(True, [3.5, 7]), (False, [5.25, 7])])
def test_importance_sampling_weighs_a_return_by_the_ratios_that_follow(weighted, expected):
    # Action 1 has ratio 3/2 and action 0 has 1/2. State 0 has returns 4 and 2 with weights 9/4
    # and 3/4. State 1 has returns 8 and 4 with weights 3/2 and 1/2.
    options = {"behavior": Coin(0.5), "weighted": weighted, "episodes": 2, "discount": 0.5}
    found = {}
    for seed in range(40):
        env = Tape([[0, 0, 1, 8], [0, 0, 1, 4]], actions=Discrete(2))
        values = monte_carlo_evaluation(Coin(0.75), env, seed=seed, **options).values
        found[tuple(action for _, action in env.taken)] = values[:2]
    assert found[1, 1, 1, 0] == pytest.approx(expected)


def corridor(features):
    """Two steps, with rewards of 2 and 4."""
    rows = [(0, 0, 1, 1.0, 2.0, False), (1, 0, 0, 1.0, 4.0, True)]
    return MDP.from_transitions(rows, discount=0.5, start=0).replace(features=features)


@pytest.mark.parametrize(("trace_decay", "expected"), [(0, 3.25), (0.5, 3.53125)])
def test_linear_td_moves_the_weights_along_the_trace(trace_decay, expected):
    # The errors are 2, 4 - 1 and 2 + 4/2 - 2.5, or with traces 2 + 4.375/2 - 2.875.
    model, options = corridor([[1, 0], [1, 1]]), {"step_size": 0.5, "trace_decay": trace_decay}
    found = linear_td_evaluation([0, 0], model, steps=3, **options).weights
    assert found.tolist() == [expected, 1.5]


@pytest.mark.parametrize(("trace_decay", "expected"), [(0, 14 / 8.5), (0.5, 15 / 9.25)])
def test_lstd_solves_for_the_weight_at_which_the_updates_cancel(trace_decay, expected):
    # The second trace z is 3, or 3 + 1/4. A = (1 - 3/2) + 3 z, and b = 2 + 4 z.
    found = lstd_evaluation([0, 0], corridor([[1], [3]]), episodes=2, trace_decay=trace_decay)
    assert found.weights == pytest.approx([expected])
