"""None as a state or an action, in tables that are in memory."""

from collections import namedtuple

import pandas as pd
import pytest

from mdp import MDP, ModelError, TabularPolicy, as_policy, estimate_model

Row = namedtuple("Row", "next_state probability reward action state")
WAITING = [("a", None, "b", 1, 1), ("a", "go", "a", 1, 0), ("b", None, "a", 1, 2)]
NOWHERE = [("a", "go", None, 1, 1), (None, "go", "a", 1, 2), (None, None, None, 1, 3)]


def steps(model):
    return {
        (state, action): model.transitions(state, action)
        for row, state in enumerate(model.state_labels)
        for column, action in enumerate(model.action_labels)
        if model.available[row, column]
    }


@pytest.fixture(params=[WAITING, NOWHERE])
def rows(request):
    return request.param


def test_a_models_own_tables_read_back(rows):
    model = MDP.from_transitions(rows, discount=0.9)
    assert steps(MDP.from_transitions(model.to_frame(), discount=0.9)) == steps(model)
    log = model.sample(TabularPolicy.uniform(model), episodes=4, horizon=20, seed=0)
    with pytest.warns(UserWarning, match="Untried pairs: 1"):
        assert steps(estimate_model(log[log["step"] > 0], discount=0.9)) == steps(model)


def test_rows_with_names_agree_with_tuples(rows):
    named = [
        Row(after, probability, paid, action, state)
        for state, action, after, probability, paid in rows
    ]
    for given in (named, [row._asdict() for row in named]):
        model = MDP.from_transitions(given, discount=0.9)
        assert steps(model) == steps(MDP.from_transitions(rows, discount=0.9))


def test_none_still_fills_the_cells_that_may_be_empty():
    rows = [
        Row(None, 1, 5, None, "a")._asdict() | {"terminated": True},
        Row("end", 1, 0, "go", "a")._asdict(),
        Row(None, None, None, None, "end")._asdict(),
    ]
    model = MDP.from_transitions(rows, discount=0.9)
    assert steps(model) == {("a", None): [("a", 1, 5, True)], ("a", "go"): [("end", 1, 0, True)]}
    assert model.state_labels == ["a", "end"]


def test_in_a_users_own_frame_none_is_a_missing_value():
    frame = pd.DataFrame(WAITING, columns=["state", "action", "next_state", "count", "reward"])
    with pytest.raises(ModelError, match="column 'action' is empty"):
        estimate_model(frame.astype(object), discount=0.9)


def test_a_policys_table_reads_back():
    model = MDP.from_transitions(WAITING, discount=0.9)
    policy = as_policy({"a": "go", "b": None}, model)
    assert as_policy(policy.to_frame(), model).to_dict(model) == {"a": "go", "b": None}
