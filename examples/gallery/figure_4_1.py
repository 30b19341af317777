"""The random policy's values converge slowly, but their greedy policy is optimal in 3 sweeps."""

import matplotlib.pyplot as plt

from mdp import TabularPolicy, plot, worlds
from planners import policy_evaluation

world = worlds.gridworld_4x4()
run = policy_evaluation(TabularPolicy.uniform(world), world, sweeps=1000, record=True)
plot.iterations(run, world, at=[0, 1, 2, 3, 10, 1000], greedy=True)
plt.show()
