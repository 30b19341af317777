"""What the plots show, read back from their artists and their pixels."""

import io
import pickle
import subprocess
import sys

import gymnasium
import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.quiver import Quiver
from matplotlib.text import Text
from numpy.testing import assert_allclose
from PIL import Image

from mdp import (
    MDP,
    ModelError,
    Policy,
    TabularPolicy,
    discretize,
    from_gymnasium,
    gridworld,
    plot,
    worlds,
)
from planners import QLearning, average_reward, backward_induction, solve, value_iteration
from support.small_dynamics import Walk

matplotlib.use("Agg")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@pytest.fixture
def ax():
    return FigureCanvasAgg(Figure(dpi=40)).figure.add_subplot()


def texts(ax):
    return {text.get_position(): text.get_text() for text in ax.texts}


def arrows(ax):
    """For each cell that has arrows, the set of (down, right, length next to the longest)."""
    [quiver] = ax.findobj(Quiver)
    found = {}
    for x, y, u, v in zip(quiver.X, quiver.Y, quiver.U, quiver.V, strict=True):
        found.setdefault((round(y), round(x)), []).append((np.sign(v), np.sign(u), np.hypot(u, v)))
    return {
        cell: {(v, u, round(size / max(s for *_, s in drawn), 2)) for v, u, size in drawn}
        for cell, drawn in found.items()
    }


def lightness(ax):
    return ax.images[0].get_array().sum(axis=-1)


def test_importing_mdp_does_not_load_matplotlib():
    code = "import sys, mdp.plot; sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_a_grid_shows_values_exits_and_arrows(ax):
    world = worlds.gridworld_4x3()
    assert plot.values(solve(world), world, ax=ax) is ax
    written = {(round(y), round(x)): text for (x, y), text in texts(ax).items() if text != "S"}
    assert [written[0, column] for column in range(4)] == ["0.81", "0.87", "0.92", "+1"]
    assert (1, 1) not in written
    assert (arrows(ax)[2, 0], arrows(ax)[0, 2]) == ({(-1, 0, 1)}, {(0, 1, 1)})
    assert lightness(ax)[0, 2] < lightness(ax)[0, 0] < lightness(ax)[2, 3]
    assert not pyplot.get_fignums()


def test_ties_and_probabilities_are_shown():
    world = worlds.gridworld_4x4()
    assert arrows(plot.policy(solve(world), world))[1, 1] == {(-1, 0, 1), (0, -1, 1)}
    leaning = np.tile([0.8, 0.2, 0, 0], (16, 1))
    assert arrows(plot.policy(leaning, world))[1, 1] == {(-1, 0, 1), (0, 1, 0.25)}


def test_uninformative_ties_are_left_out():
    free = gridworld("S..G", discount=1)
    assert set(map(frozenset, arrows(plot.policy(solve(free), free)).values())) == {
        frozenset({(0, 1, 1)})
    }
    world = worlds.gridworld_5x5()
    rough = plot.policy(value_iteration(world, sweeps=1), world)
    assert all(len(drawn) == 1 for drawn in arrows(rough).values())


@pytest.mark.parametrize(("name", "down"), [("FrozenLake-v1", 1), ("CliffWalking-v1", 2)])
def test_arrows_follow_an_envs_own_action_numbers(name, down, ax):
    model = from_gymnasium(name, discount=0.9)
    plot.policy(lambda state: down, model, ax=ax)
    assert len(arrows(ax)) == {"FrozenLake-v1": 11, "CliffWalking-v1": 37}[name]
    assert all(drawn == {(1, 0, 1)} for drawn in arrows(ax).values())


def test_policies_that_use_the_step_or_only_act():
    class AlwaysRight(Policy):
        def act(self, observations, context):
            return np.ones(len(observations), dtype=int)

    world = gridworld("1 S . 5", discount=1)
    plan = backward_induction(world, 2)
    assert arrows(plot.policy(plan, world))[0, 1] == {(0, 1, 1)}
    assert arrows(plot.policy(plan, world, step=1))[0, 1] == {(0, -1, 1)}
    assert arrows(plot.policy(AlwaysRight(), world))[0, 1] == {(0, 1, 1)}


def test_each_q_value_lies_on_its_own_side(ax):
    plot.q_values([[1, 2, 3, 4], [0, 0, 0, 0]], gridworld("SG", discount=1), ax=ax)
    sides = {text: tuple(np.sign(place)) for place, text in texts(ax).items() if text.isdigit()}
    assert sides == {"1": (0, -1), "2": (1, 0), "3": (0, 1), "4": (-1, 0)}
    assert [t.get_text() for t in ax.texts if t.get_weight() == "bold"] == ["S", "G", "4"]


def test_regret_is_positive_in_states_that_lead_to_blame():
    world = gridworld("S.G\n#H#", discount=1)
    loss = solve(world).regret({(0, 0): "right", (0, 1): "down"})
    for draw, expected in [(plot.regret, ["1", "1"]), (plot.blame, ["0", "1"])]:
        assert [texts(draw(loss, world))[column, 0] for column in (0, 1)] == expected


def test_an_infinite_loss_is_written_and_does_not_flatten_the_scale(ax):
    world = gridworld(".#..T", discount=1, step_reward=-1)
    plot.values(solve(world).values, world, ax=ax).figure.canvas.draw()
    assert texts(ax)[0, 0] == "\N{MINUS SIGN}∞"
    assert ax.figure.axes[1].get_ylim() == pytest.approx((-2, -1), abs=1e-5)


def test_a_large_grid_is_drawn_with_few_artists(ax):
    world = gridworld(["S" + "." * 299] + ["." * 300] * 298 + ["." * 299 + "G"], discount=1)
    plot.values(np.arange(world.n_states), world, policy=np.full(world.n_states, 2), ax=ax)
    ax.figure.canvas.draw()
    assert len(ax.get_children()) < 30
    assert all(drawn == {(1, 0, 1)} for drawn in arrows(ax).values())
    assert ax.lines[0].get_xydata()[[0, -1]].tolist() == [[0, 0], [0, 299]]


def test_numbered_states_make_a_curve_and_a_dot_for_each_tie():
    model = worlds.gambler(goal=8, win=0.3)
    solution = solve(model)
    expected = [0.027, 0.09, 0.153, 0.3, 0.363, 0.51, 0.657]
    assert_allclose(plot.values(solution, model).lines[0].get_ydata(), expected, atol=1e-6)
    dots = plot.policy(solution, model).collections[0].get_offsets()
    assert dots[dots[:, 0] == 3, 1].tolist() == [1, 3]


def test_tuple_labels_make_a_heatmap_in_their_own_units(ax):
    model = worlds.car_rental(capacity=2)
    plot.values([10 * first + second for first, second in model.state_labels], model, ax=ax)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("cars at first site", "cars at second site")
    assert texts(ax)[2, 1] == "21"
    assert lightness(ax)[0, 2] < lightness(ax)[2, 0]


def test_two_features_make_a_heatmap(ax):
    features = [(x, y) for x in (-0.5, 0.0, 0.5) for y in (10, 20)]
    plot.values(range(6), worlds.garnet(n_states=6).replace(features=features), ax=ax)
    assert (texts(ax)[-0.5, 20], texts(ax)[0.5, 10]) == ("1", "4")


def test_a_third_coordinate_makes_panels_and_nothing_is_dropped_silently(ax):
    model = worlds.blackjack()
    hard, soft = plot.policy(solve(model), model, ax=ax).child_axes
    assert (hard.get_title(), soft.get_title()) == ("usable ace = 0", "usable ace = 1")
    against_ten = lightness(hard)[-1]
    assert (np.flatnonzero(np.diff(against_ten)) + 5).tolist() == [17]
    assert "not shown: natural" in [text.get_text() for text in hard.texts]


def test_paths():
    world = worlds.cliff_walking()
    path = plot.rollouts(solve(world), world, seed=0).lines[0].get_xydata().tolist()
    assert path == [[0, 3], *([column, 2] for column in range(12)), [11, 3]]
    endless = plot.rollouts(lambda cell: "up", world, steps=7)
    assert len(endless.lines[0].get_xydata()) == 8
    assert plot.trajectory([0, 1, 0], worlds.two_states()).lines[0].get_ydata().tolist() == [
        1,
        2,
        1,
    ]


def test_a_graph_has_every_state_action_and_probability(ax):
    plot.graph(worlds.two_states(), policy={1: "b", 2: "a"}, ax=ax).figure.canvas.draw()
    written = sorted(text.get_text() for text in ax.texts if text.get_text())
    assert written == ["0.5", "0.5", "1", "2", "a\nr = -1", "a\nr = 5", "b\nr = 10"]
    places = np.array([text.get_position() for text in ax.texts if text.get_text()])
    assert np.sort(np.linalg.norm(places[:, None] - places, axis=2))[:, 1].min() > 0.2


def test_iterations_share_a_scale_and_can_show_greedy_ties():
    world = worlds.gridworld_4x4()
    first, last = plot.iterations(
        value_iteration(world, sweeps=3, record=True), world, at=[1, -1], greedy=True
    )
    assert (first.get_title(), last.get_title()) == ("k = 1", "k = 3")
    assert (len(arrows(first)[0, 2]), arrows(last)[0, 2]) == (4, {(0, -1, 1)})
    assert lightness(first)[0, 1] == lightness(last)[0, 1] != lightness(last)[0, 3]


def test_iterations_fill_the_axes_given():
    model = worlds.forest()
    axes = Figure().subplots(2, 2)
    shown = plot.iterations(value_iteration(model, sweeps=100, record=True), model, axes=axes)
    assert [ax.get_title() for ax in shown] == ["k = 0", "k = 1", "k = 10", "k = 100"]


def test_animations_save_as_gifs_and_play_in_notebooks(tmp_path):
    world = gridworld("S.G", discount=0.9)
    sweeps = plot.animate(value_iteration(world, sweeps=2, record=True), world)
    episode = plot.replay(solve(world), world)
    for animation in (sweeps, episode):
        animation.save(tmp_path / "film.gif")
        with Image.open(tmp_path / "film.gif") as film:
            assert (film.format, film.n_frames) == ("GIF", 3)
        assert animation._repr_html_().startswith('<img src="data:image/gif;base64,R0lGOD')
    assert np.array_equal(episode.frames, [world.grid.image(state) for state in range(3)])
    assert not pyplot.get_fignums()


def test_residuals_shrink_by_the_discount(ax):
    loop = MDP.from_transitions([(0, 0, 0, 1, 1)], discount=0.5)
    plot.residuals(value_iteration(loop, sweeps=3, record=True), ax=ax)
    assert ax.lines[0].get_xydata().tolist() == [[1, 1], [2, 0.5], [3, 0.25]]
    assert ax.get_yscale() == "log"


def test_a_band_is_the_t_interval_over_seeds(ax):
    scores = np.array([[0, 0, 0, 10, 10], [1, 1, 1, 1, np.nan], [0, 0, 0, 0, -np.inf]]).T
    plot.learning_curves({"agent": ([1, 2, 3], scores)}, reference=12, ax=ax)
    assert_allclose(ax.lines[0].get_ydata(), [4, 1, np.nan])
    band = ax.collections[0].get_paths()[0].vertices
    assert_allclose([band[:, 1].min(), band[:, 1].max()], [-2.80, 10.80], atol=0.005)


def test_labels_stay_text():
    state, action = r"$\nope{$", "_$x^$"
    rows = [(s, action, state, 1, 1) for s in (state, "b")]
    model = MDP.from_transitions(rows, discount=0.5)
    pairs = [((s, s, state), action, ("b", "b", state), 1, 1) for s in (state, "b")]
    pairs += [(("b", "b", "c"), action, ("b", "b", "c"), 1, 1)]
    grid = gridworld("S $^$ G", discount=0.5, legend={"$^$": 1})
    axes = Figure(figsize=(20, 20), dpi=20).subplots(3, 3).ravel()
    for ax, draw in zip(axes, [plot.values, plot.policy, plot.q_values], strict=False):
        draw(solve(model), model, ax=ax)
    plot.graph(model, ax=axes[3])
    plot.rollouts(solve(model), model, steps=2, ax=axes[4])
    plot.learning_curves({action: ([0], [1])}, label=state, ax=axes[5])
    plot.values([0, 0, 0], grid, label=state, ax=axes[6])
    plot.policy([0, 0, 0], MDP.from_transitions(pairs, discount=0.5), ax=axes[7])
    svg = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        axes[0].figure.savefig(svg, format="svg")  # A formula like these would raise.
    assert f">{state}<" in svg.getvalue()
    assert r"_\$x^\$" in [text.get_text() for text in axes[5].get_legend().findobj(Text)]


@pytest.mark.parametrize("name", worlds.WORLDS)
def test_every_world_can_be_plotted(name):
    model = worlds.WORLDS[name](**({"capacity": 3} if name == "car_rental" else {}))
    uniform, axes = TabularPolicy.uniform(model), Figure().subplots(3)
    plot.values(model.start, model, policy=uniform, ax=axes[0])
    plot.policy(uniform, model, ax=axes[1])
    plot.q_values(model.rewards, model, ax=axes[2])
    assert all(ax.has_data() or ax.child_axes for ax in axes)


def test_an_average_reward_policy_can_be_plotted(ax):
    model = worlds.inventory()
    dots = plot.policy(average_reward(model), model, ax=ax).collections[0].get_offsets()
    assert dots[:, 1].tolist() == [3, 0, 0, 0]


FOREST = worlds.forest()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: plot.values([1, 2], FOREST), r"an array of shape \(3,\)"),
        (lambda: plot.values({7: 1}, FOREST), "no state 7"),
        (lambda: plot.values({0, 1}, FOREST), "cannot plot this set"),
        (lambda: plot.values([0] * 16, "FrozenLake-v1"), "from_gymnasium"),
        (lambda: plot.values([0] * 3, FOREST, limits=(1, 0)), r"\(low, high\)"),
        (lambda: plot.iterations(solve(FOREST), FOREST), "record=True"),
        (lambda: plot.residuals(solve(FOREST)), "record=True"),
        (
            lambda: plot.iterations(value_iteration(FOREST, sweeps=2, record=True), FOREST, at=[3]),
            "0 to 2",
        ),
        (lambda: plot.trajectory([0, 3], FOREST), "indices from 0 to 2"),
        (lambda: plot.graph(worlds.garnet()), "up to 80"),
        (lambda: plot.replay([0, 0, 0], FOREST), "plot.rollouts"),
        (lambda: plot.replay(lambda x: 0, gymnasium.make("CartPole-v1")), "render_mode"),
        (lambda: plot.replay([1, 1], gridworld("SG", discount=1)).save("a.mp4"), "in .gif"),
        (lambda: plot.learning_curves({"a": ([1, 2], [[1, 2, 3]])}), r"\(seeds, n\)"),
    ],
)
def test_a_mistake_is_explained_and_leaves_no_figure(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
    assert not pyplot.get_fignums()


def test_a_discretised_model_names_its_axes():
    model = discretize("MountainCar-v0", bins=5).model
    for copy in (model, pickle.loads(pickle.dumps(model)), model.replace(discount=0.5)):
        ax = plot.values(np.arange(25), copy)
        assert (ax.get_xlabel(), ax.get_ylabel()) == ("position", "velocity")
    assert plot.values(np.arange(25), model.replace(features=np.c_[:25])).get_xlabel() == "state"

    walk = Walk()
    walk.state_names = ("depth",)
    line = discretize(walk, bounds=[(0, 5)], bins=6, discount=0.9).model
    assert plot.values(np.arange(6), line).get_xlabel() == "depth"
    walk.state_names = ("depth", "width")
    with pytest.raises(ModelError, match="state_names"):
        discretize(walk, bounds=[(0, 5)], bins=6, discount=0.9)


def test_an_agent_is_drawn_by_its_value_estimates():
    forest = worlds.forest()
    agent = QLearning(forest, seed=0).learn(100)
    assert_allclose(plot.values(agent, forest).lines[0].get_ydata(), agent.values())
    assert plot.q_values(agent, forest).get_ylabel() == "action"


def test_replay_needs_pygame_only_off_a_grid(monkeypatch):
    monkeypatch.setitem(sys.modules, "pygame", None)
    cliff = from_gymnasium("CliffWalking-v1", discount=0.9)
    by_id, by_model = (
        plot.replay(solve(cliff), each).frames for each in ("CliffWalking-v1", cliff)
    )
    assert np.array_equal(by_id, by_model)
    with pytest.raises(ImportError, match="pip install"):
        plot.replay(lambda observation: 0, "CartPole-v1")
