"""Training speed as a multiple of Stable-Baselines3's, in interleaved rounds on one thread.

    python -m benchmarks.deep_speed                 # every case, about six minutes
    python -m benchmarks.deep_speed same:dqn zoo    # cases whose names contain these

"same" cases give both sides the same networks, batch sizes and number of updates. "zoo" cases set
our defaults against the RL Zoo's tuned settings for the same number of steps: a share of the budget
in benchmarks/README.md, with both sides' warm-ups cut in proportion.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import sb3_contrib
import stable_baselines3 as sb3
import torch
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.noise import NormalActionNoise

import deep
from mdp import Schedule

CARTPOLE, PENDULUM = "CartPole-v1", "Pendulum-v1"


@dataclass(frozen=True)
class Case:
    """`ours` and `theirs` build an agent for a run of the given number of steps."""

    name: str
    steps: int
    ours: Callable[[int], Any]
    theirs: Callable[[int], Any]


def peer(algorithm: Any, env: str, envs: int = 1, **settings: Any) -> Any:
    return algorithm("MlpPolicy", make_vec_env(env, envs), seed=0, device="cpu", **settings)


def noise() -> NormalActionNoise:
    return NormalActionNoise(np.zeros(1), np.full(1, 0.1))


def same(name: str, env: str, steps: int, algorithm: Any, theirs: dict, **ours: Any) -> Case:
    """`ours` restates the peer's defaults; `theirs` gives it what we always do."""
    ours = {"seed": 0, "normalize": False, "scale_rewards": False} | ours
    return Case(
        f"same:{name}:{env}",
        steps,
        lambda _: deep.METHODS[name](env, **ours),
        lambda _: peer(algorithm, env, **theirs),
    )


def rates(step_size: float) -> dict[str, float]:
    return {"step_size": step_size, "critic_step_size": step_size}


PPO = {"envs": 1, "rollout_steps": 2048, "batch_size": 64, "epochs": 10, "trace_decay": 0.95}
TRPO = PPO | {"batch_size": 128, "critic_step_size": 1e-3}
TRPO_SEARCH = {"cg_max_steps": 10, "line_search_shrinking_factor": 0.5}
A2C = {"envs": 1, "rollout_steps": 5, "standardize_advantages": False} | rates(7e-4)
CRITICS = {
    "batch_size": 256,
    "warmup_steps": 100,
    "target_rate": 0.005,
    "update_every": 1,
    "n_step": 1,
}
DDPG = CRITICS | {"hidden": (400, 300), "noise": 0.1} | rates(1e-3)
DQN = {
    "step_size": 1e-4,
    "batch_size": 32,
    "warmup_steps": 100,
    "update_every": 4,
    "target_every": 2500,
    "epsilon": Schedule.linear(1, 0.05, over=0.1),
    "max_gradient_norm": 10,
    "hidden": (64, 64),
    "max_repeat": 1,
    "n_step": 1,
    "double": False,
    "dueling": False,
}
ZOO_DQN = {
    "learning_rate": 2.3e-3,
    "batch_size": 64,
    "buffer_size": 100_000,
    "target_update_interval": 10,
    "train_freq": 256,
    "gradient_steps": 128,
    "exploration_fraction": 0.16,
    "exploration_final_eps": 0.04,
    "policy_kwargs": {"net_arch": [256, 256]},
}
ZOO_PPO_CARTPOLE = {
    "n_steps": 32,
    "batch_size": 256,
    "gae_lambda": 0.8,
    "gamma": 0.98,
    "n_epochs": 20,
    "learning_rate": lambda remaining: 1e-3 * remaining,
    "clip_range": lambda remaining: 0.2 * remaining,
}
ZOO_PPO_PENDULUM = {
    "n_steps": 1024,
    "gamma": 0.9,
    "learning_rate": 1e-3,
    "use_sde": True,
    "sde_sample_freq": 4,
}
ZOO_DDPG = {"gamma": 0.98, "buffer_size": 200_000, "action_noise": noise()}

CASES = [
    same("dqn", CARTPOLE, 8000, sb3.DQN, {}, **DQN),
    same("ppo", CARTPOLE, 6144, sb3.PPO, {}, **PPO, **rates(3e-4)),
    same("ppo", PENDULUM, 6144, sb3.PPO, {}, **PPO, **rates(3e-4)),
    same("ddpg", PENDULUM, 500, sb3.DDPG, {"action_noise": noise()}, **DDPG),
    same("a2c", CARTPOLE, 3000, sb3.A2C, {}, **A2C),
    same("trpo", CARTPOLE, 4096, sb3_contrib.TRPO, TRPO_SEARCH, **TRPO),
    same("td3", PENDULUM, 400, sb3.TD3, {"action_noise": noise()}, **DDPG),
    same("sac", PENDULUM, 400, sb3.SAC, {}, hidden=(256, 256), **CRITICS, **rates(3e-4)),
    # Warm-ups are 1,000 steps of 50,000 for DQN; for DDPG, 1,000 and the Zoo's 10,000 of 20,000.
    Case(
        f"zoo:dqn:{CARTPOLE}",
        5120,
        lambda steps: deep.DQN(CARTPOLE, seed=0, warmup_steps=steps // 50),
        lambda steps: peer(sb3.DQN, CARTPOLE, learning_starts=steps // 50, **ZOO_DQN),
    ),
    Case(
        f"zoo:ppo:{CARTPOLE}",
        16_128,
        lambda _: deep.PPO(CARTPOLE, seed=0),
        lambda _: peer(sb3.PPO, CARTPOLE, 8, **ZOO_PPO_CARTPOLE),
    ),
    Case(
        f"zoo:ppo:{PENDULUM}",
        8192,
        lambda _: deep.PPO(PENDULUM, seed=0),
        lambda _: peer(sb3.PPO, PENDULUM, 4, **ZOO_PPO_PENDULUM),
    ),
    Case(
        f"zoo:ddpg:{PENDULUM}",
        1000,
        lambda steps: deep.DDPG(PENDULUM, seed=0, warmup_steps=steps // 20),
        lambda steps: peer(sb3.DDPG, PENDULUM, learning_starts=steps // 2, **ZOO_DDPG),
    ),
]


def seconds(build: Callable[[int], Any], steps: int) -> float:
    agent = build(steps)
    quiet = {} if isinstance(agent, sb3.common.base_class.BaseAlgorithm) else {"progress": False}
    started = time.perf_counter()
    agent.learn(steps, **quiet)
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", nargs="*", help="parts of the cases' names; default, all")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    chosen = [case for case in CASES if any(part in case.name for part in options.cases or [""])]
    if not chosen:
        parser.error(f"no such case; there are {', '.join(case.name for case in CASES)}")
    torch.set_num_threads(1)
    print("| Case | Steps | Bellmark, s | SB3, s | Times faster (range) |\n|---|--:|--:|--:|--:|")
    for case in chosen:
        steps = case.steps
        seconds(case.ours, steps)  # Loads the kernels.
        rounds = [
            (seconds(case.ours, steps), seconds(case.theirs, steps)) for _ in range(options.rounds)
        ]
        ours, theirs = map(statistics.median, zip(*rounds, strict=True))
        ratios = sorted(peers / own for own, peers in rounds)
        ratio = f"{statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})"
        print(f"| {case.name} | {steps:,} | {ours:.2f} | {theirs:.2f} | {ratio} |", flush=True)


if __name__ == "__main__":
    main()
