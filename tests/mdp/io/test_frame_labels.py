"""A model that was built from frames still knows their labels after it is saved and loaded."""

import pandas as pd
import pytest

from mdp import MDP, evaluate, load


@pytest.mark.parametrize("suffix", ["npz", "csv", "xlsx"])
@pytest.mark.parametrize(
    "states",
    [["worn", "new"], [20, 10], pd.interval_range(0, 2), pd.to_datetime(["2020-01", "2020-02"])],
)
def test_a_policy_in_another_order_is_matched_by_the_frames_labels(states, suffix, tmp_path):
    stay = pd.DataFrame([[1, 0], [0, 1]], index=states, columns=states)
    rewards = pd.DataFrame({"a": [1, 0], "b": [0, 2]}, index=states)
    model = MDP.from_arrays({"a": stay, "b": stay}, rewards, discount=0.5)
    model.save(tmp_path / f"model.{suffix}")
    loaded = load(tmp_path / f"model.{suffix}")
    assert loaded == model
    best = pd.DataFrame({"a": [1.0, 0], "b": [0, 1.0]}, index=states).iloc[::-1]
    assert evaluate(best, loaded).values == pytest.approx([2, 4])
