"""Plots of models, values and policies. Each function takes Matplotlib axes and returns them.

Matplotlib is imported when the first plot is drawn.
"""

from mdp.plot.curves import learning_curves, residuals
from mdp.plot.network import graph
from mdp.plot.pomdp import belief_values
from mdp.plot.sequences import Animation, animate, iterations, replay, rollouts, trajectory
from mdp.plot.sliders import explore
from mdp.plot.states import blame, policy, q_values, regret, values

__all__ = [
    "Animation",
    "animate",
    "belief_values",
    "blame",
    "explore",
    "graph",
    "iterations",
    "learning_curves",
    "policy",
    "q_values",
    "regret",
    "replay",
    "residuals",
    "rollouts",
    "trajectory",
    "values",
]
