"""DQN's regret on the pixel gridworld of examples/pixels.py, with the CNN and a patch dictionary.

python -m benchmarks.encoders [--steps 2000 5000] [--seeds 3]      # about a minute and a half
"""

import argparse

import numpy as np
from gymnasium.spaces import Box
from gymnasium.wrappers import TransformObservation

from benchmarks.deep_scores import FIRST_UNSEEN_SEED
from deep import DQN, PatchDictionary
from mdp import TabularPolicy, gridworld
from planners import solve

MAP = "S . . .\n. # # .\n. . . G"
WORLD = gridworld(MAP, discount=0.9, step_reward=-0.05).replace(time_limit=30)
PICTURES = np.stack([WORLD.grid.image(state)[6::12, 6::12] for state in range(WORLD.n_states)])
ENCODERS = {"CNN": None, "`PatchDictionary()`": PatchDictionary()}


def trained(encoder: PatchDictionary | None, steps: int, seed: int) -> DQN:
    camera = Box(0, 255, PICTURES.shape[1:], np.uint8)
    env = TransformObservation(WORLD.as_env(), lambda state: PICTURES[state], camera)
    agent = DQN(env, discount=WORLD.discount, encoder=encoder, seed=seed)
    return agent.learn(steps, progress=False)


def regret(agent: DQN) -> float:
    choices = np.where(WORLD.terminal, -1, [agent(picture) for picture in PICTURES])
    return solve(WORLD).regret(TabularPolicy(choices, model=WORLD)).total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, nargs="+", default=[2000, 5000])
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    seeds = range(FIRST_UNSEEN_SEED, FIRST_UNSEEN_SEED + options.seeds)
    print("| Encoder | Weights | Steps | Regret of each seed |\n|---|--:|--:|---|")
    for steps in options.steps:
        for name, encoder in ENCODERS.items():
            agents = [trained(encoder, steps, seed) for seed in seeds]
            regrets = ", ".join(f"{round(regret(agent), 3) + 0:.3f}" for agent in agents)
            weights = len(agents[0].network.weights)
            print(f"| {name} | {weights:,} | {steps:,} | {regrets} |", flush=True)


if __name__ == "__main__":
    main()
