"""Mountain Car's cost to go, as semi-gradient SARSA learns it on eight tilings."""

import gymnasium as gym
import matplotlib.pyplot as plt
import numpy as np

from planners import LinearSarsa, TileCoding

EPISODES = [12, 104, 1000, 9000]
car = gym.make("MountainCar-v0", max_episode_steps=10_000)
agent = LinearSarsa(
    car, features=TileCoding(8, 8), step_size=0.3 / 8, epsilon=0, discount=1, seed=0
)
position, velocity = np.meshgrid(np.linspace(-1.2, 0.5, 40), np.linspace(-0.07, 0.07, 40))
points, costs = np.column_stack([position.ravel(), velocity.ravel()]), {}
costs["step 428"] = -agent.learn(428).values(points)
for episode in EPISODES:
    costs[f"episode {episode}"] = -agent.learn(episodes=episode - len(agent.metrics)).values(points)
figure = plt.figure(figsize=(11, 7))
figure.subplots_adjust(hspace=0.35)
for panel, (title, cost) in enumerate(costs.items(), 1):
    ax = figure.add_subplot(2, 3, panel, projection="3d", elev=45)
    ax.plot_surface(position, velocity, cost.reshape(position.shape), cmap="viridis")
    ax.set(
        title=title, xlabel="position", ylabel="velocity", xticks=[-1.2, 0.5], yticks=[-0.07, 0.07]
    )
plt.show()
