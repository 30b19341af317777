import math

import gymnasium as gym
import numpy as np
import pytest

from mdp import MDP, Policy, TabularPolicy, evaluate, from_gymnasium, worlds
from support.shelf import rows

LAKE = from_gymnasium("FrozenLake-v1", discount=0.99)


class Drifter(Policy):
    def act(self, observations, context):
        return context.rng.integers(4, size=len(observations))


@pytest.mark.parametrize("horizon", [None, 12])
def test_exact_and_sampled_scores_agree(horizon):
    model = worlds.gridworld_4x3(discount=0.9)
    uniform = TabularPolicy.uniform(model)
    for policy, same in (uniform, uniform), (Drifter(), uniform), (lambda cell: "up",) * 2:
        exact = evaluate(same, model, horizon=horizon)
        sampled = evaluate(policy, model, horizon=horizon, episodes=4000, seed=1)
        assert exact.exact and not sampled.exact
        assert sampled.interval[0] < exact.mean < sampled.interval[1]


def test_the_interval_covers_the_truth_about_95_times_in_100():
    model = worlds.gridworld_4x3()
    policy = TabularPolicy.uniform(model)
    truth = evaluate(policy, model).mean
    intervals = [evaluate(policy, model, episodes=200, seed=seed).interval for seed in range(300)]
    assert 0.9 < np.mean([low < truth < high for low, high in intervals]) < 0.99


@pytest.mark.parametrize("horizon", [None, 0, 5])
def test_occupancy_and_finish_chance_match_the_series(horizon):
    model = rows(
        0.5, (0, 0, 0, 0.5, 1), (0, 0, 1, 0.25, 1), (0, 0, 0, 0.25, 1, True), (1, 0, 1, 1, 0)
    )
    score = evaluate([0, 0], model.replace(start=0), horizon=horizon)
    steps = np.arange(200 if horizon is None else horizon)
    visits = [(0.25**steps).sum(), (0.5**steps * (1 - 0.5**steps) / 2).sum()]
    assert score.occupancy == pytest.approx(visits)
    assert score.mean == pytest.approx(visits[0])
    assert score.finish_chance == pytest.approx((0.5**steps).sum() / 4)


def test_divergent_returns_at_discount_one():
    loops = [(0, 0, 0, 1, 0), (1, 0, 1, 1, -1), (2, 0, 2, 1, 1), (3, 0, 4, 1, 1), (4, 0, 3, 1, -1)]
    entries = [
        (5, 0, 0, 1, 7),
        (6, 0, 1, 0.5, 0),
        (6, 0, 2, 0.5, 0),
        (7, 0, 8, 1, 3),
        (8, 0, 7, 1, -1),
    ]
    values = evaluate([0] * 9, rows(1, *loops, *entries)).values
    inf, nan = math.inf, math.nan
    np.testing.assert_array_equal(values, [0, -inf, inf, nan, nan, 7, nan, inf, inf])


def test_a_mixed_policy_and_its_mode_are_different_policies():
    model = rows(1, (0, "exit", 0, 1, -1, True), (0, "wait", 0, 1, -1))
    assert evaluate([[0.4, 0.6]], model).mean == pytest.approx(-2.5)
    assert evaluate([1], model).mean == -math.inf


def test_an_astronomically_slow_chain_is_still_exact():
    n, s = 300, np.arange(1, 301)
    moves = [(i, 0, min(i + 1, n), 0.8, 0) for i in s] + [(i, 0, i - 1, 0.2, i == 1) for i in s]
    model = MDP.from_transitions(moves, discount=1, terminal=[0])
    assert evaluate(np.zeros(n + 1, int), model).values[1:] == pytest.approx(1, abs=1e-12)


def test_rollouts_that_never_end_stop_and_say_so():
    cliff = from_gymnasium("CliffWalking-v1", discount=1)
    for problem in cliff, "CliffWalking-v1":
        score = evaluate(lambda state: 0, problem, episodes=2, seed=0)
        assert score.truncated.all() and "100% truncated" in repr(score)
    low, high = evaluate(lambda state: 0, cliff, discount=0.9, episodes=2).interval
    assert low <= -10 <= high < low + 1e-6


class ShortOrLong(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = self.np_random.choice([1, 20])
        return 0, {}

    def step(self, action):
        self.left -= 1
        return 0, 1.0, self.left == 0, False, {}


def test_short_episodes_are_not_favoured_and_seeds_are_shared():
    class Counting(Policy):
        largest = 0

        def act(self, observations, context):
            self.largest = max(self.largest, len(observations))
            return context.rng.integers(1, size=len(observations))

    batched, alone = Counting(), Counting()
    score = evaluate(batched, ShortOrLong, episodes=400, seed=np.int64(3))
    assert score.interval[0] < 10.5 < score.interval[1]
    assert (evaluate(alone, ShortOrLong(), episodes=60, seed=3).returns == score.returns[:60]).all()
    assert batched.largest > 1 and alone.largest == 1


def test_on_an_env_the_objective_is_gymnasiums():
    score = evaluate(lambda x: int(x[2] + x[3] > 0), "CartPole-v1", episodes=5, seed=0)
    assert (score.discount, score.horizon) == (1, 500)
    assert (score.returns == score.lengths).all() and score.mean > 400
    assert evaluate(lambda x: 0.0, "Pendulum-v1", episodes=2, horizon=7).lengths.tolist() == [7, 7]
    assert evaluate(lambda hand: hand[0] < 17, "Blackjack-v1").returns.size == 100


def test_a_result_explains_what_it_lacks():
    policy = TabularPolicy.uniform(LAKE)
    assert "discount 0.99, no time limit" in repr(evaluate(policy, LAKE))
    with pytest.raises(AttributeError, match="episodes="):
        _ = evaluate(policy, LAKE).returns
    with pytest.raises(AttributeError, match="sampled"):
        _ = evaluate(policy, LAKE, episodes=2).values


@pytest.mark.parametrize(
    "options", [{"episodes": 0}, {"horizon": -1}, {"discount": 2}, {"episodes": 10**14}]
)
def test_bad_options_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        evaluate(TabularPolicy.uniform(LAKE), LAKE, **options)
