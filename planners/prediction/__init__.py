"""Estimating a fixed policy's value function from sampled steps: TD and Monte Carlo."""

from planners.prediction.monte_carlo import monte_carlo_evaluation
from planners.prediction.run import SampledEstimate
from planners.prediction.td import td_evaluation

__all__ = ["SampledEstimate", "monte_carlo_evaluation", "td_evaluation"]
