"""Curves, and agents that are not ours: functions that train themselves or give probabilities."""

import time
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from matplotlib.figure import Figure

from bellmark import compare, load
from bellmark.results.scenes import render_states
from mdp import MDP, PolicyError, evaluate, from_gymnasium, from_simulator, worlds
from planners import QLearning, solve

# One decision, whose better action gives 10. The states are labelled, and an env numbers them.
BET = MDP.from_function(
    "start", lambda s: [1, 0], lambda s, a: [("end", 1, 10 * (a == 1), True)], discount=1
)


def improver(make_env, *, seed, steps, report):
    """Its probability of the better action rises evenly from 0 to 1."""
    env = make_env()
    env.reset(seed=seed)
    better = int(env.step(1)[1] > 0)
    for step in range(0, steps, 1 + 2 * seed):
        share = step / steps
        report(step, lambda x, p=share: np.roll([p, 1 - p], better), q_values=lambda x: [5, 5])
    return lambda observation: better


def test_a_function_that_trains_itself_has_a_budget_a_curve_and_an_area():
    result = compare(BET, {"own": improver}, steps=100, seeds=2, points=5)
    curves = result.curves[result.curves["method"] == "own"]
    assert list(curves["steps"]) == [0, 25, 50, 75, 100, 0, 27, 51, 75, 100]
    assert list(curves["regret"]) == pytest.approx(list(10 - curves["steps"] / 10))
    row = result.summary.loc["own"]
    assert (row["steps"], row["regret"], row["regret_area"], row["q_error"]) == pytest.approx(
        (100, 0, 5, 5)
    )
    line = result.plot(ax=Figure().subplots()).lines[0]
    assert np.allclose(line.get_xydata(), [[x, 10 - x / 10] for x in range(0, 101, 25)])


def test_its_own_default_is_its_budget_and_an_overrun_shows():
    def greedy(problem, *, seed, report, steps=40):
        report(3 * steps, {"start": 1})
        return {"start": 1}

    assert compare(BET, {"x": greedy}, seeds=1).runs["steps"][0] == 120
    assert compare(BET, {"x": greedy}, seeds=1, steps=7).runs["steps"][0] == 21
    assert compare(BET, {"x": partial(greedy, steps=9)}, seeds=1, steps=7).runs["steps"][0] == 27


def test_scoring_is_kept_out_of_its_seconds(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])

    def slow_to_score(state):
        now[0] += 100
        return 1

    def train(problem, *, seed, steps, report):
        for step in range(steps):
            report(step, slow_to_score)
            now[0] += 1
        return slow_to_score

    curves = compare(BET, {"x": train}, seeds=1, steps=4, points=3).curves
    assert list(curves["seconds"][:3]) == [0, 2, 4]


def test_a_curve_has_its_points_its_area_and_the_error_against_q_star():
    lake = from_gymnasium("FrozenLake-v1", discount=0.9)
    result = compare(lake, "q_learning", steps=3000, seeds=1, points=4)
    curve, agent = result.curves[:4], QLearning(lake, seed=0)
    errors, optimal = [], solve(lake).q_values[~lake.terminal]
    for steps in (0, 1000, 1000, 1000):
        estimates = agent.learn(steps, total=3000).q_values()[~lake.terminal]
        errors.append(np.linalg.norm(estimates - optimal) / np.sqrt(optimal.size))
    assert list(curve["steps"]) == [0, 1000, 2000, 3000]
    assert list(curve["q_error"]) == pytest.approx(errors)
    assert result.runs["regret_area"][0] == pytest.approx(
        curve["regret"] @ np.array([1, 2, 2, 1]) / 6
    )
    with pytest.raises(ValueError, match="points must be"):
        compare(lake, "q_learning", points=1)


def test_a_networks_error_against_q_star():
    stable_baselines3, made = pytest.importorskip("stable_baselines3"), []
    model = from_simulator(Walk, discount=0.9)

    def theirs(problem, *, seed):
        made.append(stable_baselines3.DQN("MultiInputPolicy", problem.as_env(), gamma=0.5))
        for weights in made[0].q_net.parameters():
            weights.data.zero_()
        return made[0]

    options = {"steps": 8, "seeds": 1, "points": 2, "jobs": 1}
    curves = compare(model, {"theirs": theirs, "ours": "dqn"}, **options).curves
    optimal = solve(model.replace(discount=0.5)).q_values[~model.terminal]
    assert list(curves["steps"][:4]) == [0, 8, 0, 8] and curves["q_error"][:4].notna().all()
    assert curves["q_error"][0] == pytest.approx(np.sqrt(np.mean(optimal**2)))


@pytest.mark.parametrize("form", [list, np.float32, lambda x: np.array([x])])
def test_a_function_may_return_a_vector_of_probabilities(form):
    weights = [0.1, 0.4, 0.4, 0.1]
    lake = from_gymnasium("FrozenLake-v1", discount=1)
    truth = evaluate(np.tile(weights, (16, 1)), lake, horizon=100).mean
    assert evaluate(lambda x: form(weights), lake, horizon=100).mean == pytest.approx(truth)
    score = evaluate(lambda x: form([0.25, 0.75]), BET.as_env(), episodes=400, seed=0)
    exact = evaluate(lambda x: form([0.25, 0.75]), BET).mean
    assert exact in (2.5, 7.5) and score.mean == pytest.approx(exact, abs=0.7)


def test_a_vector_suits_a_pomdp_and_q_values_are_refused():
    tiger = worlds.tiger()
    uniform = (-1 - 45 - 45) / 3 / (1 - tiger.discount)
    assert evaluate(lambda x: np.full(3, 1 / 3), tiger).mean == pytest.approx(uniform)
    for problem in (BET, BET.as_env()):
        with pytest.raises(PolicyError, match="argmax of Q values"):
            evaluate(lambda x: np.array([3.0, 1.0]), problem)


class Walk(gym.Env):
    """A slippery walk to cell 3, with a key that is picked up in cell 0. It draws its state."""

    action_space = gym.spaces.Discrete(2)
    observation_space = gym.spaces.Dict(
        cell=gym.spaces.Discrete(4), key=gym.spaces.Discrete(2), goal=gym.spaces.Discrete(4)
    )

    def __init__(self, mode="rgb_array"):
        self.metadata = {"render_modes": [mode]}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell, self.key = 1, 0
        return {"cell": 1, "key": 0, "goal": 3}, {}

    def step(self, action):
        if self.np_random.random() < 0.7:
            self.cell = max(self.cell + 2 * int(action) - 1, 0)
        self.key |= self.cell == 0
        ended = self.cell == 3
        return (
            {"cell": self.cell, "key": self.key, "goal": 3},
            float(ended and self.key),
            ended,
            False,
            {},
        )

    def render(self):
        if self.render_mode == "ansi":
            return f"\x1b[41m{self.cell}\x1b[0m {self.key}"
        return np.array([[self.cell, self.key]]) if self.render_mode == "rgb_array" else None


@pytest.mark.parametrize("mode", ["rgb_array", "ansi", "human"])
def test_each_picture_is_of_the_state_that_was_asked_for(mode):
    env = Walk(mode)
    model = from_simulator(env, discount=0.9)
    states = np.flatnonzero(~model.terminal).tolist()
    frames, _ = render_states(model, states)
    assert env.render_mode is None and list(frames) == ([] if mode == "human" else states)
    for state, frame in frames.items():
        cell, key = (model.observations[state][name] for name in ("cell", "key"))
        assert frame == f"{cell} {key}" if mode == "ansi" else frame.tolist() == [[cell, key]]


def test_the_report_draws_the_costliest_states_and_names_them_by_their_fields(tmp_path):
    model = from_simulator(Walk, discount=0.9)
    page = compare(model, {"hasty": lambda x: 1}, seeds=1, out=tmp_path).report.read_text("utf-8")
    assert "% of the regret" in page and "Its action is 1; the best is 0." in page
    assert ">cell=1, key=0<" in page


def test_a_render_that_fails_costs_only_the_pictures(monkeypatch):
    model = from_simulator(Walk, discount=0.9)
    monkeypatch.setattr(Walk, "render", lambda self: 1 / 0)
    with pytest.warns(UserWarning, match="ZeroDivisionError"):
        assert render_states(model, [0]) == ({}, {})


class Shelves(gym.Env):
    """Two products with Poisson demand, each of which may be restocked."""

    action_space = observation_space = gym.spaces.MultiDiscrete([2, 2])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stock = np.zeros(2, int)
        return self.stock, {}

    def step(self, action):
        stock = np.maximum(self.stock, action)
        sold = np.minimum(stock, self.np_random.poisson([0.5, 1]))
        self.stock = stock - sold
        return self.stock, float(sold @ [3, 1] - np.dot(action, [0.5, 1])), False, False, {}


def test_the_error_against_q_star_with_multidiscrete_actions():
    deep = pytest.importorskip("deep")
    model = from_simulator(Shelves, discount=0.9)
    curves = compare(model, "dqn", steps=8, seeds=1, points=2, jobs=1).curves
    estimates = deep.DQN(model, seed=0).q_values(model.observations[np.arange(4)])
    expected = np.sqrt(np.mean((estimates - solve(model).q_values) ** 2))
    assert curves["q_error"][0] == pytest.approx(expected)


def test_a_loaded_comparison_keeps_the_notes_on_its_model(tmp_path):
    result = compare(from_simulator(Shelves, discount=0.9), "solve", seeds=1, out=tmp_path)
    assert str(result).count("The tails of unbounded draws are cut") == 1
    assert str(load(tmp_path)) == str(result)


@pytest.mark.parametrize(
    ("q_values", "message"),
    [(np.zeros((2, 2)), "q_values is a function of an observation"), (None, "own returned None")],
)
def test_a_mistake_in_a_function_that_trains_itself_is_named(q_values, message):
    def train(make_env, *, seed, steps, report):
        report(0, lambda state: 0, q_values=q_values)

    assert message in compare(BET, {"own": train}, steps=10, seeds=1).runs["error"][0]
