"""The gambler's values, sweep by sweep, and the smallest of his optimal stakes."""

import matplotlib.pyplot as plt

from mdp import worlds
from planners import value_iteration

gambler, capital = worlds.gambler(win=0.4), range(1, 100)
run = value_iteration(gambler, in_place=True, tolerance=1e-12, record=True)
stakes = [gambler.action_labels[best.argmax()] for best in run.optimal_actions[capital]]
_, (upper, lower) = plt.subplots(2, figsize=(6, 5.5), sharex=True, layout="constrained")
for sweep in (1, 2, 3, run.iterations):
    upper.plot(capital, run.history[sweep].values[capital], label=f"sweep {sweep}")
upper.set(ylabel="value")
upper.legend()
lower.bar(capital, stakes)
lower.set(xlabel="capital", ylabel="stake")
plt.show()
