"""Draw the README's picture: python examples/draw_gridworld.py docs/images/gridworld.png"""

import sys

import matplotlib.pyplot as plt

from mdp import plot, worlds
from planners import solve

world = worlds.gridworld_4x3()
best = solve(world)

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 3.8), layout="constrained")
plot.values(best, world, ax=left).set_title("Optimal values and policy")
plot.q_values(best, world, ax=right).set_title("Q values")
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "gridworld.png", dpi=130)
