"""Methods that learn from sampled steps: prediction, control, and planning on counts."""

from planners.td.double_q_learning import DoubleQLearning
from planners.td.dyna_q import DynaQ
from planners.td.expected_sarsa import ExpectedSarsa
from planners.td.features.tiles import TileCoding
from planners.td.linear_q_learning import LinearQLearning
from planners.td.linear_sarsa import LinearSarsa
from planners.td.linear_td import linear_td_evaluation
from planners.td.lstd import lstd_evaluation
from planners.td.monte_carlo import MonteCarlo
from planners.td.monte_carlo_prediction import monte_carlo_evaluation
from planners.td.posterior_sampling import PosteriorSampling
from planners.td.prioritized_sweeping import PrioritizedSweeping
from planners.td.q_learning import QLearning
from planners.td.r_max import RMax
from planners.td.sarsa import Sarsa
from planners.td.sarsa_lambda import SarsaLambda
from planners.td.td_zero import td_evaluation

__all__ = [
    "DoubleQLearning",
    "DynaQ",
    "ExpectedSarsa",
    "LinearQLearning",
    "LinearSarsa",
    "MonteCarlo",
    "PosteriorSampling",
    "PrioritizedSweeping",
    "QLearning",
    "RMax",
    "Sarsa",
    "SarsaLambda",
    "TileCoding",
    "linear_td_evaluation",
    "lstd_evaluation",
    "monte_carlo_evaluation",
    "td_evaluation",
]
