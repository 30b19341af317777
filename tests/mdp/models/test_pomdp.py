"""Building a POMDP, its env, its belief update and its files."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from gymnasium.utils.env_checker import check_env

from mdp import MDP, POMDP, FileError, ModelError, load, worlds
from mdp.io.archive import read_archive, write_archive

TIGER = worlds.tiger()
HEARD = ["hear left", "hear right"]
LISTEN, EVEN = np.array([[0.85, 1 - 0.85], [1 - 0.85, 0.85]]), np.full((2, 2), 0.5)
FRAME = pd.DataFrame(LISTEN, ["left", "right"], HEARD)
SMALL = [TIGER, worlds.t_maze(length=1), worlds.t_maze(), worlds.rock_sample(size=2, rocks=2)]


@pytest.mark.parametrize(
    "sensor",
    [
        np.array([LISTEN, EVEN, EVEN]),
        [sp.coo_matrix(LISTEN), sp.csr_array(EVEN), EVEN.tolist()],
        {"open right": EVEN, "listen": FRAME.iloc[::-1], "open left": EVEN},
        {"open right": EVEN, "listen": FRAME.iloc[:, ::-1], "open left": EVEN},
        [FRAME.iloc[::-1, ::-1].to_dict("index"), EVEN, {"left": [0.5, 0.5], "right": [0.5, 0.5]}],
    ],
)
def test_every_form_of_a_sensor_is_matched_by_label(sensor):
    assert POMDP(TIGER.model, sensor, observation_labels=HEARD) == TIGER


def test_one_matrix_serves_every_action_and_names_the_observations():
    for sensor in FRAME, FRAME.to_dict("index"):
        assert POMDP(TIGER.model, sensor) == POMDP(TIGER.model, LISTEN, observation_labels=HEARD)
    certain = POMDP(TIGER.model, {"left": ("roar", 1), "right": ("purr", 0)})
    assert certain.update(certain.start, "open left", ("roar", 1)).tolist() == [1, 0]


@pytest.mark.parametrize(
    ("sensor", "message"),
    [
        (None, "needs a sensor"),
        ([[0.8, 0.1], [0.5, 0.5]], "'left'.*sum to 0.9"),
        ([LISTEN, EVEN, [[0, 0], [1, 0]]], "'left' after action 'open right'.*sum to 0"),
        ([[1.2, -0.2], [0.5, 0.5]], "probability of 1 is -0.2"),
        ([[1, 0], [np.nan, 1]], "'right'.*nan"),
        ([LISTEN, EVEN], "needs 3 entries"),
        (np.eye(3), r"\(2, O\)"),
        ([0, 1], r"\(2, O\)"),
        ({"left": "a", "rihgt": "b"}, "Did you mean 'right'"),
        ({"listen": LISTEN}, "no entry for action 'open left'"),
        (lambda state, action: None, "None cannot label"),
    ],
)
def test_a_bad_sensor_is_refused_with_its_location(sensor, message):
    with pytest.raises(ModelError, match=message):
        POMDP(TIGER.model, sensor)


def test_available_actions_may_not_leak_the_state():
    rows = [("a", "go", "b", 1, 0), ("b", "go", "c", 1, 0), ("c", "go", "b", 1, 0)]
    rows.append(("c", "stop", "z", 1, 1))
    model = MDP.from_transitions(rows, discount=0.9, start="a", terminal="z")
    assert POMDP(model, {"b": 0, "c": 1}).n_observations == 2
    with pytest.raises(ModelError, match=r"'b' and 'c' can both show 0.*'stop'"):
        POMDP(model, {"b": 0, "c": {0: 0.1, 1: 0.9}})
    with pytest.raises(ModelError, match="both begin an episode"):
        POMDP(model.replace(start={"a": 0.5, "c": 0.5}), {"b": 0, "c": 1})
    with pytest.raises(ModelError, match="leak"):
        POMDP(model.replace(observations=[1, 0, 1, 2]))


def test_the_belief_follows_bayes_rule():
    once = TIGER.update(TIGER.start, "listen", "hear left")
    assert once == pytest.approx([0.85, 0.15])
    assert TIGER.update(once, 0, 0)[0] == pytest.approx(0.85**2 / (0.85**2 + 0.15**2))
    assert TIGER.update({"left": 1}, "open left", "hear left") == pytest.approx([0.5, 0.5])
    maze = worlds.t_maze(length=2)
    belief = maze.update(maze.update(maze.start, None, "sign south"), "east", 2)
    assert belief[maze.model.index((1, "south"))] == 1
    with pytest.raises(ModelError, match="no episode goes on"):
        maze.update(belief, "east", "corridor")


@pytest.mark.parametrize("seed", range(3))
def test_the_bayes_filter_agrees_with_dense_algebra_on_a_batch(seed):
    rng = np.random.default_rng(seed)
    transitions = rng.dirichlet(np.ones(4), (2, 4))
    sensor = rng.dirichlet(np.ones(3), (2, 4)) * (rng.random((2, 4, 3)) < 0.6) + [0.1, 0, 0]
    sensor /= sensor.sum(axis=2, keepdims=True)
    model = MDP.from_arrays(transitions, np.zeros(4), discount=0.9, layout="action_first")
    beliefs = rng.dirichlet(np.ones(4), 20)
    actions, observations = rng.integers(2, size=20), rng.integers(3, size=20)
    bayes_filter = POMDP(model, sensor)._bayes_filter
    rows, states, weights = bayes_filter.update(
        np.tile(np.arange(4), (20, 1)), beliefs, actions, observations
    )
    expected = np.einsum("ns,nst->nt", beliefs, transitions[actions])
    expected *= sensor[actions, :, observations]
    assert sp.coo_array((weights, (rows, states)), (20, 4)).toarray() == pytest.approx(expected)
    dense = list(map(bayes_filter.update_dense, beliefs, actions, observations))
    assert np.array(dense) == pytest.approx(expected)


@pytest.mark.parametrize("pomdp", SMALL)
def test_it_survives_files_and_is_an_env(pomdp, tmp_path):
    pomdp.save(tmp_path / "p.npz")
    assert load(tmp_path / "p.npz") == pickle.loads(pickle.dumps(pomdp)) == pomdp
    assert load(tmp_path / "p.npz", discount=0.5) == pomdp.replace(discount=0.5) != pomdp
    with pytest.raises(FileError, match="npz"):
        pomdp.save(tmp_path / "p.csv")
    check_env(pomdp.as_env(), skip_render_check=True)


def test_a_file_whose_sensor_points_outside_is_damaged(tmp_path):
    TIGER.save(path := tmp_path / "p.npz")
    archive = read_archive(path)
    archive.arrays["sensor/0/indices"] += 7
    write_archive(path, archive.kind, archive.header, archive.arrays)
    with pytest.raises(FileError, match="damaged"):
        load(path)


def test_the_env_emits_the_empty_observation_and_then_samples_the_sensor():
    env = TIGER.as_env()
    assert env.reset(seed=0)[0] == 2
    heard = np.array([env.step(0)[0] for _ in range(2_000)])
    assert (heard == env.hidden.state).mean() == pytest.approx(0.85, abs=0.03)


def test_rock_sample_is_the_published_one():
    pomdp = worlds.rock_sample()
    model, good = pomdp.model, (1,) * 8
    assert (pomdp.n_states, pomdp.n_actions) == (49 * 256, 13)
    assert model.start[model.index((0, 3, *good))] == 1 / 256
    assert model.transitions((2, 0, *good), "sample") == [((2, 0, 0, *good[1:]), 1, 10, False)]
    endings = [model.transitions((6, 0, *good), x)[0][2:] for x in ("east", "south", "sample")]
    assert endings == [(10, True), (-100, True), (-100, True)]
    check = pomdp.sensor[model.action_labels.index("check 3")]
    assert check[model.index((0, 3, *good)), 1] == pytest.approx((1 + 2 ** (-6 / 20)) / 2)
