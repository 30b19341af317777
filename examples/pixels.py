"""A DQN learns a small gridworld from pictures of it, and is then evaluated exactly."""

import numpy as np
from gymnasium.spaces import Box
from gymnasium.wrappers import TransformObservation

from deep import DQN
from mdp import TabularPolicy, gridworld
from planners import solve

MAP = """
S . . .
. # # .
. . . G
"""

world = gridworld(MAP, discount=0.9, step_reward=-0.05).replace(time_limit=30)
# Every 12th pixel of the rendered map leaves a 12 x 16 colour picture of each state.
pictures = np.stack([world.grid.image(state)[6::12, 6::12] for state in range(world.n_states)])
camera = Box(0, 255, pictures.shape[1:], np.uint8)
env = TransformObservation(world.as_env(), lambda state: pictures[state], camera)

agent = DQN(env, discount=world.discount, seed=0).learn(5_000)

# The agent's action for each picture makes a tabular policy, which the model evaluates exactly.
# Its regret is the optimal value minus its own value.
choices = np.array([agent(picture) for picture in pictures])
policy = TabularPolicy(np.where(world.terminal, -1, choices), model=world)
print(world.grid.arrows(np.eye(world.n_actions)[choices]))
print(f"regret from the start: {solve(world).regret(policy).total:.6f}")
