"""The rules by which labels are matched."""

import numpy as np
import pandas as pd
import pytest

from mdp import ModelError, PolicyError
from mdp.models.labels import Labels
from mdp.models.matching import by_label, find_labels, match_labels, match_policy_labels

LETTERS = Labels("abc")


@pytest.mark.parametrize("form", [list, Labels, pd.Index])
@pytest.mark.parametrize("items", [list("abcde"), [4, 9, 2, 7, 5], list(range(5))])
def test_any_order_of_the_same_labels_is_undone(form, items):
    rng = np.random.default_rng(0)
    for _ in range(10):
        given = [items[i] for i in rng.permutation(5)]
        positions = match_labels(form(given), Labels(items), "x")
        assert (given if positions is None else [given[i] for i in positions]) == items


def test_an_equal_label_comes_before_one_with_the_same_text():
    assert find_labels(["1", 1, "(0, 1)", "z"], Labels([1, "1", (0, 1)])).tolist() == [1, 0, 2, -1]


def test_a_spelling_that_two_labels_share_identifies_neither():
    labels = Labels(["go", "GO", "stop"])
    assert find_labels(["Go", "Stop", "GO"], labels, [str.casefold]).tolist() == [-1, 2, 1]


def test_position_is_used_only_if_one_side_has_no_labels():
    assert match_labels(pd.RangeIndex(3), LETTERS, "x") is None
    assert match_labels(Labels(range(3)), LETTERS, "x") is None
    assert match_labels(pd.Index(list("xyz")), Labels(range(3)), "x") is None
    for given, labels in (pd.Index(list("xyz")), LETTERS), (list("xyz"), Labels(range(3))):
        with pytest.raises(ModelError, match="in x, there is no state 'x'"):
            match_labels(given, labels, "x")


def test_labels_that_partly_match_are_refused_whatever_is_allowed():
    with pytest.raises(ModelError, match="no state 'd'"):
        match_labels(Labels("bcd"), LETTERS, "x", allow_missing=True, allow_extra=True)
    with pytest.raises(PolicyError, match="for another model"):
        match_policy_labels(Labels("bcd"), LETTERS)


def test_a_subset_or_a_superset_must_be_allowed():
    assert match_labels(list("ca"), LETTERS, "x", allow_missing=True).tolist() == [1, -1, 0]
    assert match_labels(list("dcba"), LETTERS, "x", allow_extra=True).tolist() == [3, 2, 1]
    with pytest.raises(ModelError, match="no entry for state 'b'"):
        match_labels(list("ca"), LETTERS, "x")
    with pytest.raises(ModelError, match="no state 'd'"):
        match_labels(list("dcba"), LETTERS, "x")


def test_two_spellings_of_one_label_are_refused():
    with pytest.raises(ModelError, match="two entries for state 1"):
        match_labels([1, "1", 2], Labels([1, 2]), "x")


def test_a_policy_for_more_numbered_states_is_refused():
    with pytest.raises(PolicyError, match="for another model"):
        match_policy_labels(Labels(range(4)), Labels(range(3)))


def test_a_short_default_index_is_read_by_label():
    start = pd.Series([0.25, 0.75])
    assert by_label(start, "start", Labels([2, 1, 0]), fill=0.0).tolist() == [0, 0.75, 0.25]
