"""Monte Carlo with exploring starts finds blackjack's optimal policy and values."""

import matplotlib.pyplot as plt

from mdp import plot, worlds
from planners import MonteCarlo

EPISODES = 10_000_000
blackjack = worlds.blackjack(naturals=False)
agent = MonteCarlo(blackjack, exploring_starts=True, step_size="average", seed=0)
agent.learn(episodes=EPISODES)
_, (upper, lower) = plt.subplots(2, figsize=(7, 7), layout="constrained")
plot.policy(agent, blackjack, ax=upper)
plot.values(agent.values(), blackjack, ax=lower)
plt.show()
