import copy
import pickle
import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp

from mdp import MDP, ModelError, evaluate
from planners import solve

P = np.array([[[1.0, 0], [0, 1]], [[1, 0], [1, 0]]])
R = np.array([[1.0, 0], [4, 0]])


def build(transitions=P, rewards=R, **options):
    return MDP.from_arrays(
        transitions, rewards, **{"discount": 0.9, "layout": "state_first", **options}
    )


def changed(array, place, value):
    array = array.copy()
    array[place] = value
    return array


def test_layout_decides_what_an_array_means():
    assert solve(build()).values == pytest.approx([18.947368, 21.052632])
    assert solve(build(layout="action_first")).values == pytest.approx([10, 40])


@pytest.mark.parametrize("seed", range(5))
def test_every_form_of_the_same_arrays_gives_the_same_model(seed):
    rng = np.random.default_rng(seed)
    probabilities = rng.multinomial(8, np.ones(4) / 4, size=(4, 3)) / 8
    paid = rng.integers(-3, 4, size=probabilities.shape).astype(float)
    model = build(probabilities, paid)
    np.testing.assert_allclose(model.rewards, (probabilities * paid).sum(axis=2), atol=1e-15)
    forms = [
        (lambda x: x.tolist(), "state_first"),
        (lambda x: x.transpose(1, 0, 2), "action_first"),
        (lambda x: x.transpose(0, 2, 1), "action_last"),
        (lambda x: sp.coo_matrix(x.reshape(12, 4)), None),
        (lambda x: [sp.csc_array(x[:, a]) for a in range(3)], None),
    ]
    for form, layout in forms:
        assert build(form(probabilities), form(paid), layout=layout) == model


def test_unsorted_and_repeated_sparse_entries_are_merged():
    messy = sp.csr_array(([0.25, 0.5, 0.25, 0.0, 1.0], [1, 0, 1, 0, 1], [0, 3, 5]), shape=(2, 2))
    assert build(messy, [1, 2], layout=None) == build([[[0.5, 0.5]], [[0, 1]]], [1, 2])
    assert messy.indices.tolist() == [1, 0, 1, 0, 1]


def test_rows_that_are_off_by_rounding_are_rescaled():
    thirds = np.full((3, 1, 3), 1 / 3, dtype=np.float32)
    assert solve(build(thirds, np.ones(3), discount=0.999)).values == pytest.approx(1000, abs=1e-6)
    assert build(P * 7, normalize=True) == build()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layout": None}, "need a layout"),
        ({"layout": "SAS"}, "layout must be"),
        ({"transitions": changed(P, (1, 0, 1), 0.2)}, "state 'y', action 'a'.* 1.2"),
        ({"transitions": changed(P, (0, 1, 1), 0.9)}, "state 'x', action 'b'.* 0.9"),
        ({"transitions": changed(P, (0, 1, 1), 0), "normalize": True}, "'x', action 'b'.* to 0"),
        ({"transitions": changed(P, (0, 1), [-0.5, 1.5])}, "'x', action 'b': -0.5"),
        ({"transitions": changed(P, (1, 1, 0), np.nan)}, "'y', action 'b': nan"),
        ({"transitions": changed(P, (1, 1, 0), np.inf), "normalize": True}, "'y', action 'b'"),
        ({"transitions": [[[1, 0], [1]]]}, "rectangular"),
        ({"transitions": np.ones((2, 2, 3)) / 3}, r"must be \(S, A, S\)"),
        ({"rewards": changed(R, (1, 0), np.nan)}, "'y', action 'a': the reward is nan"),
        ({"rewards": changed(0 * P, (1, 0, 1), -np.inf)}, "'y', action 'a': the reward is -inf"),
        ({"rewards": [1, 2, 3]}, "rewards must have shape"),
        ({"available": [[1, 1], [0, 0]]}, "state 'y' has no action"),
        ({"discount": 1.01}, "discount must be"),
        ({"discount": np.nan}, "discount must be"),
        ({"discount": None}, "discount must be"),
        ({"start": "z"}, "no state 'z'"),
        ({"start": {"x": 0.5}}, "sum to 0.5"),
        ({"start": [0.5, 0.5]}, "NumPy array"),
        ({"terminal": ["x", "y"]}, "every state is terminal"),
        ({"state_labels": ["x", "x"]}, "distinct"),
        ({"state_labels": [[1], [2]]}, "hashable"),
        ({"action_labels": "abc"}, "3 action_labels"),
        ({"features": np.ones((3, 2))}, "one row for each state"),
        ({"time_limit": 0}, "time_limit"),
    ],
)
def test_a_bad_model_is_refused_by_name(options, message):
    with pytest.raises(ModelError, match=message):
        build(**{"state_labels": "xy", "action_labels": "ab", **options})


def test_a_model_too_large_to_index_is_refused_at_once():
    with pytest.raises(ModelError, match="too large"):
        MDP.from_arrays(sp.coo_array((10**12, 10**11)), [0], discount=0.9)


def test_rows_of_unavailable_actions_are_not_read():
    model = build(
        changed(P, (0, 1), np.nan), changed(R, (0, 1), -np.inf), available=[[1, 0], [1, 1]]
    )
    assert model.available.tolist() == [[True, False], [True, True]]
    assert solve(model).values == pytest.approx([10, 13])


def test_start_and_terminal_take_labels_or_arrays():
    labels = {"state_labels": [(0, 0), (0, 1)]}
    models = [build(terminal=x, **labels) for x in ([(0, 1)], (0, 1), np.array([False, True]))]
    assert models[0] == models[1] == models[2]
    assert models[0].start.tolist() == [1, 0]
    assert build(start={(0, 1): 1}, **labels) == build(start=np.array([0, 1]), **labels)
    assert build(start=(0, 1), **labels).index((0, 1)) == 1


def test_a_model_cannot_be_changed():
    given = sp.csr_array(P.reshape(4, 2))
    model = build(given, layout=None)
    given.data[:] = 0
    for twin in model, copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        assert twin == build()
        for array in twin.start, twin.available, twin.terminal, twin.rewards:
            with pytest.raises(ValueError, match="read-only"):
                array[0] = 0
    with pytest.raises(AttributeError):
        model.discount = 0.5
    other = model.replace(discount=0.5, start=1, time_limit=7)
    assert (other.discount, other.start[1], other.time_limit, model.discount) == (0.5, 1, 7, 0.9)
    assert other.replace(time_limit=None).time_limit is None


def test_a_long_ring_stays_sparse():
    def ring(n):
        moves = sp.csr_array((np.ones(n), (np.arange(n), (np.arange(n) + 1) % n)))
        model = MDP.from_arrays(moves, np.arange(n) == 0, discount=0.9)
        return solve(model).values, evaluate(np.zeros(n, int), model).values

    ring(200_000)  # Compiling takes memory too.
    tracemalloc.start()
    answers = ring(200_000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6
    for values in answers:
        assert values[[0, -1]] == pytest.approx([1, 0.9], abs=1e-6)
