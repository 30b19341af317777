"""Rows are read by name, and a column that matters is never silently dropped."""

from collections import namedtuple

import numpy as np
import pandas as pd
import pytest

from mdp import MDP, FileError, ModelError, estimate_model, load
from planners import solve

LOG = [(0, "go", 5, 1), (1, "go", 2, 0), (1, "go", 0, 1)]
STEPS = pd.DataFrame(LOG, columns=["state", "action", "reward", "next_state"])
TABLE = STEPS.assign(probability=[1, 0.5, 0.5])


def named(frame, fields):
    return list(map(namedtuple("row", fields)._make, frame.itertuples(index=False)))


@pytest.mark.parametrize(
    "form",
    [
        lambda frame: named(frame, frame.columns),
        lambda frame: frame.itertuples(),
        lambda frame: frame.to_records(index=False),
        lambda frame: named(frame.assign(episode=[7, 7, 8]), [*frame.columns, "episode"]),
    ],
)
def test_fields_in_any_order_give_what_the_data_frame_gives(form):
    for build, frame in ((estimate_model, STEPS), (MDP.from_transitions, TABLE)):
        for columns in (frame.columns, frame.columns[::-1], sorted(frame.columns)):
            assert build(form(frame[columns]), discount=0.9) == build(frame, discount=0.9)


@pytest.mark.parametrize("fields", ["w x y z", "state move gain state_", "start a r end"])
def test_fields_with_unknown_names_are_read_by_position(fields):
    assert estimate_model(named(STEPS, fields), discount=0.9) == estimate_model(LOG, discount=0.9)


def test_kinds_of_row_can_be_mixed_and_a_cost_is_negated():
    paid = namedtuple("paid", "s a sp r")(1, "go", 0, 2)
    assert estimate_model([LOG[0], paid, LOG[2]], discount=1) == estimate_model(LOG, discount=1)
    spent = namedtuple("spent", "state action next_state probability cost")(0, 0, 0, 1, 3)
    assert MDP.from_transitions([spent], discount=0.9).rewards == -3


def test_a_last_field_ends_episodes_only_if_it_can_mean_that():
    def ends(field, value):
        row = namedtuple("row", [*STEPS.columns, field])(0, 0, 1, 0, value)
        return estimate_model([row], discount=0.9).outcomes.terminated().all()

    assert ends("over", True) and ends("done", 1) and not ends("truncated", True)
    with pytest.raises(ValueError, match="'over' holds only 0 and 1"):
        ends("over", 1)


def test_a_misplaced_field_beside_an_unknown_one_is_refused():
    with pytest.raises(ModelError, match="no reward column"):
        estimate_model(named(STEPS, "state action next_state money"), discount=0.9)


@pytest.mark.parametrize("done", ["done", "ended"])
@pytest.mark.parametrize(
    "cut", ["TimeLimit.truncated", "info.TimeLimit.truncated", "info['TimeLimit.truncated']"]
)
def test_a_step_truncated_by_gyms_time_limit_does_not_terminate(done, cut):
    log = [{"s": 0, "a": 0, "r": 1, "sp": 0, done: False} for _ in range(5)]
    log[-1] |= {done: True, cut: True}
    assert solve(estimate_model(log, discount=0.9)).values == pytest.approx([10])
    log[-1]["truncated"] = True
    with pytest.warns(UserWarning, match="could change the answer"):
        assert solve(estimate_model(log, discount=0.9)).values == pytest.approx([10])


@pytest.mark.parametrize(
    "column",
    [
        {"qaly": [1, 0.5, 0]},
        {"life years": [1, 1, 0]},
        {"allowed": [True, False, True]},
        {"fee": ["$5", "", "$2"]},
    ],
)
def test_a_column_that_could_change_the_answer_is_named(column, tmp_path):
    notice, path = f"'{next(iter(column))}' could change the answer.*'cost'", tmp_path / "t.csv"
    for build, frame in ((estimate_model, STEPS), (MDP.from_transitions, TABLE)):
        frame = frame.rename(columns={"reward": "cost"})
        frame.assign(**column).to_csv(path)
        with pytest.warns(UserWarning, match=notice):
            model = build(frame.assign(**column), discount=0.9)
        assert model.outcomes == build(frame, discount=0.9).outcomes
        assert list(model.measures) == ["cost", *column]
        with pytest.warns(UserWarning, match=notice):
            load(path, discount=0.9)


def test_notes_and_bookkeeping_need_no_warning():
    extras = {"why": ["a", "b", None], "patient_id": [4, 9, 2], "Unnamed: 0": [3, 1, 2]}
    frame = TABLE.assign(**extras, info=[{}, {}, {}])
    assert MDP.from_transitions(frame, discount=0.9) == MDP.from_transitions(TABLE, discount=0.9)
    assert "tax" in MDP.from_transitions(frame.assign(tax=0), discount=0.9).measures
    counted = pd.concat([STEPS] * 3).assign(k=np.arange(9), timestamp=0.5)
    assert estimate_model(counted, discount=0.9).counts.sum() == 9


@pytest.mark.parametrize(("name", "values"), [("idoutcome", (0, 1)), ("weather", ("wet", "dry"))])
def test_a_column_that_tells_models_apart_is_named(name, values, tmp_path):
    both = pd.concat([TABLE.assign(**{name: value}) for value in values]).assign(row=range(6))
    both.to_csv(tmp_path / "both.csv", index=False)
    with pytest.raises(FileError, match=f"several models, told apart by the column '{name}'"):
        load(tmp_path / "both.csv", discount=0.9)
    with pytest.raises(ModelError, match="Look for a duplicate"):
        MDP.from_transitions(both.assign(**{name: values[0]}), discount=0.9)


def test_a_probability_that_rounds_below_zero_is_zero(tmp_path):
    rows = [(0, 0, 0, 0.9, 1), (0, 0, 0, 0.1, 2), (0, 0, 1, 1 - 0.9 - 0.1, 0), (1, 0, 1, 1, 0)]
    frame = pd.DataFrame(rows, columns=["s", "a", "sp", "p", "r"])
    frame.to_csv(tmp_path / "t.csv")
    model = MDP.from_transitions(frame.assign(p=frame.p.clip(0)), discount=0.9)
    assert load(tmp_path / "t.csv", discount=0.9) == model
    assert MDP.from_transitions(rows, discount=0.9) == model
    assert model.replace(start={0: 1, 1: 1 - 0.9 - 0.1}).start.tolist() == [1, 0]
    with pytest.raises(ModelError, match="negative"):
        MDP.from_transitions(frame.assign(p=[0.9, 0.1, -1e-9, 1]), discount=0.9)
