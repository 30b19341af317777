"""Planners that read the whole model and prove a bound on their error.

The module `solve` has an overview of how the parts fit together.
"""

from planners.exact.average_reward import AverageRewardSolution, average_reward
from planners.exact.backward_induction import HorizonSolution, backward_induction
from planners.exact.greedy import bellman_backup, greedy_policy, q_values
from planners.exact.linear_program import ProgramSolution, linear_program
from planners.exact.policy_iteration import policy_evaluation, policy_iteration
from planners.exact.regret import Regret
from planners.exact.solution import Solution
from planners.exact.solve import solve
from planners.exact.value_iteration import value_iteration

__all__ = [
    "AverageRewardSolution",
    "HorizonSolution",
    "ProgramSolution",
    "Regret",
    "Solution",
    "average_reward",
    "backward_induction",
    "bellman_backup",
    "greedy_policy",
    "linear_program",
    "policy_evaluation",
    "policy_iteration",
    "q_values",
    "solve",
    "value_iteration",
]
