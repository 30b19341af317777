"""Tabular control: learning Q values from sampled steps, and planning on a counted model."""

from planners.learning.runner import Trail
from planners.tabular.double_q_learning import DoubleQLearning
from planners.tabular.dyna_q import DynaQ
from planners.tabular.expected_sarsa import ExpectedSarsa
from planners.tabular.monte_carlo import MonteCarlo
from planners.tabular.posterior_sampling import PosteriorSampling
from planners.tabular.prioritized_sweeping import PrioritizedSweeping
from planners.tabular.q_learning import QLearning
from planners.tabular.r_max import RMax
from planners.tabular.sarsa import Sarsa
from planners.tabular.sarsa_lambda import SarsaLambda

__all__ = [
    "DoubleQLearning",
    "DynaQ",
    "ExpectedSarsa",
    "MonteCarlo",
    "PosteriorSampling",
    "PrioritizedSweeping",
    "QLearning",
    "RMax",
    "Sarsa",
    "SarsaLambda",
    "Trail",
]
