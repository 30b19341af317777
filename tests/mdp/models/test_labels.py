"""Models and results by label, results as tables, and states with named fields."""

import pickle
from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

import bellmark
import mdp
import planners
from mdp import MDP, ModelError, TabularPolicy, evaluate, load
from mdp.io.policies import load_policy

Patient = namedtuple("Patient", "age stage time cost smokes")


def ageing(kind=Patient):
    def outcomes(state, action):
        older = kind(state.age + 1, "=late", 0.5, None, action == "-wait")
        return [
            (older if state.age < 2 else "dead", 0.5, 1.0 + (action == "treat")),
            ("dead", 0.5, 0),
        ]

    def actions(state):
        return [] if state == "dead" else ["-wait", "treat"]

    return MDP.from_function(kind(0, "early", 1.0, 3, False), actions, outcomes, discount=0.9)


MODEL = ageing()
FIELDS = ["age", "stage", "time", "state:cost", "smokes"]


def test_transitions_rebuild_the_model():
    rows = [(0, "a", 1, 0.5, 2, True), (0, "a", 1, 0.5, 1), (1, "a", 0, 1, 3, True)]
    model = MDP.from_transitions(rows, discount=0.5, start=0)
    assert model.transitions(0, "a") == [(1, 0.5, 1, False), (1, 0.5, 2, True)]
    assert model.transitions(1, "a")[0].next_state == 0
    assert MDP.from_function(0, ["a"], model.transitions, discount=0.5) == model
    with pytest.raises(ModelError, match="it is terminal"):
        MODEL.transitions("dead", "treat")


def test_arrays_rebuild_the_model():
    forest = mdp.worlds.forest()
    assert MDP.from_arrays(**forest.to_arrays()) == forest
    ending = MDP.from_transitions(
        [("end", 0, "end", 0.5, 2, True), ("end", 0, "end", 0.5, 1)], discount=1
    )
    for model, added in (MODEL, []), (ending, ["end1"]):
        again = MDP.from_arrays(**model.to_arrays())
        assert again.state_labels == [*model.state_labels, *added]
        assert planners.solve(again).start_value == pytest.approx(planners.solve(model).start_value)


def test_a_policy_answers_in_labels_and_is_not_a_sequence():
    policy, first = planners.solve(MODEL).policy, MODEL.state_labels[0]
    assert (policy[first], policy["dead"]) == ("treat", None)
    assert TabularPolicy.uniform(MODEL)[first] == {"-wait": 0.5, "treat": 0.5}
    assert TabularPolicy([1, 0])[1] == 0
    assert TabularPolicy(pd.DataFrame({"go": [1], "stay": [0]}, ["here"]))["here"] == "go"
    assert np.asarray(policy).shape == ()
    with pytest.raises(ModelError, match="no state 0"):
        policy[0]
    with pytest.raises(TypeError):
        list(policy)


UNIFORM = TabularPolicy.uniform(MODEL)
RESULTS = {
    "action value": lambda: planners.solve(MODEL),
    "action value occupancy": lambda: planners.linear_program(MODEL),
    "action gain bias": lambda: planners.average_reward(MODEL),
    "step action value": lambda: planners.backward_induction(MODEL, 3),
    "regret blame": lambda: planners.solve(MODEL).regret(UNIFORM),
    "value occupancy": lambda: evaluate(UNIFORM, MODEL),
    "value": lambda: planners.policy_evaluation(UNIFORM, MODEL, sweeps=2),
    "value visits": lambda: planners.td_evaluation(UNIFORM, MODEL, episodes=5, seed=0),
}


@pytest.mark.parametrize("columns", RESULTS)
def test_a_result_is_a_table_with_a_column_for_each_field(columns, tmp_path):
    result = RESULTS[columns]()
    frame = result.to_frame()
    assert set(frame) == {"state", *columns.split(), *FIELDS}
    alive = frame[frame.state != "dead"]
    assert alive.age.tolist() == [state.age for state in alive.state]
    result.save(tmp_path / "result.csv")
    saved = pd.read_csv(tmp_path / "result.csv")
    assert list(saved) == list(frame) and set(saved.stage.dropna()) == {"early", "'=late'"}
    assert np.allclose(saved[columns.split()[-1]], frame[columns.split()[-1]])
    if columns.startswith("action"):
        assert load_policy(tmp_path / "result.csv", MODEL).to_dict(MODEL) == result.policy.to_dict(
            MODEL
        )


def test_a_finite_horizon_table_has_the_decision_rule_of_each_step():
    plan = planners.backward_induction(mdp.worlds.forest(), 3)
    for row in plan.to_frame().itertuples():
        state = plan.model.index(row.state)
        assert (row.action, row.value) == (
            plan.policy.at(row.step)[row.state],
            plan.values[row.step, state],
        )


def test_results_that_are_not_by_state_are_tables(tmp_path):
    sampled = evaluate(UNIFORM, MODEL, episodes=7, seed=0)
    compared = bellmark.compare(MODEL, ["solve", "random"], seeds=2)
    for result, column, values in (
        (sampled, "return", sampled.returns),
        (compared, "value", compared.runs.value),
    ):
        result.save(tmp_path / "result.xlsx")
        assert np.allclose(pd.read_excel(tmp_path / "result.xlsx")[column], values)


@pytest.mark.parametrize("suffix", [".npz", ".csv", ".xlsx"])
def test_fields_keep_their_names_in_a_saved_model(suffix, tmp_path):
    Cell = namedtuple("Cell", "row column")
    batched = MDP.from_function(
        Cell(0, 0), [1], lambda s, a: [((s + 1) % 3, 1, 0)], discount=0.5, batched=True
    )
    for model in MODEL, batched:
        model.save(tmp_path / f"model{suffix}")
        loaded = pickle.loads(pickle.dumps(load(tmp_path / f"model{suffix}")))
        assert loaded == model and loaded.to_frame().equals(model.to_frame())
        assert loaded.state_labels[0]._asdict() == model.state_labels[0]._asdict()


def test_fields_keep_their_names_in_a_saved_policy_and_are_not_measures(tmp_path):
    UNIFORM.save(tmp_path / "policy.npz")
    assert load(tmp_path / "policy.npz").to_frame().equals(UNIFORM.to_frame())
    again = MDP.from_transitions(MODEL.to_frame(), discount=0.9, terminal="dead")
    assert not again.measures and again.state_labels[0].stage == "early"
    log = MODEL.sample(UNIFORM, episodes=500, seed=0)
    log.to_csv(tmp_path / "log.csv")
    for given in log, tmp_path / "log.csv":
        assert not mdp.estimate_model(given, discount=0.9).measures


def test_a_frozen_dataclass_has_columns_too(tmp_path):
    kind = dataclass(frozen=True)(
        type("Case", (), {"__annotations__": dict.fromkeys(Patient._fields, object)})
    )
    model = ageing(kind)
    solution = planners.solve(model)
    assert list(solution.to_frame())[3:] == FIELDS
    solution.save(tmp_path / "plan.csv")
    assert np.array_equal(load_policy(tmp_path / "plan.csv", model).table, solution.policy.table)


def test_a_pickled_model_keeps_the_labels_of_its_frames():
    stay = np.eye(2)[:, None]
    rewards = pd.Series([1.0, 2.0], ["low", "high"])
    model = MDP.from_arrays(stay, rewards, discount=0.5, layout="state_first")
    start = pd.Series([1.0, 0.0], ["high", "low"])
    assert pickle.loads(pickle.dumps(model)).replace(start=start).start.tolist() == [0, 1]
