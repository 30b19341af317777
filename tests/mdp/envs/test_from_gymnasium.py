import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.toy_text import FrozenLakeEnv
from gymnasium.utils.env_checker import check_env

from mdp import MDP, ModelError, PolicyError, TabularPolicy, evaluate, from_gymnasium, load, worlds
from mdp.policies.uniform import uniform_random
from planners import backward_induction, solve


@pytest.mark.parametrize(
    ("env_id", "options", "discount", "value"),
    [
        ("FrozenLake-v1", {}, 0.99, 0.542026),
        ("FrozenLake-v1", {}, 0.9, 0.068891),
        ("FrozenLake-v1", {}, 1, 14 / 17),
        ("FrozenLake-v1", {"desc": ["SG"]}, 0.9, 5 / 6),
        ("FrozenLake-v1", {"is_slippery": False}, 1, 1),
        ("FrozenLake8x8-v1", {}, 0.99, 0.414640),
        ("FrozenLake8x8-v1", {}, 1, 1),
        ("Taxi-v4", {}, 1, 7.93),
        ("Taxi-v4", {}, 0.99, 6.327464),
        ("Taxi-v4", {"is_rainy": True}, 0.99, 2.247629),
        ("CliffWalking-v1", {}, 1, -13),
        ("CliffWalking-v1", {}, 0.99, -12.247898),
        ("CliffWalkingSlippery-v1", {}, 0.99, -46.352672),
    ],
)
def test_known_optima(env_id, options, discount, value):
    model = from_gymnasium(gym.make(env_id, **options), discount=discount)
    solution = solve(model)
    assert solution.start_value == pytest.approx(value, abs=2e-6)
    assert evaluate(solution.policy, model).mean == pytest.approx(value, abs=1e-6)


def test_the_time_limit_is_kept_but_is_no_part_of_the_objective():
    lake = from_gymnasium("FrozenLake-v1", discount=1)
    assert lake.time_limit == 100
    assert np.flatnonzero(lake.terminal).tolist() == [5, 7, 11, 12, 15]
    assert backward_induction(lake, 100).start_value == pytest.approx(0.744190, abs=1e-6)
    patient = solve(lake.replace(discount=0.99)).policy
    assert evaluate(patient, lake, horizon=100).mean == pytest.approx(0.740165, abs=1e-6)
    low, high = evaluate(patient, "FrozenLake-v1", episodes=500, seed=0).interval
    assert low < 0.740165 < high


def test_masks_come_from_the_env():
    env = gym.make("Taxi-v4")
    state, info = env.reset(seed=0)
    assert (from_gymnasium(env, discount=0.9).available[state] == info["action_mask"]).all()
    assert from_gymnasium(env, discount=0.9, mask=False).available.all()


def test_outcomes_that_differ_in_reward_stay_distinct():
    cliff = from_gymnasium("CliffWalkingSlippery-v1", discount=0.99)
    sampled = evaluate(lambda state: 0, cliff, horizon=1, episodes=200, seed=0)
    assert set(sampled.returns) == {-1, -100}


class Generous(FrozenLakeEnv):
    def step(self, action):
        state, reward, *rest = super().step(action)
        return state, 2 * reward, *rest


class Sticky(FrozenLakeEnv):
    def step(self, action):
        state, before = super().step(action), self.s
        return state if state[2] else (before, *super().step(action)[1:])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: gym.make("Taxi-v4", fickle_passenger=True), "fickle_passenger"),
        (lambda: gym.wrappers.ClipReward(gym.make("Taxi-v4"), -1, 1), "ClipReward"),
        (lambda: gym.wrappers.FlattenObservation(gym.make("Taxi-v4")), "FlattenObservation"),
        (lambda: gym.make("CartPole-v1"), "no transition table"),
        (lambda: gym.make("Blackjack-v1"), "no transition table"),
        (Generous, "does not follow"),
        (Sticky, "does not follow"),
    ],
)
def test_an_env_that_is_not_its_table_is_refused(make, message):
    with pytest.raises(ModelError, match=message):
        from_gymnasium(make(), discount=0.9)


class Shifted(gym.Env):
    """States 5, 6, 7 in a line, actions -1, 0, 1, and a reward for reaching 7."""

    observation_space = gym.spaces.Discrete(3, start=5)
    action_space = gym.spaces.Discrete(3, start=-1)
    initial_state_distrib = (1, 0, 0)

    def __init__(self):
        moves = {(s, a): min(max(s + a, 5), 7) for s in (5, 6, 7) for a in (-1, 0, 1)}
        self.P = {s: {} for s in (5, 6, 7)}
        for (s, a), t in moves.items():
            self.P[s][a] = [(1.0, t, float(t == 7), t == 7)]

    def reset(self, *, seed=None, options=None):
        self.s = 5
        return self.s, {}

    def step(self, action):
        _, self.s, reward, ended = self.P[self.s][action][0]
        return self.s, reward, ended, False, {}


def test_spaces_that_do_not_start_at_zero():
    model = from_gymnasium(Shifted(), discount=0.5)
    policy = solve(model).policy
    assert policy.to_dict(model) == {5: 1, 6: 1}
    for form in policy, policy.to_dict(model), lambda state: 1:
        assert evaluate(form, Shifted, episodes=2, discount=0.5).mean == 0.5


@pytest.mark.parametrize("name", ["gridworld_4x3", "taxicab", "gambler"])
@pytest.mark.filterwarnings("ignore:an unavailable action")
def test_as_env_passes_the_checker_and_samples_the_model(name):
    model = getattr(worlds, name)(discount=0.8)
    check_env(model.as_env(), skip_render_check=True)
    assert from_gymnasium(model.as_env(), discount=0.8) == model
    policy = TabularPolicy.uniform(model)
    sampled = evaluate(policy, model.as_env, discount=0.8, horizon=8, episodes=1500, seed=1)
    three_errors = 3 * sampled.returns.std() / 1500**0.5
    assert abs(sampled.mean - evaluate(policy, model, horizon=8).mean) < three_errors


def test_as_env_gives_masks_and_both_flags():
    rows = [(0, 0, 1, 1, -5), (1, 0, 1, 1, -1), (1, 1, 0, 1, 3, True)]
    env = MDP.from_transitions(rows, discount=0.9, start=0).replace(time_limit=3).as_env()
    state, info = env.reset(seed=np.int64(0))
    assert (state, info["action_mask"].tolist(), info["action_mask"].dtype) == (0, [1, 0], np.int8)
    with pytest.warns(UserWarning, match="unavailable"):
        assert env.step(1)[:4] == (0, -5, False, False)
    assert env.step(0)[:4] == (1, -5, False, False)
    assert env.step(1)[:4] == (0, 3, True, True)
    with pytest.raises(gym.error.ResetNeeded):
        env.step(0)


def test_an_action_that_the_mask_only_advises_against_is_scored():
    taxi, plain = (from_gymnasium("Taxi-v4", discount=0.9, mask=x) for x in (True, False))
    always_pick_up = [4] * 500
    score = evaluate(always_pick_up, taxi).mean
    assert score == evaluate(always_pick_up, plain).mean < -90
    best = solve(taxi)
    assert best.regret(always_pick_up).total == pytest.approx(best.start_value - score)
    regrets = [backward_induction(x, 3).regret(always_pick_up).total for x in (taxi, plain)]
    assert regrets[0] == regrets[1]
    assert evaluate(always_pick_up, "Taxi-v4", episodes=2, seed=0).mean <= -1991
    # A policy that reads the mask is still given it.
    masked_play = evaluate(TabularPolicy.uniform(taxi), taxi).mean
    assert evaluate(uniform_random(taxi), taxi).mean == pytest.approx(masked_play)


def test_masked_actions_are_still_scored_after_saving_and_replacing(tmp_path):
    taxi, plain = (from_gymnasium("Taxi-v4", discount=0.9, mask=x) for x in (True, False))
    always_pick_up = [4] * 500
    changes = [
        {"rewards": {"reward": 2}},
        {"rewards": np.arange(500.0)},
        {"terminal": lambda state: state % 20 >= 16},  # The passenger is in the taxi.
    ]
    for change in [{}, *changes]:
        taxi.replace(**change).save(tmp_path / "taxi.npz")
        score = evaluate(always_pick_up, load(tmp_path / "taxi.npz")).mean
        assert score == pytest.approx(evaluate(always_pick_up, plain.replace(**change)).mean)
    # This array holds 0 for an illegal pick-up, which would then seem free.
    with pytest.raises(PolicyError):
        evaluate(always_pick_up, taxi.replace(rewards=2 * taxi.rewards))
