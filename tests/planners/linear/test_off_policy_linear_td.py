"""Off-policy linear TD prediction."""

import numpy as np
import pytest

from mdp import MDP, ConvergenceError, TabularPolicy, evaluate, worlds
from planners import linear_td_evaluation


@pytest.mark.parametrize("trace_decay", [0, 0.5])
def test_off_policy_linear_td_finds_the_targets_values_with_a_feature_a_state(trace_decay):
    model = worlds.forest(discount=0.7).replace(features=np.eye(3))
    target = TabularPolicy([[0.9, 0.1]] * 3, model=model)
    options = {"behavior": TabularPolicy.uniform(model), "trace_decay": trace_decay, "seed": 0}
    estimate = linear_td_evaluation(target, model, steps=400_000, **options)
    assert estimate.values == pytest.approx(evaluate(target, model).values, rel=0.05)


def test_one_off_policy_step_by_hand():
    rows = [(0, "go", 0, 1.0, 3.0), (0, "idle", 0, 1.0, 0.0)]
    model = MDP.from_transitions(rows, discount=0.5).replace(features=[[2]])
    options = {"behavior": [[0.25, 0.75]], "initial_weights": [1], "step_size": 0.125}
    ends = {
        linear_td_evaluation({0: "go"}, model, steps=1, seed=seed, **options).weights[0]
        for seed in range(12)
    }
    assert ends == {1, 1 + 0.125 * 4 * (3 + 0.5 * 2 - 2) * 2}


def test_divergence_on_bairds_counterexample_raises():
    baird, options = worlds.baird(), {"initial_weights": np.ones(8), "step_size": 0.1, "seed": 0}
    with pytest.raises(ConvergenceError, match="off-policy"):
        linear_td_evaluation([1] * 7, baird, behavior=[[6 / 7, 1 / 7]] * 7, steps=10**6, **options)
