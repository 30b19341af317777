"""When the short way through a maze is blocked, Dyna-Q+ finds the long way sooner."""

import matplotlib.pyplot as plt
import numpy as np

from mdp import gridworld
from planners import DynaQ

RUNS = 100
before, after = (
    gridworld(
        ["........G", *["." * 9] * 2, wall, "." * 9, "...S....."], discount=0.95, all_cells=True
    )
    for wall in ("########.", ".########")
)
options = {"planning_steps": 10, "step_size": 1, "epsilon": 0.1, "remember": "latest"}
earned = {}
_, ax = plt.subplots(figsize=(6, 3.8), layout="constrained")
for name, bonus in {"Dyna-Q+": 1e-4, "Dyna-Q": 0}.items():
    rewards = []
    for seed in range(RUNS):
        agent = DynaQ(before, time_bonus=bonus, seed=seed, **options).learn(1000, record="steps")
        agent.problem = after
        rewards.append(agent.learn(2000, record="steps").trail.rewards)
    earned[name] = np.mean(rewards, axis=0).cumsum()
    ax.plot(earned[name], label=name)
ax.axvline(1000, color="grey", linestyle="--")
ax.set(xlabel="steps", ylabel="cumulative reward")
ax.legend()
plt.show()
