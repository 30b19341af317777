"""How long Pig takes to build and solve, and how exploitable self-play leaves a network.

python -m benchmarks.games pig [--goal 100]
python -m benchmarks.games self_play [--seeds 100,101,102,103,104] [--steps 300000]

A self-play run's seconds are those of `learn` alone, on one thread.
"""

import argparse
import time

from mdp import worlds
from mdp.training.registry import METHODS
from planners import solve


def pig(goal):
    started = time.perf_counter()
    game = worlds.pig(goal=goal)
    built = time.perf_counter()
    best = solve(game)
    print("| States | Build, s | Solve, s | First player's chance | Error bound |")
    print("|--:|--:|--:|--:|--:|")
    print(
        f"| {game.n_states:,} | {built - started:.1f} | {time.perf_counter() - built:.1f} | "
        f"{(best.start_value + 1) / 2:.6f} | {best.error_bound:.0e} |"
    )


def self_play(seeds, steps):
    from deep import SelfPlay

    print("| Game | Seed | Regret | At 0 from step | Positions misplayed | Seconds |")
    print("|---|--:|--:|--:|--:|--:|")
    for world in (worlds.tic_tac_toe, worlds.hex_game):
        best = solve(game := world())
        for seed in seeds:
            started = time.perf_counter()
            agent = SelfPlay(game, seed=seed).learn(steps, progress=False)
            seconds = time.perf_counter() - started
            regrets = {old.steps: best.regret(old).total for old in agent.snapshots}
            last_poor = max((at for at, regret in regrets.items() if regret > 0), default=0)
            since = next((f"{at:,}" for at in regrets if at > last_poor), "never")
            misplayed = sum(
                not best.optimal_actions[state, agent(state)]
                for state in range(game.n_states)
                if not game.terminal[state]
            )
            print(
                f"| {world.__name__} | {seed} | {regrets[steps]:.3g} | {since} | {misplayed} | "
                f"{seconds:.0f} |",
                flush=True,
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["pig", "self_play"])
    parser.add_argument("--goal", type=int, default=100)
    parser.add_argument("--seeds", default="100,101,102,103,104")
    parser.add_argument("--steps", type=int, default=METHODS["self_play"].steps)
    options = parser.parse_args()
    if options.what == "pig":
        pig(options.goal)
    else:
        self_play([int(seed) for seed in options.seeds.split(",")], options.steps)


if __name__ == "__main__":
    main()
