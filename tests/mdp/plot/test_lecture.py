"""Hand-built grids, outlined policies, curves of agents, and sliders."""

import sys
from collections import namedtuple
from functools import partial

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.quiver import Quiver
from numpy.testing import assert_allclose

from mdp import MDP, gridworld, plot, worlds
from planners import QLearning, policy_iteration, solve

STEPS = [(-1, 0), (1, 0), (0, -1), (0, 1)]


@pytest.fixture
def ax():
    return Figure().add_subplot()


def walk(moves, cell=lambda *x: x, goal=(3, 4)):
    """Rows 1 to 3 and columns 1 to 4, with a wall at (2, 2). A move fails one time in five."""

    def outcomes(state, action):
        to = cell(*np.add(state, moves[action]).tolist())
        to = to if 1 <= to[0] <= 3 and 1 <= to[1] <= 4 and to != (2, 2) else state
        yield (goal, 0.8, 1, True) if to == (3, 4) else (to, 0.8, -0.1)
        yield state, 0.2, -0.1

    return MDP.from_function(cell(1, 1), list(moves), outcomes, discount=0.9)


@pytest.mark.parametrize(
    ("names", "options", "down", "across"),
    [
        (["up", "down", "left", "right"], {}, "row", "column"),
        (["move_north", "move_south", "move_west", "move_east"], {"goal": "done"}, "row", "column"),
        (["W", "E", "S", "N"], {}, "y", "x"),
        (["left", "right", "up", "down"], {}, "y", "x"),
        (["n", "s", "w", "o"], {}, "row", "column"),
        (["up", "down", "left", "onward"], {}, "row", "column"),
        (["w", "s", "a", "d"], {}, "row", "column"),
        ([2, 0, 3, 1], {}, "row", "column"),
        (STEPS, {"cell": namedtuple("Cell", "x y")}, "y", "x"),
    ],
)
def test_an_arrow_points_at_the_label_that_its_action_leads_to(names, options, down, across, ax):
    moves = dict(zip(names, STEPS, strict=True))
    model = walk(moves, **options)
    policy = solve(model).policy
    plot.policy(policy, model, ax=ax)
    assert (ax.get_ylabel(), ax.get_xlabel()) == (down, across)

    def label_at(x, y):
        ticks = [
            int(a.get_major_formatter()(round(at))) for a, at in [(ax.xaxis, x), (ax.yaxis, y)]
        ]
        return tuple(ticks if across == "x" else ticks[::-1])

    [drawn] = ax.findobj(Quiver)
    assert len(drawn.X) == 10
    for x, y, u, v in zip(drawn.X, drawn.Y, np.sign(drawn.U), np.sign(drawn.V), strict=True):
        action = policy[label_at(x, y)]
        assert tuple(np.subtract(label_at(x + u, y + v), label_at(x, y))) == moves[action]
        assert action not in ("up", "N") or (v < 0 and ax.yaxis_inverted())


@pytest.mark.parametrize(
    "moves",
    [
        {"admit to one": (1, 0), "admit to two": (0, 1)},
        {"up": (-1, 0), "down": (0, 1), "left": (0, -1), "right": (1, 0)},
    ],
)
def test_what_is_no_map_gets_no_arrows(moves, ax):
    model = walk(moves)
    assert not plot.policy(solve(model), model, ax=ax).findobj(Quiver)


@pytest.mark.parametrize("shape", [(3, 3), (1, 5)])
def test_a_world_that_wraps_round_or_has_one_row_gets_arrows(shape, ax):
    moves = dict(zip("UDLR", STEPS, strict=True))

    def outcomes(state, action):
        yield tuple((np.add(state, moves[action]) % shape).tolist()), 1, 0

    model = MDP.from_function((0, 0), list(moves), outcomes, discount=0.5)
    [drawn] = plot.policy(lambda cell: "R", model, ax=ax).findobj(Quiver)
    assert len(drawn.U) == np.prod(shape) and (drawn.U > 0).all() and not drawn.V.any()


@pytest.mark.parametrize("capacity", [4, 15])
def test_iterations_name_each_policys_actions_where_it_takes_them(capacity):
    def outcomes(state, action):
        yield state, 1, float(action == np.sign(state[0] - 2 * state[1]))

    start = dict.fromkeys(np.ndindex(capacity + 1, capacity + 1), (capacity + 1) ** (-2))
    model = MDP.from_function(start, [-1, 0, 1], outcomes, discount=0.5)
    run = policy_iteration(model, initial=lambda state: 0, record=True)
    axes = plot.iterations(run, model, at=[0, -1], axes=Figure().subplots(2))
    for ax, iterate, count in zip(axes, (run.history[0], run), (1, 3), strict=True):
        named = {
            t.get_position(): t.get_text().split()[-1].replace("\u2212", "-") for t in ax.texts
        }
        assert {place: str(iterate.policy[place]) for place in named} == named
        assert len(set(named.values())) == count
        assert bool(ax.collections[-1].get_segments()) == (count > 1)


def test_a_bars_note_keeps_off_the_names_and_says_what_ties():
    rows = [(x, a, x, 1, paid) for x, paid in (("debt", -1), ("gain", 9)) for a in ("hold", "wait")]
    model = MDP.from_transitions(rows, discount=0.5, start="debt")
    run, (first, second, third) = policy_iteration(model, record=True), Figure().subplots(3)
    plot.values(run, model, ax=first)
    plot.iterations(run, model, at=[0], axes=[second])
    for ax in (first, second):
        assert [t.get_text() for t in ax.texts] == ["\u22122  (hold, wait)", "18  (hold, wait)"]
        assert all(t.get_window_extent().x0 > ax.get_window_extent().x0 for t in ax.texts)
    plot.values(QLearning(model, seed=0).learn(10), model, ax=third)
    assert ["(" in t.get_text() for t in third.texts] == [True, False]  # One is never visited.


def test_at_says_what_an_agents_stages_are():
    world = worlds.gridworld_4x3()
    agent = QLearning(world, seed=0).learn(episodes=200, record=True)
    with pytest.raises(ValueError, match="0 to 100, of which the last is after 200 episodes"):
        plot.animate(agent, world, at=[200])


@pytest.mark.parametrize(
    ("curve", "means"),
    [
        ([3, 1], [3, 1]),
        (pd.Series([3, 1, 2]), [3, 1, 2]),
        (np.array([[3, 1, 2], [5, 5, 0]]), [4, 3, 1]),
        ([[3, 1], pd.Series([5, 5, 0]), [1]], [3, 3, 0]),
        (([1, 2, 3], [5, 5, 0]), [5, 5, 0]),
        ([range(1, 4), [5, 5, 0]], [5, 5, 0]),
    ],
)
def test_a_run_may_be_only_its_episodes_scores(curve, means, ax):
    plot.learning_curves({"a": curve}, against="episodes", ax=ax)
    assert_allclose(ax.lines[0].get_xydata(), list(enumerate(means, 1)))


def test_two_runs_do_not_pass_for_steps_and_scores(ax):
    with pytest.warns(UserWarning, match='steps go back.*against="episodes"'):
        plot.learning_curves({"a": [[3, 1, 2], [5, 5, 0]]}, ax=ax)
    with pytest.raises(TypeError, match="reference must be a number, not a Solution"):
        plot.learning_curves({"a": ([0], [1])}, reference=solve(loop()), ax=ax)


def test_smoothing_is_each_runs_trailing_mean(ax):
    scores = [[0, 2, 4, np.nan, 8, -np.inf, 1, 1, 3]]
    plot.learning_curves({"a": (range(9), scores)}, smooth=2, ax=ax)
    assert_allclose(ax.lines[0].get_ydata(), [0, 1, 3, np.nan, 8, np.nan, np.nan, 1, 2])
    assert ax.get_ylabel() == "return, mean of the last 2"


@pytest.mark.parametrize(
    "curve",
    [
        ([0, 1, 2, 3], [[0, 1, 2], [4, 5, 6, 7]]),
        [([0, 2], [0, 2]), ([0, 1, 1, 3], [4, 4, 6, 7])],
        ([[0, 2], [0, 1, 3]], [[0, 2], [4, 5, 7]]),
    ],
)
def test_a_run_that_has_ended_is_not_extended(curve, ax):
    faint, solid = plot.learning_curves({"a": curve}, ax=ax).lines
    assert_allclose(faint.get_xydata(), [[0, 2], [1, 3], [2, 4], [3, 7]])
    assert_allclose(solid.get_ydata(), [2, 3, 4, np.nan])


def test_agents_are_drawn_by_their_episodes():
    world = worlds.gridworld_4x3()
    agents = [QLearning(world, seed=seed).learn(episodes=30) for seed in range(2)]
    first, second, third = Figure().subplots(3)
    plot.learning_curves(agents, against="episodes", smooth=5, ax=first)
    expected = sum(a.metrics["return"].rolling(5, min_periods=1).mean() for a in agents) / 2
    assert_allclose(first.lines[0].get_xydata(), np.c_[1:31, expected], atol=1e-12)
    plot.learning_curves({"one": agents[0].metrics}, ax=second)
    assert_allclose(second.lines[0].get_xydata(), agents[0].metrics[["step", "return"]])
    with pytest.raises(ValueError, match="differ in their settings"):
        plot.learning_curves([*agents, QLearning(world, epsilon=0.5)], ax=third)
    with pytest.raises(ValueError, match="no episode"):
        plot.learning_curves(QLearning(world), ax=third)


def loop(pay=1.0, times=2):
    return MDP.from_transitions([("<b>", "stay", "<b>", 1, pay * times)], discount=0.5)


def test_a_slider_solves_again_and_a_failure_takes_the_picture_down():
    sliders = plot.explore(loop, pay=(0, 3), times=(1, 4))
    pay, times, discount = sliders.controls.values()
    *_, note, picture = sliders.children
    assert (pay.value, pay.step, times.value, times.step, discount.value) == (1, 0.1, 2, 1, 0.5)
    before, discount.value = picture.value, 0.75
    assert sliders.solution.start_value == pytest.approx(8) and picture.value != before
    discount.value = 1
    assert sliders.solution is None and picture.layout.visibility == "hidden"
    assert "Error" in note.value and "<b>" not in note.value


def test_choices_held_values_and_a_models_own_discount():
    sliders = plot.explore(partial(gridworld, "S.G"), slip=0.0, discount=(0.9, 0.999))
    [discount] = sliders.controls.values()
    assert (discount.step, discount.readout_format) == (0.001, ".3f")
    assert "image/png" in sliders._repr_mimebundle_()
    sliders = plot.explore(loop(), discount=[0.1, 0.9])
    assert sliders.solution.start_value == pytest.approx(2 / 0.9)


def test_mistakes_with_sliders_are_explained(monkeypatch):
    with pytest.raises(TypeError, match="calls it 'slip'"):
        plot.explore(worlds.gridworld_4x3, noise=(0, 1))
    with pytest.raises(ValueError, match=r"\(low, high\)"):
        plot.explore(loop, pay=(3, 0))
    monkeypatch.setitem(sys.modules, "ipywidgets", None)
    with pytest.raises(ImportError, match="'notebook' extra"):
        plot.explore(loop)
