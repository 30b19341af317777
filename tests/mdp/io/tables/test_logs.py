import pickle
from collections import Counter, defaultdict

import numpy as np
import pandas as pd
import pytest

from mdp.errors import FileError, ModelError
from mdp.io.loading import estimate_model, load
from mdp.models.model import MDP
from planners import solve

LOG = [("a", "x", 1, "a"), ("a", "x", 3, "a"), ("a", "x", 8, "b"), ("b", "y", 0, "c")]


def test_estimates_match_counting_by_brute_force():
    rng = np.random.default_rng(0)
    log = rng.integers(0, [4, 3, 9, 4, 2], size=(600, 5)).tolist()
    tried, rewards = Counter(), defaultdict(list)
    for s, a, r, t, done in log:
        tried[s, a] += 1
        rewards[s, a, t, bool(done)].append(r)
    model = estimate_model(log, discount=0.9)
    assert dict(np.ndenumerate(model.counts)) == tried
    assert len(model.outcomes) == len(rewards)
    for s, a, t, probability, reward, done in model.to_frame().itertuples(index=False):
        seen = rewards[s, a, t, done]
        assert (probability, reward) == pytest.approx((len(seen) / tried[s, a], np.mean(seen)))


def test_untried_actions_and_dead_ends_are_reported():
    with pytest.warns(UserWarning) as caught:
        model = estimate_model(LOG, discount=0.9)
    assert [str(warning.message) for warning in caught] == [model.report]
    assert "4 logged transitions" in model.report
    assert "2, such as action 'y' in state 'a'. They are unavailable" in model.report
    assert "1, such as 'c'. They are terminal" in repr(model)
    assert model.untried.tolist() == [[False, True], [True, False], [False, False]]
    assert model.dead_ends.tolist() == model.terminal.tolist() == [False, False, True]
    assert model.rewards[0, 0] == pytest.approx(4)
    copy = pickle.loads(pickle.dumps(model.replace(discount=0.5)))
    assert (copy.report, copy.discount) == (model.report, 0.5)


def test_a_dead_end_that_may_be_a_misspelling_says_so():
    with pytest.warns(UserWarning, match="such as 'hihg'.* Did you mean 'high'"):
        estimate_model([("high", "go", 1, "hihg")], discount=0.9)


def test_a_state_known_to_end_episodes_is_not_a_dead_end():
    flagged = estimate_model([(0, 0, 0.1, 1, True)] * 3, discount=1)
    declared = estimate_model([(0, 0, 0.1, 1), (1, 0, 5, 0)], discount=1, terminal=[1])
    assert flagged == declared == MDP.from_transitions([(0, 0, 1, 1, 0.1, True)], discount=1)


def test_a_step_truncated_by_a_time_limit_does_not_terminate():
    frame = pd.DataFrame({"obs": 0, "act": 0, "rew": 1, "next_obs": 0, "done": [0, 1]})
    frame["truncated"] = frame["done"]
    assert not estimate_model(frame, discount=0.9).to_frame()["terminated"].any()
    both = frame.rename(columns={"done": "terminated"})
    assert estimate_model(both, discount=0.9).to_frame()["terminated"].any()


def test_a_count_column_stands_for_repeated_rows():
    frame = pd.DataFrame({"s": 0, "a": 0, "r": [0, 4], "sp": 0, "count": [3, 1]})
    model = estimate_model(frame, discount=0.9)
    assert (model.counts[0, 0], model.rewards[0, 0]) == (4, 1)
    with pytest.raises(ModelError, match="not a whole number"):
        estimate_model(frame.assign(count=0.5), discount=0.9)
    with pytest.raises(ModelError, match="a model and not a log"):
        estimate_model(frame.assign(prob=0.5), discount=0.9)


def test_load_knows_a_log_by_its_columns_and_always_reports(tmp_path):
    path = tmp_path / "log.csv"
    path.write_text("Run 7\nS;A;R;SP;weight\n1;1;0,5;2;9\n\n2;1;1;1;9\n")
    with pytest.warns(UserWarning, match=r"(?s)2 logged transitions in .*Measures: .*'weight'"):
        model = load(path, discount=0.9)
    assert model == estimate_model(path, discount=0.9)
    assert model.rewards.tolist() == [[0.5], [1]]


@pytest.mark.parametrize("delimiter", [" ", ","])
def test_a_log_that_numpy_saved(tmp_path, delimiter):
    log, path = np.array([[0, 0, 2.5, 1, 0], [1, 0, 1, 0, 1]]), tmp_path / "log.txt"
    np.savetxt(path, log, delimiter=delimiter, header=delimiter.join(["s", "a", "r", "sp", "done"]))
    assert estimate_model(path, discount=0.9) == estimate_model(log, discount=0.9)


def values_of(model):
    return dict(zip(model.state_labels, solve(model).values, strict=True))


@pytest.mark.filterwarnings("ignore:Estimated from")
@pytest.mark.parametrize("flags", [{"truncated": [0, 1]}, {"terminated": [0, 0]}])
def test_a_state_where_the_log_stops_is_no_free_exit(flags):
    log = {"s": ["a", "a"], "a": ["stay", "go"], "r": [-1, -2], "sp": ["a", "b"]} | flags
    assert values_of(estimate_model(log, discount=0.9)) == pytest.approx({"a": -10, "b": -20})
    with pytest.raises(ModelError, match="never leaves state 'b'"):
        estimate_model(log, discount=1)
    assert values_of(estimate_model(log, discount=1, terminal=["b"]))["a"] == pytest.approx(-2)


@pytest.mark.parametrize("kept", [["episode", "step"], ["episode"], ["step"], ["is_first"], []])
def test_the_start_is_where_the_episodes_start(kept):
    rows = [(s, 0, s + 1, 1, 1, s == 2) for s in range(3)]
    chain = MDP.from_transitions(rows, discount=1, start={0: 0.75, 1: 0.25})
    log = chain.sample(lambda state: 0, episodes=40, seed=0)
    share = (log["state"][log["step"] == 0] == 0).mean()
    log["is_first"] = log["step"] == 0
    log = log.drop(columns=[name for name in ("episode", "step", "is_first") if name not in kept])
    if {"step", "is_first"} & {*kept}:
        log = log.sample(frac=1, random_state=0)
    assert estimate_model(log, discount=1).start == pytest.approx([share, 1 - share, 0, 0])
    assert estimate_model(log, discount=1, start=2).start[2] == 1


def test_steps_in_no_order_start_uniformly():
    log = [(0, 0, 1, 1, False), (0, 0, 1, 1, False), (1, 0, 1, 2, True)]
    assert estimate_model(log, discount=1).start.tolist() == [0.5, 0.5, 0]


def test_a_dict_of_arrays_may_have_vector_observations():
    log = {
        "observations": np.array([[0, 0], [0, 1]]),
        "actions": np.zeros((2, 1), int),
        "rewards": np.array([1.0, 2.0]),
        "next_observations": np.array([[0, 1], [1, 1]]),
        "terminals": np.array([False, True]),
    }
    assert values_of(estimate_model(log, discount=0.5))[0, 0] == pytest.approx(2)
    with pytest.raises(ModelError, match="one value for each row"):
        estimate_model(log | {"rewards": [1]}, discount=0.5)


@pytest.mark.parametrize(
    ("header", "state", "missing"),
    [
        ("s,a,r,sp,done", "1", "NA"),
        ("s,a,r,sp,done", "1", "#N/A"),
        ('"s","a","r","sp","done"', '"x"', "NA"),
    ],
)
def test_a_missing_value_is_not_a_state(tmp_path, header, state, missing):
    path, rows = tmp_path / "log.csv", f"{state},0,1,{state},0\n{state},0,1,{missing},"
    path.write_text(f"{header}\n{rows}1\n")
    assert estimate_model(path, discount=0.9).n_states == 1
    path.write_text(f"{header}\n{rows}0\n")
    with pytest.raises(FileError, match=r"line 3: .* 'sp' is empty"):
        estimate_model(path, discount=0.9)
