"""DataFrames, Series and dicts are matched by label at every argument of `from_arrays`."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from mdp import MDP, POMDP, Chain, Game, ModelError
from planners import solve

STATES, ACTIONS = ["new", "worn", "broken"], ["keep", "fix", "sell"]
NAMES = {"state_labels": STATES, "action_labels": ACTIONS}
RNG = np.random.default_rng(0)
P, R = RNG.dirichlet(np.ones(3), (3, 3)), RNG.normal(size=(3, 3, 3))  # State first.
OTHERS = {
    "start": np.array([0.7, 0.3, 0]),
    "terminal": np.array([False, False, True]),
    "available": np.array([[True, False, True], [True, True, False], [True, True, True]]),
    "features": RNG.normal(size=(3, 2)),
}


def build(transitions=P, rewards=R, layout="state_first", **options):
    return MDP.from_arrays(transitions, rewards, discount=0.9, layout=layout, **options)


def frame(array, *axes, rng):
    """A Series or DataFrame with each named axis shuffled."""
    labelled = pd.Series(array, *axes) if array.ndim == 1 else pd.DataFrame(array, *axes)
    return labelled.iloc[tuple(rng.permutation(len(axis)) for axis in axes)]


def test_the_machine_whose_columns_are_in_another_order():
    keep, fix = (
        pd.DataFrame(probabilities, ["new", "worn"], ["worn", "new"])
        for probabilities in ([[0.2, 0.8], [1, 0]], [[0, 1], [0, 1]])
    )
    rewards = pd.DataFrame({"keep": [10, 2], "fix": -5}, ["new", "worn"])
    for model in (
        build([keep, fix], rewards, "action_first", start=0),
        build([keep, fix], rewards[::-1].T, "action_first", start="new"),
        build([keep, fix], rewards, "action_first", start="a", state_labels=["a", "b"]),
        build({"fix": fix, "keep": keep}, rewards, None, start={"new": 1}),
    ):
        assert solve(model).values == pytest.approx([77.1186, 64.4068], abs=1e-4)
        assert model.start.tolist() == [1, 0]


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("states", [STATES, [(0, 1), (1, 0), (1, 1)], [2, 0, 1], [10, 30, 20]])
def test_every_argument_in_its_own_order(states, seed):
    rng, names = np.random.default_rng(seed), {**NAMES, "state_labels": states}
    others = {
        name: frame(array, states, *[ACTIONS] * (name == "available"), rng=rng)
        for name, array in OTHERS.items()
    }
    if seed % 2:
        others |= {name: others[name].to_dict() for name in ("start", "terminal")}
        others["available"] = others["available"].to_dict("index")
        others["features"] = others["features"].T.to_dict("list")
    pairs = pd.MultiIndex.from_product([pd.Index(states, tupleize_cols=False), ACTIONS])
    forms = [
        ("state_first", lambda x: [frame(x[s], ACTIONS, states, rng=rng) for s in range(3)]),
        ("action_last", lambda x: [frame(x[s].T, states, ACTIONS, rng=rng) for s in range(3)]),
        ("action_first", lambda x: [frame(x[:, a], states, states, rng=rng) for a in range(3)]),
        (None, lambda x: {ACTIONS[a]: frame(x[:, a], states, states, rng=rng) for a in (2, 0, 1)}),
        (None, lambda x: {ACTIONS[a]: sp.csr_array(x[:, a]) for a in (1, 2, 0)}),
        (None, lambda x: frame(x.reshape(9, 3), pairs, states, rng=rng)),
    ]
    expected = build(**names, **OTHERS)
    for layout, form in forms:
        assert build(form(P), form(R), layout, **names, **others) == expected
    for rewards, axes in ((R[0], (states, ACTIONS)), (R[0, 0], (states,))):
        assert build(P, frame(rewards, *axes, rng=rng), **names) == build(P, rewards, **names)
    changes = {name: others[name] for name in ("start", "features")}
    assert expected.replace(start=None, features=None).replace(**changes) == expected


def test_without_labels_the_first_frame_sets_the_order():
    rng = np.random.default_rng(1)
    first = pd.DataFrame(P[:, 0], STATES, STATES)
    frames = [first, *(frame(P[:, a], STATES, STATES, rng=rng) for a in (1, 2))]
    rewards = pd.DataFrame(R[0], STATES, ACTIONS)[::-1]
    others = {name: pd.DataFrame(array, STATES).squeeze()[::-1] for name, array in OTHERS.items()}
    others["available"] = others["available"].set_axis(ACTIONS, axis=1).iloc[:, ::-1]
    expected = build(P, R[0], **OTHERS)
    assert build(frames, rewards, "action_first", **others) == expected
    for terminal in (["broken"], "broken", [2], pd.Series(["broken"])):
        assert build(frames, rewards, "action_first", **others | {"terminal": terminal}) == expected


def test_a_number_that_is_both_an_index_and_a_frames_label_is_refused():
    rewards = pd.Series([5, 6, 7], [1, 2, 3])
    with pytest.raises(ModelError, match="Pass the latter as state_labels"):
        build(P, rewards, start=1)
    assert build(P, rewards, start=1, state_labels=rewards.index).start.tolist() == [1, 0, 0]


def test_frames_without_the_models_labels_are_read_by_position():
    names = {"state_labels": [3, 1, 2], "action_labels": ACTIONS}
    for rewards in (pd.DataFrame(R[0]), pd.DataFrame(R[0], list("xyz"), list("uvw"))):
        assert build(P, rewards, **names) == build(P, R[0], **names)
    assert build(terminal=pd.Series([False, False, True])) == build(terminal=[2])


def test_a_default_index_that_could_be_labels_or_positions_is_refused():
    rewards = pd.Series([10.0, 20.0, 30.0])
    with pytest.raises(ModelError, match="could be read by label or by position"):
        build(P, rewards, state_labels=[2, 0, 1])
    assert build(P, rewards.to_dict(), state_labels=[2, 0, 1]).rewards[0, 0] == 30
    assert build(P, rewards.to_numpy(), state_labels=[2, 0, 1]).rewards[0, 0] == 10


def test_a_named_default_index_holds_labels():
    rewards = pd.Series([10.0, 20.0, 30.0], pd.RangeIndex(3, name="state"))
    assert build(P, rewards, state_labels=[2, 0, 1]).rewards[:, 0].tolist() == [30, 10, 20]


@pytest.mark.parametrize("states", [[0, 1, 2, 3], [1, 2, 3, 4], ["ad", "cart", "pay", "quit"]])
def test_a_crosstab_without_the_first_column_and_the_last_row(states):
    walk = np.array(states)[[0, 1, 1, 2, 1, 2, 3]]
    table = pd.crosstab(walk[:-1], walk[1:], normalize="index")
    # By hand: 1 goes on with probability 2/3, and 2 with 1/2, so t1 = 3/2 + t2, t2 = 1 + t1 / 2.
    model = MDP.from_arrays({"go": table}, np.ones(4), discount=1, terminal=states[3])
    assert model.state_labels == states
    assert solve(model).values == pytest.approx([6, 5, 3.5, 0])
    by_pair = pd.crosstab([walk[:-1], np.full(6, "go")], walk[1:], normalize="index")
    for moves, rewards in (by_pair, pd.Series(1, table.index)), ([table], [table * 0 + 1]):
        layout = None if moves is by_pair else "action_first"
        again = MDP.from_arrays(moves, rewards, discount=1, terminal=states[3], layout=layout)
        assert solve(again).values == pytest.approx([6, 5, 3.5, 0])
    with pytest.raises(ModelError, match="rewards has no entry"):
        MDP.from_arrays({"go": table}, pd.Series(1, table.columns), discount=1, terminal=states[3])
    chain = Chain(table, start=states[0])
    assert chain.stationary == pytest.approx([0, 0, 0, 1])
    assert chain.lengths(3) == pytest.approx([0, 0, 0, 1 / 3])


def test_a_chain_ends_at_a_row_of_zeros():
    for matrix in [[0.5, 0.5], [0, 0]], {0: {0: 0.5, 1: 0.5}, 1: {}}:
        chain = Chain(matrix, rewards=[1, 1])
        assert (chain.stationary.tolist(), chain.gain) == ([0, 1], 0)
        assert chain.lengths(2).tolist() == [0.5, 0.25, 0.125]


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (pd.DataFrame(np.eye(3), columns=[1, 2, 3]), "same states or different ones"),
        (pd.crosstab(pd.Series([*"ab"]), pd.Series([*"yx"])), "same states or different ones"),
        (pd.DataFrame(np.full((2, 3), 1 / 3)), r"not \(1, 2, 3\)"),
        (pd.DataFrame(np.eye(2), ["sun", "rain"], ["Rain", "Sun"]), "Did you mean 'rain'"),
        (pd.DataFrame(np.eye(2), ["sun", "rain"], ["sun", "rian"]), "Did you mean 'rain'"),
        ({"sun": {"rain": 1}}, "'rain' has no row"),
    ],
)
def test_rows_and_columns_that_may_not_mean_what_they_say_are_refused(matrix, message):
    with pytest.raises(ModelError, match=message):
        Chain(matrix)


def test_columns_with_names_of_their_own_are_matched_to_each_other():
    first = pd.DataFrame(P[:, 0], STATES, [f"to {state}" for state in STATES])
    assert build([first, first.iloc[:, ::-1]], R[0, 0], "action_first") == build(
        P[:, [0, 0]], R[0, 0]
    )
    with pytest.raises(ModelError, match="Use the same labels"):
        build([first], pd.Series(R[0, 0], list("xyz")), "action_first")


def test_later_changes_may_use_the_labels_of_the_frames():
    model = build([pd.DataFrame(P[:, 0], STATES, STATES)], R[0, 0], "action_first")
    backwards = pd.Series([0.1, 0.3, 0.6], STATES[::-1])
    changed = model.replace(rewards=backwards, start=backwards, features=backwards.to_frame())
    for array in changed.rewards, changed.start, changed.features:
        assert array.ravel().tolist() == [0.6, 0.3, 0.1]


def test_numbers_that_partly_match_a_numbered_model_are_refused():
    assert build().replace(start=pd.Series([1, 0, 0], [1, 2, 3])).start[0] == 1
    with pytest.raises(ModelError, match="there is no state 3"):
        build().replace(start=pd.Series([1, 0, 0], [3, 1, 2]))


def test_players_observations_flags_and_sensors_are_matched_by_label():
    model, backwards = build(**NAMES), pd.Series([1, 1, 0], STATES[::-1])
    assert Game(model, backwards).players.tolist() == [0, 1, 1]
    assert model.replace(observations=backwards) == model.replace(observations=np.array([0, 1, 1]))
    assert model.replace(terminal=backwards.to_dict()).terminal.tolist() == [False, True, True]
    with pytest.raises(ModelError, match="by label or by position"):
        POMDP(model, pd.DataFrame(P[0], STATES), observation_labels=[2, 0, 1])


@pytest.mark.parametrize(
    ("layout", "order"),
    [("state_first", (0, 1, 2)), ("action_first", (1, 0, 2)), ("action_last", (0, 2, 1))],
)
def test_nested_dicts_in_each_layout(layout, order):
    array, names = P.transpose(order), [(STATES, ACTIONS, STATES)[axis] for axis in order]
    parts = [pd.DataFrame(part, *names[1:]).iloc[::-1, ::-1].to_dict("index") for part in array]
    for nested in parts, dict(zip(names[0], parts, strict=True)):
        assert build(nested, R[0], layout, **NAMES) == build(P, R[0], **NAMES)


def test_nested_dicts_and_many_groups_stay_sparse():
    ring = {s: {(s + 1) % 4000: 1.0} for s in range(4000)}
    tracemalloc.start()
    chain = Chain(ring, rewards=ring)
    model = build({s: {"go": row} for s, row in ring.items()}, np.zeros(4000))
    model = model.replace(groups={f"at {s}": [s] for s in ring})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8e6  # A dense array of flags alone would take 16e6.
    assert chain.gain == pytest.approx(1)
    assert np.flatnonzero(model.groups["at 3999"]).tolist() == [3999]


@pytest.mark.parametrize(
    ("rewards", "message"),
    [
        (pd.Series(1, ["new", "worm", "broken"]), "in rewards, .*'worm'.*Did you mean 'worn'"),
        (pd.Series(1, ["new", "worn"]), "rewards has no entry for state 'broken'"),
        (pd.Series(1, ["new", "worn", "new"]), "two entries for state 'new'"),
        (pd.Series([1, 2, 3], ACTIONS), "rewards is labelled by action"),
        (dict.fromkeys(ACTIONS, 1), "in rewards, there is no state 'keep'"),
    ],
)
def test_labels_that_do_not_fit_are_refused(rewards, message):
    with pytest.raises(ModelError, match=message):
        build(P, rewards, **NAMES)


def test_sparse_rewards_for_each_state_and_action():
    listed, rewards = [sp.csr_array(P[:, a]) for a in range(2)], R[0, :, :2]
    for transitions in (listed, sp.csr_array(P[:, :2].reshape(6, 3))):
        assert build(transitions, sp.csr_matrix(rewards), None) == build(P[:, :2], rewards)
    with pytest.raises(ModelError, match=r"sparse rewards are \(3, 2\) or a list"):
        build(listed, sp.vstack(listed), None)


def test_a_probability_that_rounds_below_zero_is_zero():
    row = [0.9, 0.1, 1 - 0.9 - 0.1]
    assert build([[row]] * 3, [1, 2, 3]) == build([[[0.9, 0.1, 0]]] * 3, [1, 2, 3])
