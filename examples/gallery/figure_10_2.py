"""On Mountain Car, the larger of these learning rates learn faster."""

import gymnasium as gym
import matplotlib.pyplot as plt
import numpy as np

from planners import LinearSarsa, TileCoding

RUNS = 100
car = gym.make("MountainCar-v0", max_episode_steps=10_000)
options, lengths = {"features": TileCoding(8, 8), "epsilon": 0, "discount": 1}, {}
_, ax = plt.subplots(figsize=(6, 3.8), layout="constrained")
for share in (0.1, 0.2, 0.5):
    agents = [LinearSarsa(car, step_size=share / 8, seed=seed, **options) for seed in range(RUNS)]
    lengths[share] = np.mean([agent.learn(episodes=500).metrics.length for agent in agents], axis=0)
    ax.plot(lengths[share], linewidth=1, label=f"step size {share} / 8")
ax.set(xlabel="episodes", ylabel="steps per episode", yscale="log", ylim=(100, 1000))
ax.set_yticks([100, 200, 400, 1000], [100, 200, 400, 1000])
ax.minorticks_off()
ax.legend()
plt.show()
