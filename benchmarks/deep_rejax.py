"""Race DQN and PPO against Rejax on CartPole, at equal settings, with 16 seeds on one core.

    python -m benchmarks.deep_rejax PATH/TO/PYTHON

That Python must have `rejax` and `gymnax`. It runs this file, so only the standard library is
imported at the top. The sides take turns, and neither's compiling or scoring is counted. The
figures are microseconds a step for each seed. DQN's replay buffers hold the whole run, and Rejax's
time for a step grows with that size, so try several `--steps`.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time

SEEDS, WARMUP, HIDDEN, STEP_SIZE = 16, 1_000, (64, 64), 3e-4

# Both have a double DQN with the squared error, and take one update for every four steps. Rejax
# takes those four in separate envs, and we take them in one. Neither normalises anything.
REJAX = {
    "dqn": {
        "agent_kwargs": {"activation": "relu"},  # Its Q-network always has two layers of 64.
        "num_envs": 4,
        "batch_size": 64,
        "fill_buffer": WARMUP,
        "target_update_freq": 256,
        "polyak": 0.0,
        "ddqn": True,
        "eps_end": 0.05,
        "exploration_fraction": 0.1,
    },
    "ppo": {
        "agent_kwargs": {"activation": "tanh", "hidden_layer_sizes": HIDDEN},
        "num_envs": 8,
        "num_steps": 125,
        "num_minibatches": 4,
        "num_epochs": 10,
        "ent_coef": 0.01,
        "max_grad_norm": 0.5,
    },
}


def our_settings(method: str, steps: int) -> dict[str, object]:
    from mdp import Schedule

    dqn = {
        "activation": "relu",
        "update_every": 4,
        "batch_size": 64,
        "warmup_steps": WARMUP,
        "buffer_size": steps,
        "target_every": 64,
        "double": True,
        "huber": False,
        "epsilon": Schedule.linear(1, 0.05, over=0.1),
    }
    ppo = {
        "activation": "tanh",
        "envs": 8,
        "rollout_steps": 1000,
        "batch_size": 250,
        "epochs": 10,
        "entropy_bonus": 0.01,
        "max_gradient_norm": 0.5,
    }
    shared = {"plain": True, "hidden": HIDDEN, "step_size": STEP_SIZE}
    return shared | (dqn if method == "dqn" else ppo)


def our_seconds(method: str, steps: int) -> float:
    from bellmark import compare

    options = {"steps": steps, "seeds": SEEDS, "settings": {method: our_settings(method, steps)}}
    runs = compare("CartPole-v1", [method], jobs=1, episodes=1, progress=False, **options).runs
    return runs.loc[runs["method"] == method, "seconds"].sum()


def serve_rejax(steps: int) -> None:
    """Compile both methods. Then train whichever is named on each line, and print the seconds."""
    import jax
    import rejax

    keys, programs = jax.random.split(jax.random.PRNGKey(0), SEEDS), {}
    for method, settings in REJAX.items():
        budget = {"total_timesteps": steps, "eval_freq": steps, "learning_rate": STEP_SIZE}
        budget |= {"buffer_size": steps} if method == "dqn" else {}
        agent = rejax.get_algo(method).create(env="CartPole-v1", **budget, **settings)
        agent = agent.replace(skip_initial_evaluation=True, eval_callback=lambda *_: 0.0)
        programs[method] = jax.jit(jax.vmap(agent.train)).lower(keys).compile()
    for line in sys.stdin:
        started = time.perf_counter()
        jax.block_until_ready(programs[line.strip()](keys))
        print(time.perf_counter() - started, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("python", help="a Python that has Rejax")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=10_000, help="for each seed")
    options = parser.parse_args()
    steps = options.steps
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # The other process inherits it.
    command, pipe = [options.python, __file__, "--serve", str(steps)], subprocess.PIPE
    print("| Method | Bellmark | Rejax | Times faster |\n|---|--:|--:|--:|")
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as peer:
        for method in REJAX:
            rounds = []
            for _ in range(options.rounds):
                print(method, file=peer.stdin, flush=True)
                rounds.append((float(peer.stdout.readline()), our_seconds(method, steps)))
            theirs, ours = (
                1e6 * statistics.median(x) / (SEEDS * steps) for x in zip(*rounds, strict=True)
            )
            print(f"| `{method}` | {ours:.1f} | {theirs:.1f} | {theirs / ours:.2f} |", flush=True)


if __name__ == "__main__":
    serve_rejax(int(sys.argv[2])) if sys.argv[1:2] == ["--serve"] else main()
