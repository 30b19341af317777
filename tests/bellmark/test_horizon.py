"""The episodic objective, against sums that can be done by hand and a search of every policy."""

import itertools
import json
import math

import gymnasium as gym
import numpy as np
import pytest

import bellmark
from bellmark import compare, sweep
from mdp import MDP, FileError, worlds

# From 0, "go" reaches state 3 in three steps, where each step then gives 2. "stay" gives 1 at once.
ROWS = [(s, "go", min(s + 1, 3), 1, 2 * (s == 3)) for s in range(4)]
ROWS += [(s, "stay", s, 1, 1) for s in range(4)]
CHAIN = MDP.from_transitions(ROWS, discount=0.99, start=0).replace(time_limit=5)
GO, STAY = (dict.fromkeys(range(4), action) for action in ("go", "stay"))
WEIGHTS = 0.99 ** np.arange(5)


def words(result):
    return " ".join(str(result).split())


@pytest.mark.parametrize("seed", range(3))
def test_the_optimum_is_the_best_of_every_policy_that_sees_the_step(seed):
    rng = np.random.default_rng(seed)
    transitions, rewards = rng.dirichlet([1, 1], (2, 2)), rng.normal(size=(2, 2))
    rows = [(s, a, t, transitions[s, a, t], rewards[s, a]) for s, a, t in np.ndindex(2, 2, 2)]

    def value(rules):
        values = np.zeros(2)
        for rule in reversed(rules):
            values = rewards[[0, 1], rule] + 0.9 * transitions[[0, 1], rule] @ values
        return values[0]

    values = [value(x) for x in itertools.product(itertools.product([0, 1], repeat=2), repeat=3)]
    model = MDP.from_transitions(rows, discount=0.9, start=0)
    result = compare(model, {"solve": "solve", "fixed": [0, 1]}, horizon=3, seeds=1)
    assert result.optimum == pytest.approx(max(values))
    assert result._intervals.bounds[0] == pytest.approx(min(values))
    assert list(result.runs["regret"][:2]) == pytest.approx([0, max(values) - value([(0, 1)] * 3)])
    assert result.runs["optimal"][0] and "within 3 steps" in result.objective


def test_a_time_limit_that_changes_what_is_best_is_reported_with_the_regret_under_it():
    result = compare(CHAIN, {"go": GO, "stay": STAY}, seeds=1)
    lost = WEIGHTS.sum() - 2 * WEIGHTS[3:].sum()
    assert result.summary.loc["go", "regret"] == 0
    assert list(result.summary["regret_in_limit"][:2]) == pytest.approx([lost, 0], abs=1e-12)
    assert "The time limit changes what is best: within 5 steps" in words(result)
    assert f"with no limit has regret {lost:.3g}" in words(result)
    long = compare(CHAIN.replace(time_limit=50), {"go": GO}, seeds=1)
    assert "changes what is best" not in words(long) and "regret_in_limit" not in long.runs


def test_at_discount_1_the_horizon_is_the_time_limit(tmp_path):
    methods = {"solve": "solve", "go": GO, "q": "q_learning"}
    result = compare(CHAIN, methods, discount=1, steps=200, seeds=1, points=3, out=tmp_path)
    assert result.objective == "expected undiscounted return, within 5 steps"
    assert (result.optimum, *result.runs["regret"][:2]) == (5, 0, 1)
    assert np.allclose(result.curves["value"] + result.curves["regret"], 5)
    assert "q learned with a discount" in words(result)
    page = result.report.read_text("utf-8")
    assert "stay at step 0" in page and "Optimal policy at step 0" in page
    assert bellmark.load(tmp_path, CHAIN.replace(discount=1)).optimum == 5


def test_an_infinite_horizon_switches_that_default_off():
    lake = {"discount": 1, "seeds": 1}
    assert compare("FrozenLake-v1", "solve", **lake).optimum == pytest.approx(0.744190, abs=1e-6)
    assert compare("FrozenLake-v1", "solve", horizon=math.inf, **lake).optimum == pytest.approx(
        14 / 17
    )


@pytest.mark.usefixtures("no_pictures")
def test_a_folder_in_format_1_keeps_its_objective(tmp_path):
    def calls(**more):
        options = {"seeds": 1, **more}
        grid = {"over": "discount", "values": [1], "out": tmp_path / "b"}
        first = compare("FrozenLake-v1", "solve", discount=1, out=tmp_path / "a", **options)
        return first, *sweep("FrozenLake-v1", "solve", **grid, **options).comparisons

    calls(horizon=math.inf)
    with pytest.raises(FileError, match="with no time limit"):
        calls()
    for path in tmp_path.rglob("settings.json"):
        settings = json.loads(path.read_bytes()) | {"format": 1}
        settings.pop("over", None)
        path.write_text(json.dumps(settings))
    for _ in range(2):
        assert [result.optimum for result in calls()] == pytest.approx([14 / 17] * 2)
    assert bellmark.load(tmp_path / "b").over == "discount"


def test_a_pomdp_has_a_horizon():
    # Listen twice, open a door if the two agree, and otherwise listen again.
    best = -2 + 0.85**2 * 10 - 0.15**2 * 100 - 2 * 0.85 * 0.15
    result = compare(worlds.tiger(), "solve", discount=1, horizon=3, seeds=1)
    assert (result.optimum, result.runs["value"][0]) == pytest.approx((best, best), abs=1e-4)


def test_an_env_is_scored_up_to_the_horizon_and_no_further_than_its_own_limit():
    result = compare("MountainCar-v0", {"idle": lambda x: 1}, horizon=7, seeds=1, episodes=2)
    assert list(result.runs["value"]) == [-7, -7] and "within 7 steps" in result.objective
    with pytest.raises(ValueError, match="truncates its episodes at 200"):
        compare("MountainCar-v0", "random", horizon=201)
    with pytest.raises(ValueError, match="horizon must be"):
        compare(CHAIN, "solve", horizon=0)


def test_the_objective_says_when_episodes_were_truncated():
    class Undeclared(gym.Env):
        observation_space = action_space = gym.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            self.clock = 0
            return 0, {}

        def step(self, action):
            self.clock += 1
            return 0, 1.0, False, self.clock == 6, {}

    result = compare(Undeclared, "random", seeds=1, episodes=2)
    assert result.objective.endswith("with sampled episodes truncated by step 6")
    assert "no time limit" not in str(result)
