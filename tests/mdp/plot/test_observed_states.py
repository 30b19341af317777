"""Plots of states that are dicts, nested tuples or images, and of agents that read observations."""

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot

import deep
from mdp import MDP, plot, worlds
from mdp.plot.inputs import numbers_of
from mdp.plot.style import distinct_texts
from planners import QLearning

matplotlib.use("Agg")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def staying_in(states, actions=("wait",)):
    start = dict.fromkeys(states, 1 / len(states))
    return MDP.from_function(start, actions, lambda s, a: [(s, 1, 0)], discount=0.9)


def test_a_dict_is_drawn_by_the_parts_that_vary():
    states = [
        (("armed", armed), ("door", (9, 9)), ("place", (x, y)))
        for armed in (0, 1)
        for x in range(4)
        for y in range(3)
    ]
    model = staying_in(states)
    numbers = {state: 100 * state[0][1] + 10 * state[2][1][0] + state[2][1][1] for state in states}
    panels = plot.values(numbers, model).child_axes
    assert [panel.get_title() for panel in panels] == ["armed = 0", "armed = 1"]
    assert (panels[0].get_xlabel(), panels[0].get_ylabel()) == ("place[0]", "place[1]")
    written = {text.get_position(): text.get_text() for text in panels[1].texts}
    assert written == {(x, y): f"1{x}{y}" for x in range(4) for y in range(3)}


def test_a_nested_tuple_is_flattened():
    model = staying_in([((x, y), key) for x in range(3) for y in range(3) for key in "ab"])
    panels = plot.values(np.zeros(18), model).child_axes
    assert [panel.get_title() for panel in panels] == ["state[1] = a", "state[1] = b"]


def test_two_positions_get_an_axis_each():
    places = [(x, y) for x in range(4) for y in range(4)]
    model = staying_in([(cat, mouse) for cat in places for mouse in places])
    assert plot.values(np.zeros(256), model).images[0].get_array().shape == (16, 16, 3)


def test_images_are_named_by_index():
    model = staying_in([tuple(map(tuple, np.eye(9, k=k, dtype=int).tolist())) for k in range(3)])
    names = plot.values([1, 2, 3], model).get_yticklabels()
    assert [name.get_text() for name in names] == ["#0", "#1", "#2"]


@pytest.mark.parametrize(
    "labels",
    [
        [f"{'a' * 30}{x}{'z' * 30}" for x in range(3)],
        [f"{x}{'a' * 40}{y}{'z' * 30}" for x in range(2) for y in range(2)],
        [1.00001, 1.00002],
    ],
)
def test_shortened_labels_stay_distinct(labels):
    texts = distinct_texts(labels, 24)
    assert len(set(texts)) == len(labels)
    assert max(map(len, texts)) <= 28


def test_a_tall_heatmap_blends_no_two_actions():
    model = staying_in([(x, y) for x in range(3) for y in range(600)], ["a", "b"])
    ax = plot.policy(lambda state: "ab"[state[0] % 2], model)
    ax.figure.canvas.draw()
    pixels, box = np.asarray(ax.figure.canvas.buffer_rgba()), ax.get_window_extent()
    row = pixels[len(pixels) // 2, int(box.x0) + 4 : int(box.x1) - 4]
    assert len(np.unique(row, axis=0)) == 2


def observed_chain(observations):
    """Action 1, the only one that gives a reward, is available only in state 0."""
    rows = [(0, 0, 1, 1, 0), (0, 1, 1, 1, 1), (1, 0, 2, 1, 0), (2, 0, 0, 1, 0)]
    return MDP.from_transitions(rows, discount=0.5).replace(observations=np.array(observations))


def test_states_that_look_alike_get_the_values_of_their_observation():
    model = observed_chain([[5.0], [7.0], [7.0]])
    agent = QLearning(model, seed=0).learn(300, record=True)
    first, shared = agent.values([[5.0], [7.0]])
    assert first > shared > 0
    assert agent.history[-1].values.tolist() == [first, shared, shared]
    assert numbers_of(agent, "values", model).tolist() == [first, shared, shared]
    assert agent.history[-1].q_values.shape == (3, 2)


def test_a_networks_value_is_its_best_available_q_value():
    model = observed_chain([[5.0], [7.0], [9.0]])
    for seed in range(4):
        agent = deep.DQN(model, seed=seed)
        q_values = agent.q_values([[5.0], [7.0], [9.0]])
        expected = [q_values[0].max(), *q_values[1:, 0]]
        assert numbers_of(agent, "values", model) == pytest.approx(expected)
        assert [agent.value(state) for state in range(3)] == pytest.approx(expected, abs=1e-6)


def test_an_agent_with_memory_is_recorded_without_values_and_is_not_drawn():
    tiger = worlds.tiger()
    agent = deep.PPO(tiger, seed=0, recurrent=True).learn(8, record=True)
    assert agent.history[-1].values is None
    with pytest.raises(ValueError, match="has memory"):
        plot.policy(agent, tiger)
