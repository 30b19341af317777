"""Tabular methods that learn from sampled steps: prediction, control, and planning on counts."""

from mdp.agent import Agent
from planners.td.linear import linear_td_evaluation, lstd_evaluation
from planners.td.model_based import DynaQ, PrioritizedSweeping, RMax
from planners.td.model_free import (
    DoubleQLearning,
    ExpectedSarsa,
    MonteCarlo,
    QLearning,
    Sarsa,
    SarsaLambda,
)
from planners.td.prediction import monte_carlo_evaluation, td_evaluation

__all__ = [
    "DoubleQLearning",
    "DynaQ",
    "ExpectedSarsa",
    "MonteCarlo",
    "PrioritizedSweeping",
    "QLearning",
    "RMax",
    "Sarsa",
    "SarsaLambda",
    "linear_td_evaluation",
    "lstd_evaluation",
    "monte_carlo_evaluation",
    "td_evaluation",
]

METHODS: dict[str, type[Agent]] = {
    "q_learning": QLearning,
    "double_q_learning": DoubleQLearning,
    "sarsa": Sarsa,
    "expected_sarsa": ExpectedSarsa,
    "sarsa_lambda": SarsaLambda,
    "monte_carlo": MonteCarlo,
    "dyna_q": DynaQ,
    "prioritized_sweeping": PrioritizedSweeping,
    "r_max": RMax,
}
"""Each learner, by its name in `compare`."""
