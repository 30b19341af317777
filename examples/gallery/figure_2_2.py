"""On the ten-armed testbed, a little exploration beats none."""

import matplotlib.pyplot as plt
import numpy as np

from mdp import worlds
from planners import QLearning

RUNS = 2000
bandits = [worlds.bandit(seed=seed) for seed in range(RUNS)]
rewards, shares = {}, {}
_, (upper, lower) = plt.subplots(2, figsize=(6, 5), sharex=True, layout="constrained")
for epsilon in (0.1, 0.01, 0):
    paid, optimal = [], []
    for seed, bandit in enumerate(bandits):
        agent = QLearning(bandit, epsilon=epsilon, step_size="average", seed=RUNS + seed)
        trail = agent.learn(1000, record="steps").trail
        paid.append(trail.rewards)
        optimal.append(trail.actions == bandit.rewards.argmax())
    rewards[epsilon], shares[epsilon] = np.mean(paid, axis=0), np.mean(optimal, axis=0)
    upper.plot(rewards[epsilon], linewidth=1, label=f"ε = {epsilon}")
    lower.plot(100 * shares[epsilon], linewidth=1)
upper.set(ylabel="average reward")
upper.legend()
lower.set(xlabel="steps", ylabel="% optimal action", ylim=(0, 100))
plt.show()
