"""Inferred grids, and policies outlined on heatmaps or written beside bars."""

from collections import namedtuple

import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.quiver import Quiver

from mdp import MDP, plot, worlds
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
def test_a_model_that_is_not_a_grid_gets_no_arrows(moves, ax):
    model = walk(moves)
    assert not plot.policy(solve(model), model, ax=ax).findobj(Quiver)


@pytest.mark.parametrize("shape", [(3, 3), (1, 5)])
def test_a_world_that_wraps_around_or_has_one_row_gets_arrows(shape, ax):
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


def test_a_bars_annotation_avoids_the_labels_and_lists_tied_actions():
    rows = [
        (x, a, x, 1, reward) for x, reward in (("debt", -1), ("gain", 9)) for a in ("hold", "wait")
    ]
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


def test_a_policy_with_one_numbered_action_has_only_whole_ticks():
    gambler = worlds.gambler(goal=10, win=0.55)
    ticks = plot.policy(lambda capital: 1, gambler).get_yticks()
    assert 1 in ticks and (ticks == ticks.round()).all()
