"""On Baird's example the weights diverge, whether the updates are sampled or expected."""

import matplotlib.pyplot as plt
import numpy as np

from mdp import worlds
from planners import linear_td_evaluation, q_values

baird, first = worlds.baird(), np.array([1, 1, 1, 1, 1, 1, 10, 1])
solid, mostly_dashed = lambda state: "solid", lambda state: {"dashed": 6 / 7, "solid": 1 / 7}
options = {"steps": 1000, "step_size": 0.01, "initial_weights": first, "seed": 0, "record": True}
run = linear_td_evaluation(solid, baird, behavior=mostly_dashed, **options)
sampled, expected = [reading.weights for reading in run.history], [first]
for _ in range(1000):
    values = baird.features @ expected[-1]
    errors = q_values(values, baird)[:, baird.action_labels.index("solid")] - values
    expected.append(expected[-1] + 0.01 * errors @ baird.features / 7)
_, (left, right) = plt.subplots(1, 2, figsize=(7.5, 4), sharey=True, layout="constrained")
left.plot(sampled)
left.set(title="Semi-gradient off-policy TD", xlabel="steps", ylabel="weight")
right.plot(expected, label=[f"w{i}" for i in range(1, 9)])
right.set(title="Semi-gradient DP", xlabel="sweeps")
right.legend()
plt.show()
