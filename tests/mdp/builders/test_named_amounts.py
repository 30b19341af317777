"""Named amounts from every builder, and through tables."""

from collections import namedtuple

import numpy as np
import pandas as pd
import pytest

from mdp import MDP, FileError, ModelError, estimate_model, load

Shelf = namedtuple("Shelf", "stock day")
ROWS = [
    ("well", "wait", "well", 0.75, {"cost": 0, "qaly": 1}),
    ("well", "wait", "sick", 0.25, {"qaly": 0.5}),
    ("sick", "wait", "sick", 0.5, {"cost": 50, "qaly": 0.5}),
    ("sick", "wait", "dead", 0.5, 0),
    ("sick", "treat", "well", 1, {"cost": 900, "qaly": 1}),
]
FRAME = pd.DataFrame(
    [(*row[:4], *((row[4] or {}).get(name, 0) for name in ("cost", "qaly"))) for row in ROWS],
    columns=["state", "action", "next_state", "probability", "cost", "qaly"],
)
OPTIONS = {"discount": 0.9, "start": "well", "terminal": "dead"}
CLINIC = MDP.from_transitions(ROWS, **OPTIONS)


def test_rows_give_expected_amounts_and_minimise_the_cost():
    assert CLINIC.state_labels == ["dead", "sick", "well"]
    assert CLINIC.measures["qaly"].tolist() == [[0, 0], [1, 0.25], [0, 0.875]]
    assert CLINIC.measures["cost"].tolist() == [[0, 0], [900, 25], [0, 0]]
    assert np.array_equal(CLINIC.rewards, -CLINIC.measures["cost"])


def test_every_builder_gives_the_same_model():
    def outcomes(state, action):
        return [row[2:] for row in ROWS if row[:2] == (state, action)]

    def actions(state):
        return {row[1] for row in ROWS if row[0] == state}

    assert MDP.from_function("well", actions, outcomes, discount=0.9) == CLINIC
    frame = pd.DataFrame(ROWS, columns=["s", "a", "sp", "p", "r"])
    assert MDP.from_transitions(frame, **OPTIONS) == CLINIC
    assert MDP.from_transitions(CLINIC.to_frame(), **OPTIONS) == CLINIC
    with pytest.warns(UserWarning, match="'qaly' could change the answer.*only 'cost'"):
        assert MDP.from_transitions(FRAME, **OPTIONS) == CLINIC


@pytest.mark.parametrize("size", [3, 150])
def test_batched_and_unbatched_functions_agree(size):
    def outcomes(states, order):
        stock, day = np.transpose(states)
        for demand in range(3):
            probability = np.where(stock % 2, [0.5, 0, 0.5][demand], 1 / 3)
            sold = np.minimum(stock, demand)
            paid = {"reward": sold - 0.5 * order, "lost": demand - sold} if demand else 0.0 - order
            yield (np.minimum(stock - sold + order, size), (day + 1) % size), probability, paid

    def one(state, order):
        for (stock, day), probability, paid in outcomes(state, order):
            yield Shelf(int(stock), int(day)), float(probability), paid

    batched = MDP.from_function(Shelf(0, 0), [0, 2], outcomes, discount=0.9, batched=True)
    assert batched.state_labels[-1].day == size - 1
    if size < 10:
        assert batched == MDP.from_function(Shelf(0, 0), [0, 2], one, discount=0.9)
    stock = batched.state_labels.items[:, 0]
    lost = np.where(stock == 0, 1, np.where(stock == 1, 0.5, 0))
    assert np.allclose(batched.measures["lost"], lost[:, None])


def test_a_measure_is_zero_before_its_name_first_appears():
    def outcomes(n, _):
        return [(n + 1, 1, {"reward": 2, "late": 1} if n == 17_000 else 1, n == 17_000)]

    model = MDP.from_function(0, [0], outcomes, discount=1)
    assert np.flatnonzero(model.measures["late"]).tolist() == [17_000]
    assert model.rewards.sum() == model.measures["reward"].sum() == 17_002


@pytest.mark.parametrize(
    ("rewards", "message"),
    [
        (({"qaly": 1}, 0), "'reward' to maximise or a 'cost'"),
        (({"cost": 1}, 2), "plain reward 2"),
        (({"cost": "1"}, 0), "is not one of those|dict of numbers"),
        (({"cost": 1, 2: 3}, 0), "must be some text"),
        (({"cost": 1, "risk": np.inf}, 0), "'risk' is inf|not a finite number"),
        (({"cost": 1} | {str(n): 1 for n in range(2000)}, 0), "more than 1,000"),
    ],
)
def test_bad_amounts_are_refused(rewards, message):
    listed = [(0, 0.5, reward) for reward in rewards]
    with pytest.raises(ModelError, match=message):
        MDP.from_function(0, [0], lambda s, a: listed, discount=0.9)
    with pytest.raises(ModelError, match=message):
        MDP.from_transitions([(0, 0, *outcome) for outcome in listed], discount=0.9)


def test_a_measure_that_is_drawn_at_random_is_noticed():
    rng = np.random.default_rng(0)
    with pytest.raises(ModelError, match="answered differently"):
        MDP.from_function(0, [0], lambda s, a: [(0, 1, {"cost": 1, "x": rng.random()})], discount=0)


def test_a_log_averages_each_measure():
    log = [(0, 0, {"reward": 1, "cost": cost}, 0) for cost in (2, 4, 9)]
    assert estimate_model(log, discount=0.5).measures == {"reward": [[1]], "cost": [[5]]}
    frame = pd.DataFrame({"s": 0, "a": 0, "r": 1, "sp": 0, "cost": [2, 4, 9], "fell": list("ynn")})
    with pytest.warns(UserWarning, match="'cost', 'fell' could change the answer"):
        model = estimate_model(frame, discount=0.5)
    assert model.rewards == 1 and model.measures["fell"] == pytest.approx(1 / 3)


def test_a_typed_table_declares_measures_and_groups(tmp_path):
    path = tmp_path / "t.csv"
    text = (
        "discount: 0,5\nstate;action;next;p;Cost (EUR);Measure: QALY;time;group:ill\n"
        "a;go;b;1;1.250,5;0,5;0;no\nb;go;a;1;2;1,250;0;yes\n"
    )
    path.write_text(text)
    model = load(path)
    assert model.measures == {"cost": [[1250.5], [2]], "QALY": [[0.5], [1.25]], "time": [[0], [0]]}
    assert model.groups == {"ill": [False, True]}
    for old, new, message in ("1,250", "x", "line 4: 'x'"), (";time;", ";measure:QALY;", "same"):
        path.write_text(text.replace(old, new))
        with pytest.raises(FileError, match=message):
            load(path)


def test_a_column_that_cannot_be_a_measure_is_named():
    frame = FRAME.assign(qaly=[1, 2, "?", 4, 5])
    with pytest.warns(UserWarning, match="'qaly' could change the answer, but cannot be kept"):
        assert MDP.from_transitions(frame, **OPTIONS).measures == {}


def test_a_cost_edited_against_the_reward_is_reported():
    frame = CLINIC.to_frame()
    frame["cost"] *= 2
    with pytest.warns(UserWarning, match="'cost' could change the answer.*only 'reward'"):
        MDP.from_transitions(frame, **OPTIONS)


AWKWARD = ["reward", "cost", "state", "p", "episode", "=1+1", " a,b\n", "7", "probabilty", "x:y"]


@pytest.mark.parametrize("suffix", [".npz", ".csv", ".xlsx"])
@pytest.mark.parametrize(
    "change",
    [
        {},
        {"rewards": "qaly", "groups": {"ill": ["sick", "dead"], "=x": [], "1": "dead"}},
        {"rewards": {name: [0, n, 1] for n, name in enumerate(AWKWARD)}},
    ],
)
def test_measures_and_groups_read_back_equal(change, suffix, tmp_path):
    model = CLINIC.replace(**change)
    for each in model, model.replace(rewards={"cost": -1, "qaly": 100}):
        each.save(tmp_path / f"model{suffix}")
        assert load(tmp_path / f"model{suffix}") == each
        assert MDP.from_transitions(each.to_frame(), **OPTIONS).measures == each.measures
