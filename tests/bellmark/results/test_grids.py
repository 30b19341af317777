"""Several problems, grids of settings, and the coverage of their intervals."""

import itertools

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats

import bellmark
from bellmark import compare, sweep
from bellmark.results.aggregates import interquartile_mean, stratified_bootstrap
from mdp import MDP


def bet(prize=1.0):
    """One decision, between nothing and the prize. Random play's regret is half of it."""
    return MDP.from_transitions([(0, 0, 1, 1, 0, True), (0, 1, 1, 1, prize, True)], discount=1)


def failing(share):
    return np.array([[share, 1 - share], [0, 0]])


def scripted(shares):
    return lambda problem, *, seed: failing(shares[problem.rewards.max()][seed])


A = {1: [0, 0.1, 0.2, 0.9], 100: [0, 0, 0.3, 0.4]}
B = {1: [0, 0.5, 0.5, 0.6], 100: [0.3, 0.1, 1, 0]}
PROBLEMS = {"small": bet(1), "10": bet(100)}


@pytest.fixture(scope="module")
def several():
    return compare(PROBLEMS, {"a": scripted(A), "b": scripted(B)}, seeds=4)


def test_regret_is_a_share_of_random_plays(several):
    shares = np.sort(2 * np.ravel(list(A.values())))
    row = several.aggregate.loc["a"]
    assert (row["iqm"], row["mean"]) == pytest.approx((shares[2:6].mean(), shares.mean()))
    assert 0 <= row["iqm_low"] < row["iqm"] < row["iqm_high"] <= 2
    assert list(several.aggregate.loc["random"][1:]) == [1, 1, 1, 1]
    assert several.over == "problem" and list(several.runs["problem"].unique()) == list(PROBLEMS)
    profile = several.profile[several.profile["method"] == "a"]
    assert list(profile["fraction"]) == [np.mean(shares <= x) for x in profile["threshold"]]


def test_the_probability_of_improvement_is_mann_whitneys(several):
    expected = np.mean([stats.mannwhitneyu(B[key], A[key]).statistic / 16 for key in A])
    found = several.improvement.set_index(["method", "over"])["probability"]
    assert (found["a", "b"], found["b", "a"]) == pytest.approx((expected, 1 - expected))


def test_the_bootstrap_keeps_the_problems_apart():
    constant = [np.zeros(5), np.ones(5)]
    assert stratified_bootstrap(interquartile_mean, constant) == (0.5, 0.5, 0.5)
    assert np.isnan(stratified_bootstrap(interquartile_mean, [np.zeros(1), np.ones(5)])[1:]).all()


def test_a_problem_with_no_regret_is_named_and_left_out():
    problems = {"bet": bet(), "car": "MountainCar-v0"}
    options = {"horizon": {"car": 3}, "episodes": 1, "seeds": 2}
    result = compare(problems, {"one": lambda state: 1}, **options)
    assert result.aggregate.loc["one", "iqm"] == 0 and "leaves out car" in str(result)
    assert result.improvement["probability"][0] == 0.75  # A win and a tie.
    with pytest.raises(ValueError, match="Did you mean 'car'"):
        compare(problems, "random", steps={"carr": 1})


def test_several_problems_have_a_report_each_and_load_and_grow(tmp_path):
    methods = {"a": scripted(A), "b": scripted(B)}
    compare({"small": bet(1)}, methods, seeds=2, out=tmp_path)
    result, loaded = compare(PROBLEMS, methods, seeds=2, out=tmp_path), bellmark.load(tmp_path)
    for name in ("runs", "aggregate", "improvement", "profile"):
        pd.testing.assert_frame_equal(getattr(loaded, name), getattr(result, name))
    assert "Performance profile" in (page := result.report.read_text("utf-8"))
    assert 'href="./problem%3D10/report.html"' in page and result.comparisons[1].report.exists()


@pytest.mark.usefixtures("no_pictures")
def test_a_grid_runs_each_combination_once(tmp_path):
    calls = []

    def product(problem, *, seed, x=0, y=0):
        calls.append((x, y, seed, problem.rewards.max()))
        return failing(x * y)

    over = {"prize": [1, 4], "a.x": [0.5, 1], "a.y": [0.2, 0.1]}
    result = sweep(bet, {"a": product, "b": product}, over=over, seeds=2, out=tmp_path)
    assert len(calls) == len(set(calls)) == 2 * 2 * (4 + 1)
    rows = result.summary[result.summary["method"] == "a"]
    assert list(rows["regret"]) == pytest.approx(
        list(map(np.prod, itertools.product(*over.values())))
    )
    assert result.over == tuple(over)
    assert np.allclose(result.best[[*over, "regret"]], [[1, 0.5, 0.1, 0.05], [4, 0.5, 0.1, 0.2]])
    assert repr(bellmark.load(tmp_path)) == repr(result)
    ax = result.plot(against="a.y", ax=Figure().subplots())
    assert np.allclose(ax.lines[0].get_xydata(), [[0.1, 0.05], [0.2, 0.1]])


def test_the_best_settings_score_is_from_seeds_that_did_not_choose_it():
    shares = {"lucky": [0, 0, 0.8, 0.6], "steady": [0.1] * 4, "crashes": [0, None, 0, 0]}

    def learner(problem, *, seed, kind):
        return failing(shares[kind][seed])

    best = sweep(bet(), {"a": learner}, over={"a.kind": shares}, seeds=4).best.iloc[0]
    assert (best["a.kind"], best["seeds"], best["regret"]) == ("lucky", 2, pytest.approx(0.7))
    assert sweep(bet(), {"a": learner}, over={"a.kind": ["lucky"]}, seeds=1).best is None


def test_on_a_classic_env_an_interval_stays_within_the_possible_returns():
    def balances_on_one_seed(problem, *, seed):
        return lambda x: int(x[2] + x[3] > 0) * (seed == 0)

    result = compare("CartPole-v1", {"a": balances_on_one_seed}, seeds=3, horizon=40, episodes=1)
    assert list(result.summary.loc["a", ["value_low", "value_high"]]) == [0, 40]


@pytest.mark.parametrize("seeds", [3, 10, 30])
@pytest.mark.parametrize(
    ("draw", "mean"),
    [
        (lambda rng, size: rng.beta(0.3, 3, size), 1 / 11),
        (lambda rng, size: np.where(rng.random(size) < 0.2, 0.5, 0), 0.1),
        (lambda rng, size: np.where(rng.random(size) < 0.8, 0.5, 0), 0.4),
    ],
    ids=["skewed", "sometimes fails", "sometimes succeeds"],
)
def test_intervals_cover_and_stay_in_range(several, draw, mean, seeds):
    regrets = draw(np.random.default_rng(0), (seeds, 2000))
    _, low, high = several.comparisons[0]._intervals("a", "regret", regrets)
    assert np.mean((low <= mean) & (mean <= high)) >= 0.95
    assert low.min() >= 0 and high.max() <= 1
