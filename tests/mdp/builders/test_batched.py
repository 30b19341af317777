"""Models built from vectorised functions, with `batched=True`."""

from collections import namedtuple
from fractions import Fraction
from itertools import repeat
from types import SimpleNamespace

import numpy as np
import pytest

from examples import perishable_inventory
from mdp import MDP, Game, ModelError
from mdp.builders import batch_storage, rows


def batched(start, actions, outcomes, **options):
    return MDP.from_function(start, actions, outcomes, discount=0.9, batched=True, **options)


def walk(states, action):
    yield np.minimum(states + action, 5), 1.0, -1.0


@pytest.mark.parametrize("seed", range(24))
def test_the_model_equals_that_of_the_unbatched_builder(seed, monkeypatch):
    """Random graphs with repeats, terminations, masks, impossible outcomes and huge coordinates."""
    rng = np.random.default_rng(seed)
    n, d, branches = rng.choice([3, 40, 300]), rng.choice([1, 2, 7]), rng.integers(1, 12)
    points = np.unique(rng.integers(-50, 50, (n, d)) * rng.choice([1, 2**20, 2**57], d), axis=0)
    points = rng.permutation(points)
    number = {tuple(point): i for i, point in enumerate(points.tolist())}
    shape = len(points), 3, branches
    targets, ends = rng.integers(len(points), size=shape), rng.random(shape) < 0.1 * (seed % 3)
    probabilities = rng.random(shape) * ((rng.random(shape) < 0.7) | (np.arange(branches) == 0))
    probabilities /= probabilities.sum(axis=2, keepdims=True)
    rewards = np.where(probabilities > 0, rng.integers(2, size=shape) / 3, np.nan)
    mask = (rng.random(shape[:2]) < 0.6) | (np.arange(len(points)) == 0)[:, None]
    names, start = ["z", "x", "y"], dict(zip(number, (0.25, 0.75), strict=False))

    def one(state, action):
        at = number[state], names.index(action)
        reached = map(tuple, points[targets[at]].tolist())
        return zip(reached, probabilities[at], rewards[at], ends[at], strict=True)

    def find(states):
        return [number[tuple(state)] for state in states.tolist()]

    def many(states, action):
        at = find(states), names.index(action)
        assert mask[at].all()
        reached = points[targets[at].T]
        return zip(reached, probabilities[at].T, rewards[at].T, ends[at].T, strict=True)

    def offered(state):
        return [name for name, can in zip(names, mask[number[state]], strict=True) if can]

    plain = MDP.from_function(start, offered, one, discount=0.9, action_labels=names)
    for name in ("batch_storage", "batched"):
        monkeypatch.setattr(f"mdp.builders.{name}.BATCH_SIZE", 16)
    monkeypatch.setattr(batch_storage, "_LARGEST_BLOCK", 100)
    monkeypatch.setattr(rows, "_CHUNK_SIZE", 50)
    assert batched(start, lambda states: mask[find(states)], many, action_labels=names) == plain


def test_the_inventory_is_the_one_that_selling_unit_by_unit_gives():
    def day(stock, order):
        for demand, probability in enumerate(perishable_inventory.PROBABILITIES):
            new, old, unmet = *stock, 0
            for _ in range(demand):
                new, old, unmet = (
                    (new, old - 1, 0) if old else (new - 1, 0, 0) if new else (0, 0, unmet + 1)
                )
            yield (order, new), probability, -(3 * order + 5 * unmet + 7 * old + new)

    model = perishable_inventory.inventory(2)
    assert model.n_states == 100
    assert model == MDP.from_function((0, 0), range(10), day, discount=0.99)


@pytest.mark.parametrize(
    "step",
    [
        lambda s: (np.minimum(s[:, 0] + 1, 5), 7),
        lambda s: np.minimum(s + np.array([1.0, 0]), 7) - (s == 5),
        lambda s: np.asfortranarray(np.minimum(s + np.array([1, 0]), (5, 7))).astype(np.uint8),
        lambda s: [(min(x + 1, 5), y) for x, y in s.tolist()],
    ],
)
def test_next_states_in_any_form(step):
    start = {(0, 7): 0.5, (3, 7): 0.5}  # As many states as coordinates, which must not confuse.
    model = batched(start, ["go"], lambda s, a: [(step(s), Fraction(1), s[:, :1])])
    assert model.state_labels == [(x, 7) for x in range(6)]
    assert model.outcomes.next_states().tolist() == [1, 2, 3, 4, 5, 5]
    assert model.rewards.ravel().tolist() == list(range(6))


def test_scalars_and_outcomes_of_probability_zero():
    def outcomes(states, action):
        level = states[:, 0]
        yield np.where(level < 2, level + 1, np.nan), 0.5 * (level < 2), 1
        yield -1, np.where(level < 2, 0.5, 1), 2, True
        yield 99, 1 - 0.9 - 0.1, np.inf

    model = batched((0,), ["go"], outcomes)
    assert model.state_labels == [(-1,), (0,), (1,), (2,)]
    assert model.terminal.tolist() == [True, False, False, False]
    assert model.rewards.ravel().tolist() == [0, 1.5, 1.5, 2]


def test_the_functions_may_change_and_reuse_their_arrays():
    def outcomes(states, action):
        for _ in range(2):
            states += action
            np.minimum(states, 5, out=states)
            yield states, 0.5, 0

    def plain(state, action):
        return [((min(state[0] + k * action, 5),), 0.5, 0) for k in (1, 2)]

    assert batched((0,), [2, 1], outcomes) == MDP.from_function((0,), [2, 1], plain, discount=0.9)


def test_fields_are_read_by_name():
    outcome = namedtuple("outcome", "probability cost next_states")
    named = batched((0,), [1], lambda s, a: [outcome(1, np.ones(len(s)), np.minimum(s + a, 5))])
    assert named == batched((0,), [1], walk)


RNG = np.random.default_rng(0)
EVERY = {(x,): 0.125 for x in range(8)}
AT = r"state \(3,\), action 'go': "


@pytest.mark.parametrize(
    ("outcomes", "message"),
    [
        (lambda s, a: [(s, 1 - 0.1 * (s == 3), 0)], AT + "the probabilities sum to 0.9"),
        (lambda s, a: [(s, 1.0 * (s != 3), 0)], AT + "there is no outcome"),
        (lambda s, a: [(s, np.where(s == 3, -1, 1), 0)], AT + "-1.0 is not a probability"),
        (lambda s, a: [(s, np.where(s == 3, np.nan, 1), 0)], AT + "nan is not a probability"),
        (lambda s, a: [(s, 1, np.where(s == 3, np.inf, 0))], AT + "the reward is inf"),
        (lambda s, a: [(s + 0.5 * (s == 3), 1, 0)], AT + ".* 3.5, which is not a whole"),
        (lambda s, a: [(s + 1e17 * (s == 3), 1, 0)], AT + ".* too large"),
        (lambda s, a: [(s, 1, 0, 2 * (s == 3))], AT + "in terminated, 2 is neither"),
        (lambda s, a: [(s + 9 * (s >= 3), 1, 0)], r"action 'go': more than 50 states"),
        (lambda s, a: [(np.c_[s, s], 1, 0)], r"next_states must have shape \(1, 1\)"),
        (lambda s, a: [(s, np.ones(3), 0)], "probabilities must be one number or have shape"),
        (lambda s, a: [(s, "1", 0)], "probabilities must be an array of numbers"),
        (lambda s, a: [(s, 1, None)], "rewards must be an array of numbers"),
        (lambda s, a: (s, 1, 0), "must yield, or give a list of"),
        (lambda s, a: None, "a list or a generator, not None"),
        (lambda s, a: [], "there is no outcome"),
        (lambda s, a: repeat((s, 0, 0)), "gives more than"),
    ],
)
def test_a_mistake_is_named_with_its_state_and_action(outcomes, message, monkeypatch):
    monkeypatch.setattr("mdp.builders.user_functions.MAX_BRANCHES", 100)
    with pytest.raises(ModelError, match=message):
        batched(EVERY, ["go"], outcomes, max_states=50)


@pytest.mark.parametrize(
    ("start", "actions", "labels", "message"),
    [
        (0, [1], None, r"such as \(0,\)"),
        ((np.nan,), [1], None, "64-bit integers"),
        ((2**63,), [1], None, "64-bit integers"),
        ({(0,): 0.5, (0, 1): 0.5}, [1], None, r"The start \(0, 1\)"),
        ({(0,): 0.5}, [1], None, "start probabilities sum to 0.5"),
        ((0,), [], None, "no start state has an action"),
        ((0,), [1], [2], "no action 1"),
        ((0,), lambda s: s < 0, [1], "no start state has an action"),
        ((0,), lambda s: s < 3, None, "pass action_labels"),
        ((0,), lambda s: [0, 1], [0, 1], r"state \(0,\): actions\(\) must give a mask"),
    ],
)
def test_a_mistake_in_the_start_or_the_actions_is_named(start, actions, labels, message):
    with pytest.raises(ModelError, match=message):
        batched(start, actions, walk, action_labels=labels)


def test_a_users_own_error_is_traced_to_its_state():
    with pytest.raises(IndexError) as caught:
        batched(EVERY, ["go"], lambda s, a: [(s, 1, np.zeros(6)[s])])
    assert caught.value.__notes__ == ["This happened in outcomes(), for state (6,), action 'go'."]


def test_ctrl_c_stops_it_at_once():
    calls = []

    def interrupted(states, action):
        calls.append(action)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        batched(EVERY, ["go", "stay"], interrupted)
    assert calls == ["go"]


def test_it_is_refused_before_memory_runs_out(monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=10**7))
    with pytest.raises(ValueError, match=r"Continuing from [\d,]+ states .* GB of memory"):
        batched((1,), range(100), lambda s, a: [(2 * s + a, 1, 0)], max_states=10**9)


@pytest.mark.parametrize(
    "outcomes",
    [
        lambda s, a: [(s, 1, RNG.integers(2))],
        lambda s, a: [(RNG.integers(8, size=len(s)), 1, 0)],
        lambda s, a: [(s, 1, s.mean())],  # A row's outcome must not depend on the other rows.
    ],
)
def test_a_function_whose_results_vary_is_refused(outcomes):
    with pytest.raises(ModelError, match=r"answered differently.*from_simulator"):
        batched(EVERY, ["go"], outcomes)


def test_a_batched_game_may_have_real_valued_states():
    def move(states, action):
        yield states + 0.5, 1, action, states[:, 0] >= 0.5

    game = Game.from_function((0.0,), lambda s: s[:, 0] > 0, [1, 2], move, discount=1, batched=True)
    assert game.players[:2].tolist() == [0, 1]
