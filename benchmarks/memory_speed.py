"""Recurrent PPO's speed as a multiple of sb3-contrib's RecurrentPPO, on one thread.

    python -m benchmarks.memory_speed [--rounds 3]      # about 40 seconds a round

Both sides get the same envs, LSTMs, layers, rollouts, minibatches and epochs: first our defaults,
and then the peer's.
"""

import argparse
import statistics
from functools import partial
from typing import Any

import gymnasium as gym
import torch
from sb3_contrib import RecurrentPPO
from stable_baselines3.common.env_util import make_vec_env

import deep
from benchmarks.deep_speed import seconds
from mdp import worlds

ENVS = {
    "T-maze": worlds.t_maze(length=10).as_env,
    "CartPole-v1": partial(gym.make, "CartPole-v1"),
    "Pendulum-v1": partial(gym.make, "Pendulum-v1"),
}
# The steps to time; then envs, steps in a rollout, steps in a minibatch, and cells in an LSTM.
SETTINGS = {"ours": (2000, (8, 1000, 250, 64)), "the peer's": (512, (1, 128, 128, 256))}


def ours(make: Any, sizes: tuple[int, ...], steps: int) -> Any:
    named = dict(zip(("envs", "rollout_steps", "batch_size", "memory_size"), sizes, strict=True))
    rates = {"step_size": 3e-4, "critic_step_size": 3e-4, "discount": 0.99}
    return deep.PPO(make, recurrent=True, hidden=(64, 64), epochs=10, seed=0, **named, **rates)


def theirs(make: Any, sizes: tuple[int, ...], steps: int) -> Any:
    envs, rollout, batch, cells = sizes
    options = {"n_steps": rollout // envs, "batch_size": batch, "n_epochs": 10, "device": "cpu"}
    network = {"lstm_hidden_size": cells, "net_arch": [64, 64]}
    vector = make_vec_env(make, envs)
    return RecurrentPPO("MlpLstmPolicy", vector, policy_kwargs=network, seed=0, **options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    count = parser.parse_args().rounds
    torch.set_num_threads(1)
    print("| Settings | Env | Steps | Bellmark, s | RecurrentPPO, s | Times faster (range) |")
    print("|---|---|--:|--:|--:|--:|")
    for whose, (steps, sizes) in SETTINGS.items():
        for name, make in ENVS.items():
            sides = [partial(side, make, sizes) for side in (ours, theirs)]
            seconds(sides[0], sizes[1])  # Loads the kernels.
            rounds = [[seconds(side, steps) for side in sides] for _ in range(count)]
            own, peers = map(statistics.median, zip(*rounds, strict=True))
            ratios = sorted(second / first for first, second in rounds)
            ratio = f"{statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})"
            print(
                f"| {whose} | {name} | {steps:,} | {own:.2f} | {peers:.2f} | {ratio} |", flush=True
            )


if __name__ == "__main__":
    main()
