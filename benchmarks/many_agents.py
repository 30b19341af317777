"""One policy for the three agents of mpe2's simple_spread, beside random play and standing still.

    python -m benchmarks.many_agents [--method ddpg] [--steps 20000] [--seeds 5]    # 3 minutes

Every row is scored on the same 200 episodes, by the return summed over agents.
"""

import argparse
from functools import partial

import numpy as np
from mpe2 import simple_spread_v4

import deep
from mdp import evaluate
from mdp.policies.uniform import uniform_random

FIRST_UNSEEN_SEED = 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--method", default="ddpg")
    parser.add_argument("--steps", type=int, default=20_000)
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    spread = partial(simple_spread_v4.parallel_env, continuous_actions=True)

    def show(name: str, policy: object) -> None:
        score = evaluate(policy, spread, episodes=200, seed=0)
        low, high = score.interval
        print(f"| {name} | {score.mean:.1f} | {low:.1f} to {high:.1f} |", flush=True)

    print("| Policy | Return | 95% interval |\n|---|--:|--:|")
    show("random", uniform_random(spread))
    show("standing still", lambda seen: np.zeros(5))
    for seed in range(FIRST_UNSEEN_SEED, FIRST_UNSEEN_SEED + options.seeds):
        agent = deep.METHODS[options.method](spread, seed=seed)
        show(f"`{options.method}`, seed {seed}", agent.learn(options.steps, progress=False))


if __name__ == "__main__":
    main()
