"""Cassandra's .pomdp and .mdp files, against dense arrays that NumPy fills in the same order."""

import gzip
import tracemalloc

import numpy as np
import pytest

from mdp import MDP, POMDP, FileError, load
from planners import solve

DOORS = """\
# state, action: a comment is no header
values: rewards
states: left   # Names run over lines.
  right
actions: listen open-left open-right observations: left right
discount : 0.75
T:listen identity
T: open-left uniform  T: open-right : * reset
O: * uniform
O: listen
0.85 0.15 0.15
0.85
R: * : * : * : * - 1
R: open-left : left : * : * -100
R: 1 : 1 : * 10 10
R: open-right : left 10 10 10 10
R: open-right : right : * : * -1e2
"""
HEAD = "discount: 0.5\nstates: 3\nactions: a b\n"


@pytest.fixture
def opened(tmp_path):
    def write_and_load(text, name="m.pomdp", **options):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return load(tmp_path / name, **options)

    return write_and_load


def moves(model):
    stored, table = model.outcomes, np.zeros((model.n_states * model.n_actions, model.n_states))
    table[stored.pairs(), stored.next_states()] = stored.probabilities
    return table.reshape(model.n_states, model.n_actions, -1).swapaxes(0, 1)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("m.POMDP", DOORS),
        ("m.txt", DOORS.replace("\n", "\r")),
        ("m.mdp", DOORS.encode("utf-16")),
        ("m.pomdp.gz", gzip.compress(DOORS.encode(), mtime=0)),
    ],
    ids=range(4),
)
def test_two_doors_and_a_tiger(opened, name, text):
    listening = [[0.85, 0.15], [0.15, 0.85]]
    even, labels = np.full((2, 2), 0.5), ["left", "right"]
    pomdp = opened(text, name)
    assert isinstance(pomdp, POMDP) and pomdp.discount == 0.75
    assert pomdp.observation_labels == labels == list(pomdp.model.state_labels)
    assert np.array_equal([x.toarray() for x in pomdp.sensor], [listening, even, even])
    assert np.array_equal(moves(pomdp.model), [np.eye(2), even, even])
    assert pomdp.model.rewards.tolist() == [[-1, -100, 10], [-1, 10, -100]]


def random_entries(rng, name, table):
    """Write entries of every form, and do to `table` what each says."""
    lines = []
    for _ in range(12):
        depth = rng.integers(table.ndim - 2, table.ndim + 1)
        index = [
            slice(None) if rng.random() < 0.4 else rng.integers(n) for n in table.shape[:depth]
        ]
        words = ["*" if x == slice(None) else rng.choice([f"{x}", f"n{x}"]) for x in index]
        block = rng.integers(3, size=table.shape[depth:]) / 2
        text = " ".join(map(str, block.ravel()))
        if name != "R" and block.ndim and rng.random() < 0.5:
            block, text = 1 / table.shape[-1], "uniform"
            if name == "T" and rng.random() < 0.6:
                block, text = (np.eye(3), "identity") if depth == 1 else ([0.25, 0, 0.75], "reset")
        table[tuple(index)] = block
        lines.append(f"{name}: {rng.choice([':', ' : ']).join(words)}\n{text}")
    for row in np.ndindex(table.shape[:2] if name != "R" else 0):
        if abs(table[row].sum() - 1) > 1e-9:
            rest = table[row][1:].sum()
            table[row] = [1 - rest, *table[row][1:]] if rest <= 1 else np.eye(table.shape[-1])[1]
            cells = table[row][:1] if rest <= 1 else table[row]
            lines += [f"{name}:{row[0]}:{row[1]}:{at} {p}" for at, p in enumerate(cells)]
    return lines


@pytest.mark.parametrize("hidden", [False, True])
def test_later_entries_replace_earlier_ones_in_every_form(opened, hidden):
    for seed in range(25):
        rng = np.random.default_rng(seed)
        probabilities, sensor = np.zeros((2, 3, 3)), np.zeros((2, 3, 4))
        costs = np.zeros((2, 3, 3, 4) if hidden else (2, 3, 3))
        lines = ["discount: 0.9 values: cost states: n0 n1 n2 actions: n0 n1"]
        lines += ["observations: n0 n1 n2 n3" * hidden, "start: 0.25 0 0.75"]
        lines += random_entries(rng, "R", costs) + random_entries(rng, "T", probabilities)
        loaded = opened("\n".join(lines + random_entries(rng, "O", sensor) * hidden))
        model = loaded.model if hidden else loaded
        if hidden:
            assert np.array([x.toarray() for x in loaded.sensor]) == pytest.approx(sensor)
            costs = np.einsum("asto,ato->ast", costs, sensor)
        assert moves(model) == pytest.approx(probabilities)
        assert model.measures["cost"] == pytest.approx((probabilities * costs).sum(axis=2).T)
        assert model.rewards == pytest.approx(-model.measures["cost"])


@pytest.mark.parametrize(
    ("line", "start"),
    [
        ("", [1 / 3] * 3),
        ("start: uniform", [1 / 3] * 3),
        ("start: y", [0, 1, 0]),
        ("start: 2", [0, 0, 1]),
        ("start: x z", [0.5, 0, 0.5]),
        ("start: 0 1 0", [0, 1, 0]),
        ("start:\n0.333333 0.33333 0.33333", [1 / 3] * 3),
        ("start include: 0 y", [0.5, 0.5, 0]),
        ("start  exclude : y", [0.5, 0, 0.5]),
    ],
)
def test_every_form_of_start(opened, line, start):
    model = opened(f"states: x y z actions: 1 {line}\nT: * : * reset", discount=0.9)
    assert model.start == pytest.approx(start, abs=1e-5)
    assert moves(model)[0, 1] == pytest.approx(model.start)


def test_an_mdp_with_a_fourth_index_and_a_free_goal(opened):
    text = "discount: 1 states: 2 actions: 1 start: 0 T: 0 1/2 1/2 0 1 R: 0 : 0 : * : * -3"
    model = opened(text, "m.mdp")
    assert isinstance(model, MDP) and solve(model).start_value == pytest.approx(-6)


def test_sums_past_the_formats_tolerance_are_rounding_with_a_warning(opened):
    with pytest.warns(UserWarning, match="line 4, `T: a : 0`: .*0.99.*rounding"):
        assert moves(opened(HEAD + "T: * : * : * 0.33")) == pytest.approx(np.full((2, 3, 3), 1 / 3))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEAD + "T: a identity", "`T: b : 0`: the probabilities sum to 0,"),
        (HEAD + "T: * identity\nT: b : 1 : 2 0.5", "line 5, `T: b : 1`: .* sum to 1.5"),
        (HEAD + "T: * : *\n-1 1 1", "-1 is not a probability"),
        (HEAD + "T: * : *\n0.5 0.5", r"line 4: 'T: \* : \*' needs 3 numbers, and has 2"),
        (HEAD + "T: * : *\n0.5\nO.5 0", "line 6: expected a number .*'O.5'"),
        (HEAD + "T: * identity R: a : 0 : 0 inf", "expected a number"),
        (HEAD + "T: c identity", "line 4: there is no action 'c'"),
        (HEAD + "T: a : 3 uniform", "there is no state '3'"),
        (HEAD + "T: a : 0 : 0 : 1 1", "three indices"),
        (HEAD + "O: * uniform", "no observations are declared"),
        (HEAD + "observations: 2\nT: * identity", "`O: a : 0`: the probabilities sum to 0,"),
        (HEAD + "observations: 2\nstart: 1", "line 5: .*start include"),
        (HEAD + "observations: 2\nR: a : 0 : 0 1", "needs 2 numbers"),
        (HEAD + "start: 0.5 0.2 0", "line 4, start: .*sum to 0.7"),
        (HEAD + "start exclude: *", "no state to start in"),
        (HEAD + "values: profit", "reward or cost"),
        (HEAD + "horizon: 3", "line 4: 'horizon:' is no keyword"),
        (HEAD + "states: 2", "line 4: states is given twice"),
        (HEAD + "T: * identity\nstart: 0", "line 5: start must come before"),
        ("A title\n" + HEAD, "line 1: expected"),
        (HEAD.replace("0.5", "95") + "T: * identity", "line 1: a discount is from 0 to 1"),
        (HEAD.replace("a b", "a a"), "line 3: two actions"),
        ("states: 1 2\nactions: 1\nT: 0 : 0 : 1 1", "no state '0'"),
        ("states: 2\nT: * identity", "needs `actions:`"),
        ("states: 2\nactions: 1\nT: * identity", "no discount"),
        ("states: 99999999999999999999999\nactions: 1", "The limit is"),
        ("states: 40000\nactions: 40000", "The limit is"),
        ("states: 40000\nactions: 2\nT: * uniform", "3,200,000,000 entries. The limit is"),
    ],
)
def test_refusals_name_the_cause(opened, text, message):
    with pytest.raises(FileError, match=message):
        opened(text)


def test_wildcards_are_not_expanded(opened):
    text = "discount: 0.9 states: 20000 actions: 2 observations: 20000 T:*:*:* 0 T:*:*:7 1 "
    tracemalloc.start()
    pomdp = opened(text + "O: * identity R:*:*:*:* 1 R:1:*:*:7 5")
    assert tracemalloc.get_traced_memory()[1] < 2**25
    tracemalloc.stop()
    assert pomdp.model.rewards[123].tolist() == [1, 5]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_typo_anywhere_is_read_or_refused_and_never_crashes(opened):
    rng, refused = np.random.default_rng(0), 0
    for at in rng.integers(len(DOORS), size=200):
        try:
            opened(DOORS[:at] + rng.choice([*" \n-9:*#x/", ""]) + DOORS[at + 1 :])
        except FileError:
            refused += 1
    assert refused > 80


def test_a_colon_may_precede_a_probability(opened):
    entries = "T: * : * : 0 {0} 0.25\nT: * : * : 2{0} 3/4\n"
    assert opened(HEAD + entries.format(":")) == opened(HEAD + entries.format(""))
