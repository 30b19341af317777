"""Q values from state values, against dense arithmetic."""

import numpy as np
import pytest

from mdp import MDP
from mdp.linalg.bellman import q_table


@pytest.mark.parametrize("density", [0.2, 1.0])  # Full rows take the dense dot product.
def test_q_values_match_the_dense_formula(density):
    rng, n = np.random.default_rng(0), 20
    weights = rng.random((n, 3, n)) * (rng.random((n, 3, n)) < density) + np.eye(n)[:, None]
    transitions = weights / weights.sum(axis=2, keepdims=True)
    rewards, values = rng.normal(size=(n, 3)), rng.normal(size=n)
    rows = [(s, a, t, p, rewards[s, a]) for (s, a, t), p in np.ndenumerate(transitions) if p]
    model = MDP.from_transitions(rows, discount=0.9)
    order = list(model.state_labels)
    expected = rewards + 0.9 * transitions @ values
    np.testing.assert_allclose(q_table(model.outcomes, 0.9, values[order]), expected[order])


def test_termination_has_value_zero_and_an_unavailable_action_minus_infinity():
    rows = [(0, "stay", 0, 1.0, 1.0), (0, "go", 1, 1.0, 2.0), (1, "go", 2, 1.0, 3.0)]
    model = MDP.from_transitions(rows, discount=0.5, terminal=[2])
    q = q_table(model.outcomes, 0.5, np.array([10.0, 20.0, 30.0]))
    stay, go = map(list(model.action_labels).index, ("stay", "go"))
    assert (q[0, stay], q[0, go], q[1, stay], q[1, go]) == (6, 12, -np.inf, 3)
