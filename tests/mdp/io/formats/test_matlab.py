"""MATLAB's files, written by SciPy, against the same arrays given to `from_arrays`."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.io import savemat

from mdp import MDP, FileError, load
from mdp.io.formats import matlab
from planners import solve

RNG = np.random.default_rng(0)
P = RNG.dirichlet(np.ones(3), (3, 2)).transpose(0, 2, 1)  # P(s, s', a)
PAID = RNG.normal(size=P.shape)
R = (P * PAID).sum(axis=1)
CUBE = RNG.dirichlet(np.ones(3), (3, 3))


def cells(array, kind=np.asarray):
    held = np.empty((1, array.shape[2]), object)
    for action in range(array.shape[2]):
        held[0, action] = kind(array[:, :, action])
    return held


@pytest.fixture
def saved(tmp_path):
    def write_and_load(named, discount=0.9, **options):
        savemat(tmp_path / "m.mat", named, **options)
        return load(tmp_path / "m.mat", discount=discount)

    return write_and_load


def values(transitions=P, rewards=R):
    return solve(MDP.from_arrays(transitions, rewards, layout="action_last", discount=0.9)).values


@pytest.mark.parametrize(
    "named",
    [
        {"P": P, "R": R},
        {"T": P, "R": PAID},
        {"P": cells(P, sp.csc_array), "R": cells(PAID, sp.csc_array)},
        {"P": cells(P).T, "R": sp.csc_array(R)},
        {"moves": P, "rewards": R.T},
        {"forest": {"P": P, "cost": -R}},
        {"P": P.transpose(2, 0, 1), "R": PAID.transpose(2, 0, 1)},
        {"P": P.transpose(0, 2, 1), "R": R},
    ],
)
def test_every_layout_gives_the_same_values(saved, named):
    assert solve(saved(named, do_compression=True)).values == pytest.approx(values())


def test_one_action_loses_its_axis_and_version_4_opens(saved):
    model = saved({"P": P[:, :, 0], "R": R[:, 0], "gamma": 0.9}, discount=None, format="4")
    assert solve(model).values == pytest.approx(values(P[:, :, :1], R[:, :1]))


@pytest.mark.parametrize(
    ("named", "message"),
    [
        ({"P": P.transpose(1, 0, 2), "R": PAID.transpose(1, 0, 2)}, "columns sum to 1"),
        ({"P": P, "R": R, "policy": [1, 2, 1], "V": [0, 0, 0]}, "Not read: policy, V"),
        ({"P": P, "G": -R}, "G is read as a cost"),
        ({"P": P, "R": R, "C": R + 1}, "costs could change the answer"),
    ],
)
def test_what_is_assumed_or_left_out_gives_a_warning(saved, named, message):
    with pytest.warns(UserWarning, match=message):
        assert solve(saved(named)).values == pytest.approx(values())


def test_an_infinite_cost_or_a_row_of_zeros_forbids_an_action(saved):
    moves = np.zeros((2, 2, 2))
    moves[0, :, 0], moves[0, 1, 1], moves[1, 1, 0] = 0.5, 1, 1
    model = saved({"P": moves, "G": [[3, np.inf], [0, np.inf]]}, discount=1)
    assert solve(model).values == pytest.approx([-6, 0]) and model.measures["cost"][0, 0] == 3
    with pytest.warns(UserWarning, match="state 2, action 2 .*all 0"):
        assert not saved({"P": cells(moves), "R": np.ones((2, 2))}).available[1, 1]


@pytest.mark.parametrize(
    ("named", "message"),
    [
        ({"P": CUBE, "R": np.ones((3, 3))}, "ambiguous"),
        ({"P": P / 2, "R": R}, "state 1, action 1 .*sum to 0.5"),
        ({"P": P, "R": np.ones((4, 2))}, r"R is not \(S, A\)"),
        ({"P": P, "rewards": np.ones((4, 2))}, r"rewards is not \(S, A\)"),
        ({"P": P, "payoff": R, "n": 3}, r"may be in payoff\. Save rewards as R"),
        ({"P": P, "U": cells(PAID)}, "may be in U"),
        ({"P": P, "cost": [1, 5], "r_goal": 10}, "may be in cost, r_goal"),
        ({"a": {"P": P}, "b": {"R": R}}, r"may be in b\.R"),
        ({"P": P[:, :, 0], "u": R[:, 0]}, "may be in u"),
        ({"P": P, "R1": R, "R2": R}, "R1 and R2 could each be"),
        ({"a": {"P": P, "R": R}, "b": {"P": P, "R": R}}, "several .*a.P, b.P"),
        ({"R": R, "note": "text"}, "no transitions.*R, note"),
        ({"P": P, "R": R * np.nan}, "finite"),
        ({"P": P, "G": R + np.array([[np.inf], [0], [0]])}, "Inf forbids all"),
    ],
)
def test_refusals_name_the_cause(saved, named, message):
    with pytest.raises(FileError, match=message):
        saved(named)


@pytest.mark.parametrize("named", [{"P": P, "n": 3}, {"P": P[:, :, 0], "ages": [1, 2, 3]}])
def test_a_chain_or_a_file_with_no_other_array_needs_no_rewards(saved, named):
    with pytest.warns(UserWarning, match="so they are 0|Not read"):
        assert not saved(named, discount=None).outcomes.rewards.any()


def test_files_that_cannot_be_read(saved, tmp_path, monkeypatch):
    with pytest.raises(FileError, match="needs a discount"):
        saved({"P": P, "R": R}, discount=None)
    path = tmp_path / "m.mat"
    whole = path.read_bytes()
    for at, byte in ((whole.index(P.tobytes("F")) - 8, 251), (145, 8)):  # P's type; "is complex".
        path.write_bytes(whole[:at] + bytes([byte]) + whole[at + 1 :])
        with pytest.raises(FileError, match="numbers are missing"):
            load(path)
    path.write_bytes(whole[:200])
    with pytest.raises(FileError, match="MATLAB file"):
        load(path)
    path.write_bytes(b"MATLAB 7.3 MAT-file".ljust(512))
    with pytest.raises(FileError, match=r"v7\.3.*-v7"):
        load(path)
    monkeypatch.setattr(matlab, "MAX_MAT_BYTES", 2**20)
    with pytest.raises(FileError, match="unpacks to over"):
        saved({"P": np.zeros((400, 400))}, do_compression=True)


@pytest.mark.parametrize("name", ["p0", "initial_distribution"])
def test_the_start_distribution_is_read(saved, name):
    assert saved({"P": P, "R": R, name: [0.25, 0, 0.75]}).start.tolist() == [0.25, 0, 0.75]
