"""Intervals are over seeds, and methods are told apart only on evidence."""

import numpy as np
import pytest
from scipy import stats

from bellmark.formatting import format_number, format_percent
from bellmark.results.frames import differ_significantly, indistinguishable_groups


def test_significance_needs_a_paired_t_test_and_loses_little_of_its_power():
    rng, verdicts, by_t_test = np.random.default_rng(0), [], []
    for _ in range(100):
        shared = rng.normal(0, 10, 6)
        first, second = shared + rng.normal(size=6), shared + rng.normal(1, 1, size=6)
        verdict = differ_significantly(first, second, tolerance=0, deterministic=False)
        by_t_test.append(stats.ttest_rel(first, second).pvalue < 0.05)
        assert verdict <= by_t_test[-1]
        verdicts.append(verdict)
    assert 0 < 0.8 * sum(by_t_test) <= sum(verdicts) < 100


@pytest.mark.parametrize(
    ("first", "second", "deterministic", "apart"),
    [
        ([1], [0], False, False),
        ([1], [0], True, True),
        ([1, 1], [1 + 1e-9, 1 + 1e-9], False, False),
        ([-np.inf] * 3, [-np.inf] * 3, False, False),
        ([-np.inf] * 3, [0, 1, 2], False, True),
        ([-np.inf, 5, 5], [0, 1, 2], False, False),
    ],
)
def test_significance_at_the_edges(first, second, deterministic, apart):
    assert differ_significantly(first, second, tolerance=1e-6, deterministic=deterministic) is apart


def test_indistinguishability_is_not_transitive():
    scores = {"a": 0, "b": 1, "c": 1, "d": 2, "e": 9}
    groups = indistinguishable_groups(list(scores), lambda x, y: abs(scores[x] - scores[y]) <= 1)
    assert groups == [["a", "b", "c"], ["b", "c", "d"]]


def test_rounding_never_claims_always_or_never():
    shares = [0, 1e-7, 0.5, 0.9999, 1]
    assert list(map(format_percent, shares)) == ["0%", "<0.1%", "50%", ">99.9%", "100%"]
    assert [format_number(x) for x in (65375.13, 3e-5, -0.0, np.inf)] == [
        "65,375",
        "3e-05",
        "0",
        "inf",
    ]
