"""The yardstick: one call scores any policy on any problem."""

from mdp.evaluation.evaluate import evaluate
from mdp.evaluation.results import Evaluation

__all__ = ["Evaluation", "evaluate"]
