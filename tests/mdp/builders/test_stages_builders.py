"""`then=` in every builder: its errors, real-valued fields, files and plots."""

import random
from collections import Counter, namedtuple

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

from mdp import MDP, POMDP, FileError, Game, ModelError, load, plot
from mdp.io import kinds
from mdp.io.archive import write_archive
from mdp.io.models import pack_model
from planners import solve
from tests.support.stages import RandomStages

State = namedtuple("State", "wealth shock")
GRID = np.linspace(-1, 2, 31)


def build(*then, batched=False, **options):
    def decide(state, action):
        yield (action, 7), 1, 0

    return MDP.from_function(
        (0,), [1, 2], decide, then=then, discount=0.5, batched=batched, **options
    )


def stay(post):
    yield post, 1, 0


def finish(post):
    yield (0,), 1, 1


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize(
    ("stage", "message"),
    [
        (lambda post: [((0,), 0.5, 0)], "the probabilities sum to 0.5"),
        (lambda post: [((0,), 1, np.inf)], "the reward is inf"),
        (lambda post: [], "there is no outcome"),
        (lambda post: [((0,), 1)], r"then\[1\]\(\) must"),
    ],
)
def test_an_error_names_the_stage_and_the_post_decision_state(stage, message, batched):
    with pytest.raises(
        ModelError, match=rf"stage then\[1\], post-decision state \(1, 7\): {message}"
    ):
        build(stay, stage, batched=batched)


@pytest.mark.parametrize("batched", [False, True])
def test_other_mistakes_are_named(batched):
    with pytest.raises(ZeroDivisionError) as caught:
        build(lambda post: [1 / 0], batched=batched)
    assert "then[0], post-decision state (1, 7)" in caught.value.__notes__[0]
    with pytest.raises(ModelError, match=r"then\[0\]\(\) answered differently"):
        build(lambda post: [((0,), 1, random.random())], batched=batched)
    with pytest.raises(ModelError, match=r"more than 1 post-decision states of then\[0\]"):
        build(finish, batched=batched, max_states=1)
    with pytest.raises(TypeError, match="then must be a function"):
        build(np.eye(2), batched=batched)


def test_a_batched_ending_must_be_in_a_state():
    with pytest.raises(ModelError, match="its next state must be a state, of 1 numbers"):
        build(lambda post: [(post, 1, 0, True)], finish, batched=True)


@pytest.mark.parametrize("batched", [False, True])
def test_stages_that_are_never_reached_are_left_out(batched):
    model = build(lambda post: [((5,), 1, 3, True)], finish, batched=batched)
    assert model.transitions((0,), 1) == [((5,), 1, 3, True)]
    assert_allclose(solve(model).values, [3, 0])


def test_a_stage_is_explored_once_for_each_post_decision_state():
    calls = Counter()

    def shock(level):
        calls[level] += 1
        return [(level + k, 0.02, 0) for k in range(50)]

    MDP.from_function(0, range(40), lambda s, a: [(a * 3, 1, 0)], then=shock, discount=0.5)
    assert max(calls.values()) <= 3  # Some are repeated, to check that they do not sample.


def test_every_layout_of_arrays_gives_the_product():
    rng = np.random.default_rng(0)
    first, rewards = rng.dirichlet(np.ones(5), (3, 2)), rng.random((3, 2, 5))
    then = [rng.dirichlet(np.ones(4), 5), sp.csr_array(rng.dirichlet(np.ones(3), 4))]
    options = {"discount": 0.9, "terminal": [2]}
    flat = MDP.from_arrays(
        first @ then[0] @ then[1].toarray(),
        (first * rewards).sum(2),
        layout="state_first",
        **options,
    )
    for arrange, layout in [
        (lambda x: x, "state_first"),
        (lambda x: x.transpose(1, 0, 2), "action_first"),
        (lambda x: x.transpose(0, 2, 1), "action_last"),
        (lambda x: sp.csr_array(x.reshape(6, 5)), None),
        (lambda x: [sp.csr_array(x[:, a]) for a in range(2)], None),
    ]:
        model = MDP.from_arrays(
            arrange(first), arrange(rewards), then=then, layout=layout, **options
        )
        assert_allclose(solve(model).values, solve(flat).values, atol=2e-6)


@pytest.mark.parametrize(
    ("then", "message"),
    [
        (np.full((2, 2), 0.5), r"leads to 3 post-decision states, but then\[0\] has 2 rows"),
        (np.full((3, 3), 1 / 3), r"must be \(S\*A, P\), where then's last matrix gives S = 3"),
        ([[1, 0], [0.5, 0.4], [0, 1]], r"then\[0\], post-decision state 1: .* sum to 0.9"),
        (pd.DataFrame(np.full((3, 2), 0.5)), "give every stage of then as a frame"),
        (np.ones(3), "must be a matrix"),
    ],
)
def test_a_mistake_in_arrays_is_named(then, message):
    with pytest.raises(ModelError, match=message):
        MDP.from_arrays(sp.csr_array(np.eye(3)[[0, 1, 0, 2]]), np.ones(2), then=then, discount=0.9)


def shuffled(frame, rng):
    return frame.iloc[rng.permutation(len(frame)), rng.permutation(frame.shape[1])]


@pytest.mark.parametrize("by_action", [False, True])
@pytest.mark.parametrize("by_outcome", [False, True])
@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize(
    ("states", "posts"),
    [("abc", "vwxyz"), ("abc", "cab"), ([0, 1, 2], [2, 0, 1]), ([3, 4, 5], [2, 3, 4, 5])],
)
def test_frames_are_matched_by_label(states, posts, named, by_outcome, by_action):
    rng, states, posts, actions = np.random.default_rng(0), [*states], [*posts], ["wait", "order"]
    pairs = pd.MultiIndex.from_product([states, actions])
    first = pd.DataFrame(rng.dirichlet(np.ones(len(posts)), 6), pairs, posts)
    rewards = pd.DataFrame(rng.random(first.shape), pairs, posts)
    shock = pd.DataFrame(rng.dirichlet(np.ones(2), len(posts)), posts, ["low", "high"])
    last = pd.DataFrame(rng.dirichlet(np.ones(3), 2), ["low", "high"], states)
    expected, product = (first * rewards).sum(axis=1), first @ shock @ last
    values = pd.Series(0.0, states)
    for _ in range(60):
        values = (expected + 0.5 * product @ values).groupby(level=0).max()

    def given(frame):
        if by_action:
            return {action: shuffled(frame.xs(action, level=1), rng) for action in actions}
        return shuffled(frame, rng)

    model = MDP.from_arrays(
        given(first),
        given(rewards) if by_outcome else shuffled(expected.unstack(), rng),
        then=[shuffled(shock, rng), shuffled(last, rng)],
        discount=0.5,
        start=states[1],
        **({"state_labels": states, "action_labels": actions} if named else {}),
    )
    assert solve(model).start_value == pytest.approx(values[states[1]], abs=1e-6)
    if named:
        assert_allclose(solve(model).values, values[states], atol=1e-6)


@pytest.mark.parametrize(
    ("rows", "columns", "message"),
    [("xz", "ab", "post-decision state 'z'"), ("x", "ab", "'y'"), ("xy", "ac", "state 'c'")],
)
def test_frames_whose_labels_differ_are_refused(rows, columns, message):
    first = {"go": pd.DataFrame(np.eye(2), ["a", "b"], ["x", "y"])}
    with pytest.raises(ModelError, match=message):
        MDP.from_arrays(first, [1, 2], then=pd.DataFrame(0.5, [*rows], [*columns]), discount=0.5)


def test_frames_without_labels_are_read_by_position():
    first = {a: pd.DataFrame(np.eye(4)[[a, 3]]) for a in range(3)}
    shock = pd.DataFrame([[1, 0], [0.5, 0.5], [0.2, 0.8], [0, 1]])
    model = MDP.from_arrays(first, [0, 1], then=shock, discount=0.5)
    assert_allclose(solve(model).values, [0.8 / 0.9, 2], atol=1e-6)
    by_state = {s: pd.DataFrame([first[a].iloc[s].to_numpy() for a in first]) for s in range(2)}
    same = MDP.from_arrays(by_state, [0, 1], then=shock, layout="state_first", discount=0.5)
    assert_allclose(solve(same).q_values, solve(model).q_values)
    by_outcome = MDP.from_arrays(first, list(first.values()), then=shock, discount=0.5)
    assert (by_outcome.rewards == 1).all()
    with pytest.raises(ModelError, match=r"last matrix gives S = 3, not \(3, 2, 4\)"):
        MDP.from_arrays(first, [0, 1], then=pd.DataFrame(np.full((4, 3), 1 / 3)), discount=0.5)


def test_rewards_by_next_state_are_refused_beside_post_decision_states():
    decide, shock = np.full((2, 2, 3), 1 / 3), np.full((3, 2), 0.5)
    with pytest.raises(ModelError, match="lead to 3 post-decision states, but rewards are for 2"):
        MDP.from_arrays(decide, np.ones((2, 2, 2)), then=shock, layout="state_first", discount=0.9)


def savings(batched=True):
    def save(x, saved):
        wealth, shock = np.transpose(x)
        yield (saved, shock), 1, -((wealth + shock - saved) ** 2)

    def draw(x):
        return [((np.transpose(x)[0], shock), 0.5, 0) for shock in (0, 1)]

    return MDP.from_function(State(-0.0, 0), GRID, save, then=draw, discount=0.5, batched=batched)


def test_real_fields_reach_labels_tables_and_files(tmp_path):
    model = savings()
    assert model.state_labels == savings(batched=False).state_labels
    assert_allclose(solve(model).values, solve(savings(batched=False)).values)
    table = solve(model).to_frame()
    assert table["wealth"].tolist() == GRID.repeat(2).tolist()
    assert table["shock"].dtype.kind == "i"
    model.save(tmp_path / "savings.npz")
    assert load(tmp_path / "savings.npz") == model
    with pytest.raises(ModelError, match=r"state \(0.5,\), action 1: .* nan, which is not finite"):
        MDP.from_function((0.5,), [1], lambda x, a: [(x * np.nan, 1, 0)], discount=0, batched=True)


def test_a_policy_over_a_numeric_field_is_drawn_as_curves():
    plt.switch_backend("agg")
    model = savings()
    solution = solve(model)
    ax = plot.policy(solution.policy, model)
    assert ax.get_xlabel() == "wealth"
    assert [x.get_text() for x in ax.get_legend().get_texts()] == ["shock = 0", "shock = 1"]
    assert_allclose(ax.lines[1].get_data(), [GRID, GRID[solution.policy.actions[1::2]]])
    assert_allclose(plot.values(solution, model).lines[0].get_ydata(), solution.values[::2])
    plt.close("all")


@pytest.mark.parametrize("seed", range(3))
def test_stages_are_saved(seed, tmp_path):
    model = RandomStages(seed).staged(0.9)
    model.save(tmp_path / "model.npz")
    assert len(load(tmp_path / "model.npz").outcomes.stages) == len(model.outcomes.stages) > 1
    assert load(tmp_path / "model.npz") == model


def test_a_stored_stage_that_leads_elsewhere_is_refused(tmp_path):
    header, arrays = pack_model(build(stay, finish))
    arrays["stages/1/next_states"] = np.zeros_like(arrays["stages/1/next_states"])
    write_archive(tmp_path / "model.npz", kinds.MODEL, header, arrays)
    with pytest.raises(FileError, match="leads neither to the next stage nor to the end"):
        load(tmp_path / "model.npz")


def test_a_dict_of_arrays_has_no_labels_for_post_decision_states():
    first, shock = {"go": np.eye(2)}, pd.DataFrame([[0, 1], [1, 0]], ["y", "x"], ["a", "b"])
    model = MDP.from_arrays(first, [1, 2], then=shock.to_numpy(), discount=0.5)
    assert model.transitions(0, "go")[0].next_state == 1
    with pytest.raises(ModelError, match="give every stage of then as a frame"):
        MDP.from_arrays(first, [1, 2], then=shock, discount=0.5)


def test_a_saved_game_or_pomdp_keeps_its_stages(tmp_path):
    model = build(stay, finish)
    for problem in Game(model, [0]), POMDP(model, np.eye(1)):
        problem.save(tmp_path / "saved.npz")
        loaded = load(tmp_path / "saved.npz")
        assert loaded == problem and len(loaded.model.outcomes.stages) == 3
