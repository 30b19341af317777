"""Measures, groups, and a model with other rewards or more terminal states."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import mdp
from bellmark.running.fingerprints import fingerprint
from mdp import MDP, ModelError
from mdp.builders.assemble import assemble

STATES, ACTIONS = ["well", "sick", "dead"], ["wait", "treat"]
P = np.array(
    [[[0.8, 0.2, 0], [0.9, 0.1, 0]], [[0, 0.5, 0.5], [0.6, 0.3, 0.1]], [[0, 0, 1], [0, 0, 1]]]
)
COST = np.array([[0, 100], [50, 900], [7, 7.0]])
QALY = np.broadcast_to([1, 0.5, 0], P.shape)  # By the state reached.


def clinic(rewards=None, **options):
    return MDP.from_arrays(
        P,
        {"cost": COST, "qaly": QALY} if rewards is None else rewards,
        layout="state_first",
        state_labels=STATES,
        action_labels=ACTIONS,
        **{"discount": 0.9, "start": "well", **options},
    )


def test_named_amounts_keep_their_signs_and_name_the_objective():
    model = clinic()
    assert list(model.measures) == ["cost", "qaly"]
    assert np.array_equal(model.measures["cost"], COST) and np.array_equal(model.rewards, -COST)
    assert np.allclose(model.measures["qaly"], P @ [1, 0.5, 0])
    assert clinic({"cost": COST, "reward": QALY}).outcomes == clinic(QALY).outcomes
    assert clinic(COST).measures == {} and clinic(COST).groups == {}
    assert "measures ['cost', 'qaly']" in repr(model)
    with pytest.raises(ModelError, match="'reward' to maximise or a 'cost'"):
        clinic({"qaly": QALY})
    with pytest.raises(ModelError, match="state 'sick', action 'wait': 'risk' is nan"):
        clinic({"cost": COST, "risk": [0, np.nan, 0]})


def test_a_dict_by_state_is_not_read_as_measures():
    assert clinic({"dead": 0, "well": 2, "sick": 1}) == clinic([2, 1, 0])


def test_measures_and_groups_cannot_be_changed():
    model = clinic().replace(groups={"ill": "sick"})
    for each in model, pickle.loads(pickle.dumps(model)):
        assert each == model and hash(each) == hash(model)
        for named, name in (each.measures, "cost"), (each.groups, "ill"):
            with pytest.raises(TypeError):
                named[name] = 0
            with pytest.raises(ValueError, match="read-only"):
                named[name][0] = 0


def test_models_that_differ_in_a_measure_or_a_group_differ():
    models = [
        clinic(),
        clinic(-COST),
        clinic({"cost": COST, "qaly": P @ [1, 0.5, 0]}),
        clinic({"cost": COST, "years": QALY}),
        clinic().replace(groups={"ill": "sick"}),
        clinic().replace(groups={"ill": "dead"}),
    ]
    assert [models.index(model) for model in models] == list(range(len(models)))
    assert len(set(map(fingerprint, models))) == len(models)


def test_rewards_are_replaced_by_name_weights_or_array_and_nothing_is_lost():
    model = clinic()
    assert model.replace(rewards="qaly").outcomes == clinic(QALY).outcomes
    weighed = model.replace(rewards={"qaly": 1, "cost": -1e-3})
    assert weighed.outcomes == clinic(QALY - 1e-3 * COST[..., None]).outcomes
    assert np.shares_memory(weighed.outcomes.probabilities, model.outcomes.probabilities)
    assert weighed.replace(rewards={"cost": -1}) == model
    frame = pd.DataFrame(COST, STATES, ACTIONS).iloc[::-1, ::-1]
    assert model.replace(rewards=frame).outcomes == clinic(COST).outcomes
    by_outcome = sp.csr_array(QALY.reshape(-1, 3))
    assert clinic(COST).replace(rewards=by_outcome) == clinic(QALY)
    assert clinic(QALY).replace(rewards={"reward": -1}) == clinic(-QALY)


def test_a_dict_of_arrays_adds_measures():
    plain = clinic(QALY)
    added = plain.replace(rewards={"reward": plain.rewards, "cost": COST})
    assert added == clinic({"reward": QALY, "cost": COST})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rewards": "qalys"}, "no measure 'qalys'.*Did you mean 'qaly'"),
        ({"rewards": {"qaly": np.inf}}, "weight of 'qaly'"),
        ({"rewards": {"cost": 1e308}}, "the reward is inf"),
        ({"rewards": {}}, "names no measure"),
        ({"rewards": [1, 2]}, "must have shape"),
        ({"terminal": "il", "groups": {"ill": "sick"}}, "no state or group 'il'.*mean 'ill'"),
        ({"terminal": "sick", "groups": {"sick": ["sick", "dead"]}}, "both a state and a group"),
        ({"terminal": STATES}, "every state is terminal"),
        ({"groups": ["sick"]}, "dict of name to states"),
        ({"groups": {1: "sick"}}, "must be some text"),
        ({"groups": {"ill": [True, False]}}, "boolean group 'ill' must have shape"),
    ],
)
def test_mistakes_are_named(change, message):
    with pytest.raises(ModelError, match=message):
        clinic().replace(**change)


def test_groups_are_named_in_many_ways_and_add_up():
    ways = ["sick", "dead"], [False, True, True], lambda state: state != "well"
    model = clinic().replace(groups={f"way {n}": way for n, way in enumerate(ways)})
    assert [mask.tolist() for mask in model.groups.values()] == [[False, True, True]] * 3
    more = model.replace(groups={"way 1": None, "all": ["way 0", "well"]})
    assert list(more.groups) == ["way 0", "way 2", "all"] and more.groups["all"].all()


def test_terminal_adds_and_measures_follow():
    model = clinic(terminal="dead").replace(groups={"ill": "sick"}, terminal="ill")
    assert model.replace(groups={"ill": None}) == clinic(terminal=["sick", "dead"])
    assert model.measures["cost"].tolist() == [[0, 100], [0, 0], [0, 0]]


def test_outcomes_that_merge_keep_the_mean_of_a_measure(tmp_path):
    model = assemble(
        *([0, 0, 0], [0, 0, 0], [0, 0, 0], [0.5, 0.25, 0.25], [1, 1, 2]),
        measures={"risk": [0, 3, 1], "flat": [0.1] * 3},
        state_labels="s",
        action_labels="a",
        discount=0.5,
    )
    assert len(model.outcomes) == 2
    assert (model.measures["risk"], model.measures["flat"]) == (1, 0.1)
    for each in model, model.replace(rewards="flat", groups={"a/b": "s"}):
        each.save(tmp_path / "model.npz")
        assert mdp.load(tmp_path / "model.npz") == each


def test_an_estimated_model_stays_one():
    model = mdp.estimate_model([("a", 0, 1.0, "b"), ("b", 0, 2.0, "a")], discount=0.5)
    changed = pickle.loads(pickle.dumps(model.replace(rewards={"reward": 2}, terminal="b")))
    assert changed.counts[0, 0] == 1 and changed.rewards.tolist() == [[2], [0]]


PAIR = MDP.from_transitions(
    [(s, a, 1 - s, 1, s == a) for s in (0, 1) for a in (0, 1)], discount=0.5
)


@pytest.mark.parametrize(
    "rows", [[[1.0], [1 + 1e-9]], [[2**24], [2**24 + 1]], [[0.0], [1e-60]], [[1.0], [1e60]]]
)
def test_observations_that_float32_cannot_hold_stay_distinct(rows, tmp_path):
    model = PAIR.replace(observations=rows)
    assert np.asarray(model.observations).tolist() == rows
    assert mdp.evaluate(lambda seen: int(seen[0] > rows[0][0]), model).mean == pytest.approx(2)
    assert mdp.POMDP(model).n_observations == 2
    model.save(tmp_path / "model.npz")
    assert mdp.load(tmp_path / "model.npz") == model


def test_observations_are_float32_if_that_merges_none_and_refused_if_float64_does():
    for rows in [0.1, 0.2], [0.1, 0.1]:
        assert PAIR.replace(observations=rows).observations.space.dtype == np.float32
    with pytest.raises(ModelError, match="float64"):
        PAIR.replace(observations=[[2**60], [2**60 + 1]])
