"""The more that Dyna-Q plans, the fewer episodes it needs."""

import matplotlib.pyplot as plt
import numpy as np

from mdp import worlds
from planners import DynaQ

RUNS = 30
maze, lengths = worlds.dyna_maze(), {}
_, ax = plt.subplots(figsize=(6, 3.8), layout="constrained")
for n in (0, 5, 50):
    agents = [
        DynaQ(maze, planning_steps=n, step_size=0.1, epsilon=0.1, seed=s) for s in range(RUNS)
    ]
    lengths[n] = np.mean([agent.learn(episodes=50).metrics.length for agent in agents], axis=0)
    ax.plot(range(2, 51), lengths[n][1:], label=f"{n} planning steps")
ax.set(xlabel="episodes", ylabel="steps per episode")
ax.legend()
plt.show()
