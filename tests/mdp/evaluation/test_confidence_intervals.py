"""Student's t interval for a mean."""

import numpy as np
from scipy import stats

from mdp._utils.statistics import mean_interval


def test_the_interval_is_students():
    assert np.allclose(mean_interval([0, 0, 0, 10, 10]), (4, -2.80, 10.80), atol=0.005)


def test_one_sample_has_no_interval_and_equal_ones_have_no_width():
    assert np.array_equal(mean_interval([3.0]), (3, np.nan, np.nan), equal_nan=True)
    assert mean_interval([0.1] * 7) == (0.1, 0.1, 0.1)
    assert mean_interval([1, -np.inf])[0] == -np.inf


def test_missing_samples_are_skipped_column_by_column():
    samples = np.random.default_rng(0).normal(size=(6, 3))
    samples[:2, 1] = samples[:, 2] = np.nan
    mean, low, high = mean_interval(samples, skip_nan=True)
    for column, present in enumerate([samples[:, 0], samples[2:, 1]]):
        expected = stats.ttest_1samp(present, 0).confidence_interval()
        assert np.allclose([mean[column], low[column], high[column]], [present.mean(), *expected])
    assert np.isnan(mean[2])
    assert np.isnan(mean_interval(samples)[0][1])
