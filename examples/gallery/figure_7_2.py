"""On the 19-state random walk, n-step TD beats both one-step TD and Monte Carlo."""

import matplotlib.pyplot as plt
import numpy as np

from mdp import TabularPolicy, worlds
from planners import td_evaluation

RUNS = 50
STEPS_AHEAD = [1, 2, 4, 8, 16, 32, 64, 512]
STEP_SIZES = [0, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1]
walk = worlds.random_walk(length=19, left_reward=-1)
drift = TabularPolicy.uniform(walk)


def error(n, step_size):
    options = {"episodes": 10, "n_step": n, "step_size": step_size, "record": True}
    runs = [td_evaluation(drift, walk, seed=seed, **options) for seed in range(RUNS)]
    return np.mean([reading.error for run in runs for reading in run.history[1:]])


errors = {n: [error(n, step_size) for step_size in STEP_SIZES] for n in STEPS_AHEAD}
_, ax = plt.subplots(figsize=(6.5, 4), layout="constrained")
for n, curve in errors.items():
    ax.plot(STEP_SIZES, curve, label=f"n = {n}")
ax.set(xlabel="step size", ylabel="RMS error over the first 10 episodes", ylim=(0.24, 0.56))
ax.legend(loc="upper left", bbox_to_anchor=(1, 1))
plt.show()
