"""Deep agents, ours and Stable-Baselines3's, as rows of a comparison."""

import pytest

from bellmark import compare
from mdp import MDP, evaluate
from mdp.training.registry import DEEP, METHODS

deep = pytest.importorskip("deep")

DOORS = MDP.from_transitions(
    [(s, a, 2, 1, float(s == a), True) for s in range(2) for a in range(2)], discount=0.9
)


def test_the_registry_names_every_deep_method():
    others = {deep.load, deep.MLPDynamics, deep.PatchDictionary}
    agents = {getattr(deep, name) for name in deep.__all__} - others
    assert {method.load() for method in METHODS.values() if method.family == DEEP} == agents


def test_a_method_that_does_not_fit_is_refused():
    with pytest.raises(ValueError, match=r"Cannot run ddpg on FrozenLake-v1: .*continuous"):
        compare("FrozenLake-v1", ["solve", "ddpg"])


def test_the_planner_teaches_by_default_and_the_table_says_so():
    result = compare(DOORS, ["behavior_cloning"], steps=400, seeds=1)
    assert result.runs["regret"][0] == 0
    assert "behavior_cloning had the planner as its teacher" in str(result)
    wrong = {"behavior_cloning": {"teacher": {0: 1, 1: 0}}}
    result = compare(DOORS, ["behavior_cloning"], steps=400, seeds=1, settings=wrong)
    assert result.runs["regret"][0] == 1
    assert "behavior_cloning had a teacher" in str(result)


def test_a_stable_baselines3_model_is_trained_scored_and_kept(tmp_path):
    sb3 = pytest.importorskip("stable_baselines3")

    def a2c(problem, *, seed):
        return sb3.A2C("MlpPolicy", problem.as_env(), learning_rate=0.002, seed=seed, device="cpu")

    result = compare(DOORS, {"sb3": a2c, "dqn": "dqn"}, steps=300, seeds=1, out=tmp_path)
    assert list(result.runs.loc[0, ["regret", "exact", "steps"]]) == [0, True, 300]
    assert (result.curves["method"] == "sb3").sum() == 21
    saved = sb3.A2C.load(tmp_path / "policies/sb3.seed0.zip", device="cpu")
    assert evaluate(saved, DOORS).mean == 1
    ours = deep.load(tmp_path / "policies/dqn.seed0.npz")
    assert evaluate(ours, DOORS).mean == result.runs["value"][1]
