"""Q-learning finds the path along the cliff, but SARSA earns more while both explore."""

import matplotlib.pyplot as plt
import numpy as np

from mdp import worlds
from planners import QLearning, Sarsa

RUNS = 200
cliff, returns, agents = worlds.cliff_walking(), {}, {}
_, (upper, lower) = plt.subplots(2, figsize=(6, 5.5), height_ratios=(1, 1.6), layout="constrained")
for method in (Sarsa, QLearning):
    runs = [method(cliff, epsilon=0.1, step_size=0.5, seed=seed) for seed in range(RUNS)]
    returns[method] = np.mean([x.learn(episodes=500).metrics["return"] for x in runs], axis=0)
    agents[method] = runs[0]
    lower.plot(returns[method], linewidth=1, label=method.__name__)
    route = cliff.sample(runs[0], episodes=1, horizon=30, seed=0)
    rows, columns = zip(route.state[0], *route.next_state, strict=True)
    upper.plot(columns, rows, linewidth=3)
upper.imshow(cliff.grid.colours())
upper.set(title="greedy paths, in the first run", xticks=[], yticks=[])
lower.set(xlabel="episodes", ylabel="return, while exploring", ylim=(-100, -15))
lower.legend()
plt.show()
