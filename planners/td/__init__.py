"""Tabular methods that learn from sampled steps: prediction, control, and planning on counts."""

from mdp.agent import Agent
from planners.td.model_based import DynaQ, PrioritizedSweeping, RMax
from planners.td.model_free import (
    DoubleQLearning,
    ExpectedSarsa,
    MonteCarlo,
    QLearning,
    Sarsa,
    SarsaLambda,
)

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
