from fractions import Fraction

import gymnasium
import numpy as np
import pandas as pd
import pytest

from mdp import from_gymnasium
from mdp.errors import ModelError
from mdp.models.model import MDP

ROWS = [("b", "go", "b", 0.75, 4), ("b", "go", "a", Fraction(1, 4), -8, True)]
COLUMNS = ["From", "action", "Next State", "p", "reward", "done"]


def test_a_reward_on_an_outcome():
    model = MDP.from_transitions(iter(ROWS), discount=0.5)
    assert (model.state_labels, model.terminal.tolist()) == (["a", "b"], [True, False])
    outcomes = model.to_frame()
    stay = outcomes["probability"][~outcomes["terminated"]].sum()
    assert model.rewards[1, 0] / (1 - 0.5 * stay) == 1.6


def test_dataframes_and_dicts_give_what_rows_give():
    model = MDP.from_transitions(ROWS, discount=0.5)
    frame = pd.DataFrame([(*ROWS[0], None), ROWS[1]], columns=COLUMNS)
    for data in (
        frame,
        frame[COLUMNS[::-1]].assign(note="x").reindex([0, 7, 1]),
        frame.set_index(["From", "action"]),
        frame.astype({"From": "category", "p": "float32", "done": "boolean", "reward": "Int64"}),
        frame.assign(reward=["-4", "8"], p=["75%", "1/4"]).rename(columns={"reward": "cost"}),
        frame.to_dict("records"),
        model.to_frame(),
    ):
        assert MDP.from_transitions(data, discount=0.5) == model


def test_labels_that_cannot_be_sorted_keep_the_order_they_are_first_seen_in():
    rows = [("x", None, (1, 2), 1, 0), (3, 0, (1,), 1, 0), ((1, 2), 0, 3, 1, 0)]
    model = MDP.from_transitions(rows, discount=1, terminal=[(1,)], start=3)
    assert (model.state_labels, model.action_labels) == (["x", (1, 2), 3, (1,)], [None, 0])
    assert model.start.tolist() == [0, 0, 1, 0]


def test_tuples_of_any_length_are_labels_in_a_dataframe():
    rows = [((1,), 0, (1, 2), 1, 0), ((1, 2), 0, (1,), 1, 0)]
    model = MDP.from_transitions(pd.DataFrame(rows, columns=COLUMNS[:5]), discount=1)
    assert model.state_labels == [(1,), (1, 2)]


def test_the_rows_of_a_terminal_state_are_ignored():
    rows = [(0, 0, "T", 1, 2), ("T", 0, "T", 1, 7)]
    assert MDP.from_transitions(rows, discount=0.9, terminal=["T"]).rewards.tolist() == [[2], [0]]


def test_gymnasiums_repeated_outcomes_add_up():
    table = gymnasium.make("FrozenLake-v1", desc=["SG"]).unwrapped.P
    rows = [(0, a, t, p, r, done) for a in range(4) for p, t, r, done in table[0][a]]
    model = MDP.from_transitions(rows, discount=0.9)
    assert model.rewards[0] == pytest.approx([0, 1 / 3, 1 / 3, 1 / 3])


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([("high", 0, "hihg", 1, 0)], "Row 0: .*'hihg' has no rows.*'high'.*terminal="),
        (
            [(0, "a", 0, 0.33, r) for r in range(3)],
            "Rows 0, 1, 2: .*state 0, action 'a' sum to 0.99",
        ),
        ([(0, 0, 0, 1, np.inf)], "not a finite number"),
        ([(0, 0, 0, 1, np.nan)], "neither a label nor a number"),
        ([(0, 0, pd.NA, 1, 0)], "neither a label nor a number"),
        ([(0, 0, 0, 1, None)], "None in column 'reward' is not a number"),
        ([(0, 0, 0, 1, 0), (0, 1, 0, 1)], r"Row 1: expected \(state, action"),
        ([([0], 0, 0, 1, 0)], "Turn lists and arrays into tuples"),
        ([], "no rows"),
        ("model.csv", "use mdp.load"),
        (pd.DataFrame([(0, 0, 0, 1, 0)]), "no state column"),
        (pd.DataFrame([(0, 0, 0, 1)], columns=["s", "a", "sp", "r"]), "no probability column"),
        (pd.DataFrame([(0, 0, None, 1, 0)], ["x"], COLUMNS[:5]), "Row x: .*'Next State' is empty"),
    ],
)
def test_bad_rows_are_refused_by_cause(rows, cause):
    with pytest.raises(ModelError, match=cause):
        MDP.from_transitions(rows, discount=0.9)


@pytest.mark.parametrize("name", ["FrozenLake-v1", "CliffWalking-v1"])
def test_a_table_in_gymnasiums_form_gives_the_envs_model(name):
    env = gymnasium.make(name).unwrapped
    expected = from_gymnasium(name, discount=0.9).replace(time_limit=None)
    for table in env.P, list(env.P.values()), [list(row.values()) for row in env.P.values()]:
        model = MDP.from_transitions(table, discount=0.9, start=env.initial_state_distrib)
        assert model.to_frame().equals(expected.to_frame())
        assert model.terminal.tolist() == expected.terminal.tolist()


def test_a_nested_table_may_have_labels_and_states_without_actions():
    table = {"end": {}, "s": {"a": [(0.5, "s", 1), (0.5, "end", 3)], "r": []}}
    model = MDP.from_transitions(table, discount=1)
    assert sorted(model.transitions("s", "a")) == [("end", 0.5, 3, True), ("s", 0.5, 1, False)]
    assert (model.start.tolist(), model.terminal.tolist()) == ([0, 1], [True, False])
    with pytest.raises(ModelError, match=r"P\[0\]\[0\] must list"):
        MDP.from_transitions({0: {0: [(1.0, 0)]}}, discount=1)


def test_a_state_that_episodes_are_reset_to_is_not_terminal():
    table = [[[(1.0, 1, 0, False)]], [[(1.0, 0, 5, True)]]]
    assert not MDP.from_transitions(table, discount=1).terminal.any()
