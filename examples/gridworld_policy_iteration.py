"""Solve a slippery gridworld by policy iteration, and print each policy on the way."""

from mdp import gridworld
from planners import policy_iteration

world = gridworld([". . . +1", ". # . -1", "S . . ."], discount=0.99, slip=0.2, step_reward=-0.04)
solution = policy_iteration(world, record=True)

for number, iterate in enumerate(solution.history):
    print(f"Policy {number}\n{iterate.policy}\n")
print(world.grid.numbers(solution.values))
