"""Models built from functions, by a search of the reachable states."""

from collections import namedtuple
from fractions import Fraction
from itertools import count, repeat
from random import Random

import numpy as np
import pytest

from mdp import MDP, ModelError, evaluate


def walk(state, action):
    yield state + action, 1.0, -1


def up_to_three(state):
    return [2, 1] if state < 3 else []


def test_it_equals_the_same_table_of_rows():
    rows = [(s, a, s + a, 1.0, -1) for s in range(3) for a in (1, 2)]
    listed = MDP.from_transitions(rows, discount=0.9, start=0, terminal=[3, 4])
    assert MDP.from_function(0, up_to_three, walk, discount=0.9) == listed


def test_labels_are_sorted_or_else_kept_as_first_seen():
    def ring(labels):
        def outcomes(state, action):
            return [(labels[(labels.index(state) + 1) % 3], 1, 0)]

        return MDP.from_function(labels[0], ["go"], outcomes, discount=0.5).state_labels

    assert ring(["c", "a", "b"]) == ["a", "b", "c"]
    assert ring(["c", 1, None]) == ["c", 1, None]


def test_action_labels_fix_the_order():
    model = MDP.from_function(0, up_to_three, walk, discount=1, action_labels=[2, 1])
    assert model.action_labels == [2, 1]
    assert model.outcomes.next_states()[:2].tolist() == [2, 1]
    with pytest.raises(ModelError, match="no action 1"):
        MDP.from_function(0, up_to_three, walk, discount=1, action_labels=[2])


def test_terminating_and_impossible_outcomes_are_not_expanded():
    table = {"in": [("in", Fraction(3, 4), 4), ("out", 0.25, -8, True), ("never", 0, 0)]}
    model = MDP.from_function("in", ["go"], lambda s, a: table[s], discount=0.5)
    assert (model.state_labels, model.terminal.tolist()) == (["in", "out"], [False, True])
    assert evaluate(lambda state: "go", model).mean == pytest.approx(1.6)


def test_termination_belongs_to_the_outcome_and_not_to_its_next_state():
    table = {0: [(1, 0.5, 0, True), (1, 0.5, 0, False)], 1: [(1, 1, 10, np.True_)]}
    model = MDP.from_function(0, ["go"], lambda s, a: table[s], discount=1)
    assert evaluate(lambda state: "go", model).values.tolist() == [5, 10]


def test_every_listed_start_is_explored():
    model = MDP.from_function({1: 0.25, 2: 0.75, 0: 0}, up_to_three, walk, discount=1)
    assert model.start.tolist() == [0, 0.25, 0.75, 0, 0]


def test_an_action_listed_twice_counts_once():
    model = MDP.from_function(0, lambda state: up_to_three(state) * 2, walk, discount=1)
    assert model == MDP.from_function(0, up_to_three, walk, discount=1)


@pytest.mark.parametrize(
    ("actions", "outcomes", "message"),
    [
        ([1], walk, "more than 50 states can be reached, such as 50"),
        (lambda s: count(), walk, r"actions\(0\) gives more than 1,000,000"),
        ([1], lambda s, a: repeat((0, 0.5, 0)), "state 0, action 1: .* more than 1,000,000"),
        ([1], lambda s, a: [(0, 0.9, 0)], "state 0, action 1: the probabilities sum to 0.9"),
        ([1], lambda s, a: [(0, 1, float("nan"))], "state 0, action 1: the reward is nan"),
        ([1], lambda s, a: [], "state 0, action 1: there is no outcome"),
        ([1], lambda s, a: None, "state 0, action 1: .* a list or a generator, not None"),
        ([1], lambda s, a: (0, 1.0, 0), r"list of \(next_state, probability, reward"),
        ([1], lambda s, a: [(1.0, "next", 0)], r"\(1.0, 'next', 0\) is not one"),
        ([1], lambda s, a: [(0, 1, "5")], r"state 0, action 1: .* \(0, 1, '5'\) is not one"),
        ([1], lambda s, a: [(0, 1, 0, "False")], "is not one"),
        ([1], lambda s, a: [([0, 1], 1, 0)], r"the state \[0, 1\] is not hashable"),
        (lambda s: "go", walk, "a list or a generator, not 'go'"),
        (lambda s: [[1]], walk, "actions must be hashable"),
        (lambda s: [], walk, "no start state has an action"),
    ],
)
def test_a_mistake_in_the_functions_is_named(actions, outcomes, message):
    with pytest.raises(ModelError, match=message):
        MDP.from_function(0, actions, outcomes, discount=0.9, max_states=50)


def test_a_users_own_error_keeps_its_type_and_says_where():
    with pytest.raises(ZeroDivisionError) as caught:
        MDP.from_function(2, ["go"], lambda s, a: [(s - 1, 1, 1 / s)], discount=0.9)
    assert caught.value.__notes__ == ["This happened in outcomes(), for state 0, action 'go'."]


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("part", range(3))
def test_a_function_that_samples_in_one_state_is_refused(part, seed):
    rng = np.random.default_rng(seed)

    def outcomes(state, action):
        coin = int(state == 7 and action == "bet" and rng.random() < 0.2)
        yield (state + 1 + coin * (part == 0)) % 20, 1, coin * (part == 1), coin * (part == 2)

    with pytest.raises(ModelError, match=r"state 7, action 'bet'.*from_simulator"):
        MDP.from_function(dict.fromkeys(range(20), 0.05), ["bet", "pass"], outcomes, discount=0.9)


def test_the_same_outcomes_in_another_order_are_accepted():
    rng, listed = Random(0), [(0, 0.1, 3), (1, 0.2, -1.5), (1, 0.7, 0, True)]
    model = MDP.from_function(0, [0], lambda s, a: rng.sample(listed, 3), discount=0.9)
    assert model.n_states == 2


@pytest.mark.parametrize(
    ("fields", "values"),
    [
        ("probability next_state reward done", (1, 1, -2, True)),
        ("terminated r p state", (True, -2, 1, 1)),
        ("next_state prob cost terminal", (1, 1, 2, True)),
        ("where likely gain over", (1, 1, -2, True)),
        ("next_state odds reward over", (1, 1, -2, True)),
    ],
)
def test_a_namedtuples_fields_are_read_by_name(fields, values):
    outcome = namedtuple("outcome", fields)(*values)
    expected = MDP.from_function(0, [0], lambda s, a: [(1, 1, -2, True)], discount=0.9)
    assert MDP.from_function(0, [0], lambda s, a: [outcome], discount=0.9) == expected


def test_a_fourth_field_of_numbers_is_not_taken_for_terminated():
    outcome = namedtuple("outcome", "next_state probability reward qaly")(0, 1, 2, 1)
    with pytest.raises(ModelError, match="'qaly', is not True or False"):
        MDP.from_function(0, [0], lambda s, a: [outcome], discount=0.9)


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize(
    ("fields", "values", "reward", "measures"),
    [
        ("cost qaly state probability", (2, 1, (0,), 1), -2, {"cost": 2, "qaly": 1}),
        ("next_state p reward costs", ((0,), 1, 3, 2), 3, {"reward": 3, "cost": 2}),
        ("next_state p r time note id", ((0,), 1, 3, 7, "ok", 5), 3, {"reward": 3, "time": 7}),
        ("next_state p r done sick", ((0,), 1, 3, False, True), 3, {"reward": 3, "sick": 1}),
        ("next_state p r done truncated", ((0,), 1, 3, False, False), 3, {}),
    ],
)
def test_other_fields_of_numbers_become_measures(fields, values, reward, measures, batched):
    outcome = namedtuple("outcome", fields)(*values)
    model = MDP.from_function((0,), [0], lambda s, a: [outcome], discount=0.9, batched=batched)
    assert model.rewards == reward
    assert {name: amounts.item() for name, amounts in model.measures.items()} == measures


@pytest.mark.parametrize(
    ("last", "message"), [("over", "name it terminated"), ("truncated", "time_limit")]
)
def test_another_field_that_may_end_the_episode_is_refused(last, message):
    outcome = namedtuple("outcome", f"next_state probability reward cost {last}")(0, 1, 2, 3, True)
    with pytest.raises(ModelError, match=message):
        MDP.from_function(0, [0], lambda s, a: [outcome], discount=0.9)


def test_a_field_that_is_missing_is_named():
    outcome = namedtuple("outcome", "probability where reward")(1, 0, 0)
    with pytest.raises(ModelError, match="do not name a next_state"):
        MDP.from_function(0, [0], lambda s, a: [outcome], discount=0.9)


def test_a_probability_that_rounds_below_zero_is_dropped():
    listed = [(0, 0.9, 1), (0, 0.1, 2), ("outside", 1 - 0.9 - 0.1, 0)]
    assert MDP.from_function(0, [0], lambda s, a: listed, discount=0.9).state_labels == [0]
