"""UCB earns more than epsilon-greedy, once it has tried every arm."""

import matplotlib.pyplot as plt
import numpy as np

from mdp import worlds
from planners import QLearning

RUNS = 2000
bandits = [worlds.bandit(seed=seed) for seed in range(RUNS)]
rewards = {}
_, ax = plt.subplots(figsize=(6, 3.5), layout="constrained")
for name, exploring in {"UCB, c = 2": {"ucb": 2}, "ε = 0.1": {"epsilon": 0.1}}.items():
    agents = [
        QLearning(bandit, step_size="average", seed=RUNS + seed, **exploring)
        for seed, bandit in enumerate(bandits)
    ]
    rewards[name] = np.mean([x.learn(1000).metrics["return"] for x in agents], axis=0)
    ax.plot(rewards[name], linewidth=1, label=name)
ax.set(xlabel="steps", ylabel="average reward")
ax.legend()
plt.show()
