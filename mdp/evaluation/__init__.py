"""Policy evaluation: exact and Monte Carlo scores of any policy on any problem."""

from mdp.evaluation.evaluate import evaluate
from mdp.evaluation.results import Evaluation

__all__ = ["Evaluation", "evaluate"]
