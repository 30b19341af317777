"""Prediction and control with linear function approximation."""

from planners.linear.lstd import lstd_evaluation
from planners.linear.q_learning import LinearQLearning
from planners.linear.sarsa import LinearSarsa
from planners.linear.td import linear_td_evaluation
from planners.linear.tile_coding import TileCoding

__all__ = [
    "LinearQLearning",
    "LinearSarsa",
    "TileCoding",
    "linear_td_evaluation",
    "lstd_evaluation",
]
