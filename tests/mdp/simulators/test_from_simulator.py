"""Enumerated models against tables, closed forms and the env's own rollouts."""

import bisect
import random

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces, wrappers

from mdp import EstimatedMDP, evaluate, from_gymnasium, from_simulator, load
from planners import solve
from support.corridors import Corridor, position


def next_state_probabilities(model, state, action):
    """The probability of each next state, from the model's arrays."""
    outcomes, row = model.outcomes, model.index(state) * model.n_actions + action
    found = np.zeros(model.n_states)
    span = slice(*outcomes.indptr[row : row + 2])
    np.add.at(found, outcomes.successors[span] % model.n_states, outcomes.probabilities[span])
    return {model.state_labels[s]: found[s] for s in np.flatnonzero(found)}


def assert_scores_agree(policy, model, env, episodes):
    exact = evaluate(policy, model, horizon=model.time_limit)
    sampled = evaluate(policy, env, discount=model.discount, episodes=episodes, seed=0)
    assert exact.exact and not sampled.exact
    assert abs(exact.mean - sampled.mean) < 4 * np.std(sampled.returns) / episodes**0.5


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("FrozenLake-v1", {}),
        ("CliffWalking-v1", {"is_slippery": True}),
        ("Taxi-v4", {"is_rainy": True}),
    ],
)
def test_values_are_those_of_the_table(name, options):
    env = gym.make(name, **options)
    model, table = from_simulator(env, discount=0.99), from_gymnasium(env, discount=0.99)
    acting = np.flatnonzero(~model.terminal)
    states = [model.state_labels[s] for s in acting]
    found, expected = solve(model), solve(table)
    assert found.values[acting] == pytest.approx(expected.values[states], abs=1e-3)
    assert found.start_value == pytest.approx(expected.start_value, rel=1e-5)
    assert model.time_limit == table.time_limit


def test_a_reward_wrapper_and_a_stateful_wrapper():
    env = wrappers.TransformReward(gym.make("FrozenLake-v1"), lambda reward: 10 * reward - 0.1)
    env = wrappers.StickyAction(env, 0.25)
    model = from_simulator(env, discount=0.9, state=lambda e: (e.unwrapped.s, e.last_action))
    assert_scores_agree(
        solve(from_gymnasium("FrozenLake-v1", discount=0.9)).policy, model, env, 300
    )


@pytest.mark.parametrize(
    ("draw", "expected"),
    [
        (lambda rng: rng.random() < 0.3, [0.7, 0.3]),
        (lambda rng: abs(rng.uniform(-2, 2)) > 0.5, [0.25, 0.75]),
        (lambda rng: int(3 * rng.random()), [1 / 3] * 3),
        (lambda rng: rng.integers(2, size=2).sum(), [0.25, 0.5, 0.25]),
        (lambda rng: rng.choice([2, 0, 1], p=[0.2, 0.5, 0.3]), [0.5, 0.3, 0.2]),
        (lambda rng: rng.choice([0, 0, 0, 1]), [0.75, 0.25]),
        (lambda rng: rng.choice(3, 2, replace=False).min(), [2 / 3, 1 / 3]),
        (lambda rng: rng.binomial(2, 0.1), [0.81, 0.18, 0.01]),
        (lambda rng: rng.multinomial(2, [0.1, 0.9])[0], [0.81, 0.18, 0.01]),
        (lambda rng: (rng.random(2) < 0.1).sum(), [0.81, 0.18, 0.01]),
        (lambda rng: rng.hypergeometric(2, 2, 2), [1 / 6, 4 / 6, 1 / 6]),
        (lambda rng: rng.permutation(3)[:2].min(), [2 / 3, 1 / 3]),
        (lambda rng: (rng.shuffle(deck := [0, 1, 1]), deck[0])[1], [1 / 3, 2 / 3]),
        (lambda rng: np.searchsorted([0.5, 0.8], rng.random()), [0.5, 0.3, 0.2]),
        (lambda rng: bisect.bisect([0.5, 0.8], rng.uniform()), [0.5, 0.3, 0.2]),
    ],
)
def test_draws_are_enumerated_with_their_probabilities(draw, expected):
    env = Corridor(begin=lambda e: setattr(e, "x", int(draw(e.np_random))), move=lambda *_: 7)
    assert from_simulator(env, discount=0.9).start[:-1] == pytest.approx(expected)


def test_another_name_for_the_generator_is_followed():
    env = Corridor(
        3, begin=lambda e: setattr(e, "rng", e.np_random), move=lambda e, _: e.rng.random() < 0.3
    )
    assert next_state_probabilities(from_simulator(env, discount=0.9), 0, 1) == pytest.approx(
        {0: 0.7, 1: 0.3}
    )


def test_an_observation_that_is_overwritten_is_kept_and_saved(tmp_path):
    shown = {"cell": np.zeros(8, np.float32)}

    def show(env):
        shown["cell"][:], shown["pair"] = np.arange(8) == env.x, (env.x % 2, env.x // 4)
        return shown

    pair = spaces.Tuple([spaces.Discrete(2)] * 2)
    env = Corridor(show=show, space=spaces.Dict(cell=spaces.Box(0, 1, (8,)), pair=pair))
    model = from_simulator(env, discount=0.9, state=position)
    assert np.array_equal(model.observations["cell"], np.eye(8))
    assert model.observations[5]["pair"] == (1, 1)
    model.save(tmp_path / "model.npz")
    assert load(tmp_path / "model.npz").observations == model.observations


def test_masks_are_kept():
    env = Corridor()
    env.action_masks = lambda: [env.x != 3, True]
    assert from_simulator(env, discount=0.9).available[2:5, 0].tolist() == [True, False, True]


@pytest.mark.parametrize("limit", [25, 5000])
def test_an_undeclared_time_limit_is_found(limit):
    class Limited(Corridor):
        def step(self, action):
            return *super().step(action)[:3], self.t >= limit, {}

    assert from_simulator(Limited(), discount=0.9).time_limit == limit


def test_a_step_counter_that_the_state_explains_is_no_hidden_variable():
    class Cooldown(Corridor):
        def step(self, action):
            self.t += 1
            if fired := action and self.t - self.fired >= 3:
                self.fired = self.t
            return min(self.t - self.fired, 3) + 4 * (self.t % 2), float(fired), False, False, {}

    env = Cooldown(begin=lambda e: setattr(e, "fired", -3), show=lambda _: 3)
    best = solve(from_simulator(env, discount=0.9))
    assert best.start_value == pytest.approx(1 / (1 - 0.9**3), rel=1e-5)


def test_what_cannot_be_copied_is_replayed_or_restored():
    outside = {"x": 0}

    def move(env, action):
        outside["x"] = min(max(outside["x"] + 2 * action - 1, 0), 3)
        return outside["x"] - env.x

    def restore(env, x):
        env.x = outside["x"] = x

    for options in {}, {"restore": restore}:
        env = Corridor(4, begin=lambda _: outside.update(x=0), move=move)
        model = from_simulator(env, discount=0.9, **options)
        assert [next_state_probabilities(model, 1, action) for action in (0, 1)] == [{0: 1}, {2: 1}]


@pytest.mark.parametrize("draw", [lambda e: e.np_random.normal(), lambda _: random.gauss(0, 1)])
def test_samples_give_an_estimate_that_says_so(draw):
    random.seed(0)
    model = from_simulator(Corridor(3, move=lambda e, _: draw(e) < 1), discount=0.9, samples=1000)
    assert isinstance(model, EstimatedMDP) and "not exact" in repr(model)
    assert next_state_probabilities(model, 0, 0)[1] == pytest.approx(0.8413, abs=0.05)


def test_seeds_give_the_starts_and_the_env_keeps_its_generator():
    env = Corridor(begin=lambda e: setattr(e, "x", int(abs(e.np_random.normal()))))
    starts = np.bincount([env.reset(seed=seed)[0] for seed in range(20)], minlength=8) / 20
    generator = env.np_random
    model = from_simulator(env, discount=0.9, seeds=range(20))
    assert model.start == pytest.approx(starts) and "20 seeds" in repr(model)
    assert env.np_random is generator
