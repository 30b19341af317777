"""What `from_simulator` costs, and whether its exact scores agree with rollouts.

python -m benchmarks.simulators [building] [growth] [agreement] [baselines3]
"""

import copy
import sys
import time
import tracemalloc

import gymnasium as gym
import numpy as np
from minigrid.wrappers import ImgObsWrapper, OneHotPartialObsWrapper
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

from mdp import evaluate, from_gymnasium, from_simulator
from planners import solve

LAYOUTS = {
    "Empty-8x8": None,
    "DoorKey-5x5": range(500),
    "FourRooms": [0],
    "LavaGapS7": None,
    "DoorKey-8x8": [0],
}


def timed(function, *arguments, **options):
    started = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - started


def by_hand(name):
    """The peer: a search of one layout with snapshots written for MiniGrid, and no checks."""
    env = gym.make(name).unwrapped
    env.reset(seed=0)

    def key():
        return tuple(env.agent_pos), env.agent_dir, bool(env.carrying), env.grid.encode().tobytes()

    def copied(cells, *others):
        return [copy.copy(x) if x and x.type == "door" else x for x in cells], *others

    def snapshot():
        return env.grid.grid, env.agent_pos, env.agent_dir, env.carrying

    seen, queue = {key()}, [snapshot()]
    for saved in queue:
        for action in range(env.action_space.n):
            env.grid.grid, env.agent_pos, env.agent_dir, env.carrying = copied(*saved)
            ended = env.step(action)[2]
            if (state := key()) not in seen:
                seen.add(state)
                queue += [] if ended else [snapshot()]
    return len(seen)


def building():
    print("| Id | States | Outcomes | Seconds |\n|---|--:|--:|--:|")
    for name, seeds in LAYOUTS.items():
        name = f"MiniGrid-{name}-v0"
        model, seconds = timed(from_simulator, name, discount=0.99, seeds=seeds)
        outcomes = len(model.outcomes.successors)
        print(f"| {name} | {model.n_states:,} | {outcomes:,} | {seconds:.1f} |", flush=True)
    states, peer = timed(by_hand, name)
    print(f"By hand, {states:,} states take {peer:.1f} s: a ratio of {seconds / peer:.2f}.")


class Ring(gym.Env):
    action_space = gym.spaces.Discrete(2)

    def __init__(self, size):
        self.observation_space = gym.spaces.Discrete(size)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = 0
        return self.x, {}

    def step(self, action):
        moved = 2 * self.x + action + (self.np_random.random() < 0.1)
        self.x = int(moved % self.observation_space.n)
        return self.x, float(self.x == 0), False, False, {}


def growth():
    print("| Outcomes | Microseconds each | Bytes each, at the peak |\n|--:|--:|--:|")
    for size in 4_000, 16_000, 64_000:
        seconds = timed(from_simulator, Ring(size), discount=0.9)[1]
        peak = "-"
        if size <= 16_000:  # Tracing is slow.
            tracemalloc.start()
            from_simulator(Ring(size), discount=0.9)
            peak = f"{tracemalloc.get_traced_memory()[1] / (4 * size):.0f}"
            tracemalloc.stop()
        print(f"| {4 * size:,} | {1e6 * seconds / (4 * size):.0f} | {peak} |", flush=True)


def row(name, policy, model, env, episodes):
    exact = evaluate(policy, model, horizon=model.time_limit).mean
    returns = evaluate(policy, env, discount=0.99, episodes=episodes, seed=0).returns
    spread = 1.96 * np.std(returns) / episodes**0.5
    print(
        f"{name}: exact {exact:.4f}, rollouts {np.mean(returns):.4f} +/- {spread:.4f}", flush=True
    )


def agreement():
    taxi = gym.make("Taxi-v4", fickle_passenger=True)
    model = from_simulator(
        taxi, discount=0.99, state=lambda env: (env.unwrapped.s, env.unwrapped.fickle_step)
    )
    plan = solve(from_gymnasium("Taxi-v4", discount=0.99)).policy
    row("plain Taxi's plan, with a fickle passenger", plan, model, taxi, 3000)

    lake = gym.wrappers.TransformReward(gym.make("FrozenLake-v1"), lambda paid: 10 * paid - 0.1)
    model = from_simulator(lake, discount=0.99)
    row("the best plan, on a lake in a reward wrapper", solve(model).policy, model, lake, 3000)


def baselines3():
    grid = ImgObsWrapper(OneHotPartialObsWrapper(gym.make("MiniGrid-LavaGapS7-v0")))
    grid = gym.wrappers.TransformReward(grid, lambda paid: float(paid > 0))
    grid = gym.wrappers.FlattenObservation(grid)
    model = from_simulator(grid, discount=0.99)
    envs = make_vec_env(model.as_env, 8, seed=0)
    trained = PPO("MlpPolicy", envs, 1e-3, n_steps=128, batch_size=256, seed=0).learn(60_000)
    row("Stable-Baselines3's PPO, on LavaGapS7", trained, model, grid, 200)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (building, growth, agreement, baselines3)}
    for name in sys.argv[1:] or parts:
        parts[name]()
