"""Rules that are not functions of the state are refused, at a small cost to those that are."""

import random
from dataclasses import dataclass, field
from functools import cached_property
from types import SimpleNamespace

import numpy as np
import pytest

from mdp import MDP, POMDP, Game, ModelError
from planners import solve


def build(start, actions, outcomes, **options):
    return MDP.from_function(start, actions, outcomes, discount=0.9, **options)


def ring(state, action):
    return [((state + 1) % 100, 1, 0)]


def test_a_small_model_costs_two_calls_for_each_pair():
    calls = []
    build(0, ["a", "b"], lambda s, a: calls.append(s) or ring(s, a))
    assert len(calls) == 2 * 200


@pytest.mark.parametrize("rng", [random.Random(1), np.random.default_rng(1)])
def test_a_rare_draw_from_a_generator_inside_an_object_is_found(rng):
    env = SimpleNamespace(inner=SimpleNamespace(rng=rng))
    with pytest.raises(ModelError, match="answered differently"):
        build(0, [0], lambda s, a: [(s, 1, float(env.inner.rng.random() < 0.002))])


def test_random_actions_and_players_are_refused():
    rng = np.random.default_rng(0)
    with pytest.raises(ModelError, match=r"actions\(\) answered differently"):
        build(0, lambda s: [0, 1][: rng.integers(1, 3)], ring)
    with pytest.raises(ModelError, match=r"actions\(\) answered differently"):
        build(
            (0,),
            lambda s: np.c_[np.ones(len(s), bool), rng.random(len(s)) < 0.5],
            lambda s, a: [((s + 1) % 9, 1, 0)],
            action_labels="ab",
            batched=True,
        )
    with pytest.raises(ModelError, match=r"player\(\) answered differently"):
        Game.from_function(0, lambda s: rng.integers(2), [0], ring, discount=0.9)


@dataclass(unsafe_hash=True)
class Counter:
    n: int


class Node:
    def __init__(self):
        self.n = 0

    @cached_property
    def double(self):
        return 2 * self.n


@pytest.mark.parametrize("start", [Counter(0), Node()])
def test_a_state_changed_in_place_is_refused(start):
    def outcomes(state, action):
        state.n = min(state.n + 1, 3)
        yield state, 1, 1

    with pytest.raises(ModelError, match="changed a state in place"):
        build(start, [0], outcomes)


def test_one_object_given_as_every_next_state_is_refused():
    shared = Counter(0)

    def outcomes(state, action):
        for shared.n in (1, 2):
            yield shared, 0.5, 1

    with pytest.raises(ModelError, match="changed a state in place"):
        build(Counter(0), [0], outcomes)


def test_a_cache_inside_a_state_is_no_change():
    assert build(Node(), [0], lambda s, a: [(s, 1, s.double + 1)]).rewards == 1


@dataclass(frozen=True, slots=True)
class Walker:
    place: int
    extra: int = field(compare=False)


def test_equal_states_that_behave_differently_are_refused():
    def paid(state, step):
        yield Walker(min(state.place + step, 4), step), 1, state.extra

    def unpaid(state, step):
        yield Walker(min(state.place + step, 4), step), 1, 0

    with pytest.raises(ModelError, match="their actions or outcomes differ"):
        build(Walker(0, 1), [1, 2], paid)
    with pytest.raises(ModelError, match="another player moves in each"):
        Game.from_function(Walker(0, 1), lambda s: s.extra - 1, [1, 2], unpaid, discount=0.9)
    assert build(Walker(0, 1), [1, 2], unpaid).n_states == 5


def test_mirror_images_may_be_one_state():
    def outcomes(state, step):
        to = state.place * state.extra + step
        yield Walker(abs(to), -1 if to < 0 else 1), 1, abs(to) == 3, abs(to) == 3

    assert solve(build(Walker(0, 1), [-1, 1], outcomes)).start_value == pytest.approx(0.81)


def test_the_forms_of_a_sensor_function():
    model, shared = build(0, [0], ring), {}

    def refilled(state, action):
        shared.clear()
        shared[state % 2] = 1.0
        return shared

    expected = POMDP(model, lambda state, action: state % 2)
    assert POMDP(model, lambda state: state % 2) == POMDP(model, refilled) == expected
    with pytest.raises(ModelError, match=r"sensor\(next_state, action\)"):
        POMDP(model, lambda state, action, next_state: next_state)
