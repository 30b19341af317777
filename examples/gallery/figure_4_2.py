"""From never moving a car, four improvements give Jack the optimal policy."""

import matplotlib.pyplot as plt

from mdp import plot, worlds
from planners import policy_iteration

rental = worlds.car_rental()
run = policy_iteration(rental, initial=lambda cars: 0, record=True)
_, axes = plt.subplots(2, 3, figsize=(12, 6.4), layout="constrained")
for k, (iterate, ax) in enumerate(zip(run.history, axes.flat, strict=False)):
    plot.policy(iterate.policy, rental, ax=ax).set_title(f"policy {k}")
plot.values(run.values, rental, ax=axes[1, 2]).set_title("optimal values")
plt.show()
