"""The confidence interval for a mean: its known special cases, and its coverage."""

import numpy as np
import pytest
from scipy import stats

from mdp._utils.statistics import mean_interval

DISTRIBUTIONS = {
    "normal": (lambda rng, size: rng.normal(size=size), 0.0),
    "skewed": (lambda rng, size: rng.lognormal(size=size), np.exp(0.5)),
    "two peaks": (lambda rng, size: rng.binomial(1, 0.9, size) + rng.normal(0, 0.02, size), 0.9),
    "rare": (lambda rng, size: rng.normal(size=size) - 50 * rng.binomial(1, 0.04, size), -2.0),
}


@pytest.mark.parametrize("successes", [0, 1, 30, 100])
def test_for_two_values_the_interval_is_clopper_and_pearsons(successes):
    _, *interval = mean_interval(np.arange(100) < successes, bounds=(0, 1))
    assert np.allclose(interval, stats.binomtest(successes, 100).proportion_ci())


def test_the_ends_are_quantiles_of_the_randomly_weighted_mean():
    rng = np.random.default_rng(0)
    samples, weights = rng.beta(1, 4, 30), rng.dirichlet(np.ones(31), 50_000)
    low = np.quantile(weights @ np.r_[samples, 0], 0.025)
    high = np.quantile(weights @ np.r_[samples, 1], 0.975)
    assert np.allclose(mean_interval(samples, bounds=(0, 1))[1:], (low, high), atol=0.006)


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_it_covers_and_is_not_much_wider_than_students(name):
    draw, truth = DISTRIBUTIONS[name]
    samples = draw(np.random.default_rng(0), (100, 2000))
    _, low, high = mean_interval(samples)
    assert np.mean((low <= truth) & (truth <= high)) >= 0.94
    assert np.median((high - low) / (2 * 1.984 * stats.sem(samples))) < 1.35


@pytest.mark.parametrize("n", [3, 10, 30])
@pytest.mark.parametrize("failing", [0.02, 0.2, 0.5])
def test_with_bounds_it_covers_from_few_samples(n, failing):
    rng = np.random.default_rng(0)
    samples = np.where(rng.random((n, 2000)) < failing, 0.9, rng.uniform(0, 0.02, (n, 2000)))
    truth = 0.9 * failing + 0.01 * (1 - failing)
    _, low, high = mean_interval(samples, bounds=(0, 1))
    assert np.mean((low <= truth) & (truth <= high)) >= 0.95
    assert low.min() >= 0 and high.max() <= 1


def test_extremes_replace_remote_bounds():
    assert mean_interval([0.0] * 100, bounds=(0, 1e9), extremes=(0, 1))[2] < 0.04


def test_a_few_samples_have_at_least_students_interval():
    assert np.allclose(mean_interval([0, 0, 0, 10, 10]), (4, -2.80, 10.80), atol=0.005)


def test_one_sample_has_no_interval_and_equal_ones_have_no_width():
    assert np.array_equal(mean_interval([3.0]), (3, np.nan, np.nan), equal_nan=True)
    assert mean_interval([0.1] * 7) == (0.1, 0.1, 0.1)
    assert mean_interval([1, -np.inf])[0] == -np.inf


def test_missing_samples_are_skipped_column_by_column():
    samples = np.random.default_rng(0).normal(size=(12, 3))
    samples[:4, 1] = samples[:, 2] = np.nan
    table = np.array(mean_interval(samples, skip_nan=True))
    for column, present in enumerate([samples[:, 0], samples[4:, 1]]):
        assert np.allclose(table[:, column], mean_interval(present))
    assert np.isnan(table[:, 2]).all()
    assert np.isnan(mean_interval(samples)[0][1])
