"""What every world promises, and the random ones."""

import inspect
import pickle
from collections import Counter

import numpy as np
import pytest
from scipy.stats import chisquare

from mdp import load, worlds
from planners import solve

SMALLER = {"car_rental": {"capacity": 3}}
every_world = pytest.mark.parametrize("name", worlds.WORLDS)


@every_world
def test_a_command_line_can_describe_and_set_it(name):
    world = worlds.WORLDS[name]
    parameters = inspect.signature(world).parameters
    assert inspect.getdoc(world).splitlines()[0].endswith(".")
    assert "discount" in parameters
    for parameter in parameters.values():
        assert parameter.kind is parameter.KEYWORD_ONLY
        assert type(parameter.default) is parameter.annotation
        assert parameter.annotation in (int, float, bool, str)


@every_world
def test_it_takes_a_discount_and_survives_files(name, tmp_path):
    model = worlds.WORLDS[name](discount=0.5, **SMALLER.get(name, {}))
    assert model.discount == 0.5
    assert pickle.loads(pickle.dumps(model)) == model
    for path in (tmp_path / "model.npz", tmp_path / "model.csv"):
        model.save(path)
        assert load(path) == model
    assert load(tmp_path / "model.npz").grid == model.grid


@every_world
def test_a_bad_parameter_is_refused_by_name(name):
    for key, parameter in inspect.signature(worlds.WORLDS[name]).parameters.items():
        if parameter.annotation is bool:
            continue
        bad = {int: -1, float: float("nan"), str: "other"}[parameter.annotation]
        with pytest.raises(ValueError, match=key):
            worlds.WORLDS[name](**{**SMALLER.get(name, {}), key: bad})


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("gambler", "goal"),
        ("random_walk", "length"),
        ("river_swim", "length"),
        ("forest", "ages"),
        ("inventory", "capacity"),
        ("inventory", "max_demand"),
        ("car_rental", "capacity"),
        ("access_control", "servers"),
        ("garnet", "n_states"),
        ("maze", "rows"),
    ],
)
def test_an_absurd_size_is_refused_before_any_work(name, size):
    with pytest.raises(ValueError, match=r"limit|memory"):
        worlds.WORLDS[name](**{size: 10**10})


@pytest.mark.parametrize("world", [worlds.garnet, worlds.maze])
def test_the_seed_decides_a_random_world(world):
    assert world(seed=3) == world(seed=np.int64(3)) != world(seed=4)


def test_garnet_draws_every_set_of_successors_equally_often():
    model = worlds.garnet(n_states=5, n_actions=1_000, branching=3)
    sets = Counter(map(tuple, model.outcomes.successors.reshape(-1, 3).tolist()))
    assert len(model.outcomes) == 5 * 1_000 * 3
    assert len(sets) == 10
    assert chisquare(list(sets.values())).pvalue > 0.001


@pytest.mark.parametrize("rows", [1, 2, 3, 6, 7])
@pytest.mark.parametrize("columns", [2, 3, 8, 9])
def test_a_maze_of_any_size_is_a_tree_that_reaches_its_goal(rows, columns):
    for shape in [(rows, columns), (columns, rows)]:
        model = worlds.maze(rows=shape[0], columns=shape[1], seed=rows + columns)
        is_open = model.grid.symbols != "#"
        doors = (is_open[1:] & is_open[:-1]).sum() + (is_open[:, 1:] & is_open[:, :-1]).sum()
        assert model.grid.shape == shape
        assert doors == model.n_states - 1
        assert np.isfinite(solve(model).values).all()


def test_a_maze_with_every_door_open_has_a_straight_route():
    assert solve(worlds.maze(rows=9, columns=13, loops=1)).values[0] == pytest.approx(-20, abs=1e-6)
