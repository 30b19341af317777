"""Steps a second of TD(0) and Q-learning, as multiples of pymdptoolbox's Q-learning.

    python -m benchmarks.tabular_speed [--rounds 5] [--steps 10000000]

Rounds are interleaved. Our times are whole calls, set-up and the episode log included, after a
first call that compiles. The second table shows the cost of a step with and without traces as
models grow; both rise once a model outgrows the processor's cache.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial

import numpy as np
from mdptoolbox.mdp import QLearning as PeerQLearning

from mdp import MDP, Agent, TabularPolicy, from_gymnasium, worlds
from planners import QLearning, Sarsa, SarsaLambda, td_evaluation


def rate(work: Callable[[int], object], steps: int) -> float:
    started = time.perf_counter()
    work(steps)
    return steps / (time.perf_counter() - started)


def peer(model: MDP) -> Callable[[int], object]:
    """pymdptoolbox's learner on the same table. It knows no endings, so an ending restarts."""
    stored, shape = model.outcomes, (model.n_states, model.n_actions, model.n_states + 1)
    table = np.zeros(shape)
    np.add.at(
        table.reshape(-1, shape[2]), (stored.pairs(), stored.successors), stored.probabilities
    )
    table = table[..., :-1] + (table[..., -1] + ~model.available)[..., None] * model.start
    table = np.ascontiguousarray(table.transpose(1, 0, 2) / table.sum(axis=2).T[..., None])
    learner = PeerQLearning(table, model.rewards, model.discount)

    def learn(steps: int) -> None:
        learner.max_iter = steps
        learner.run()

    return learn


def predict(model: MDP, steps: int, trace_decay: float = 0.0) -> None:
    td_evaluation(TabularPolicy.uniform(model), model, steps=steps, trace_decay=trace_decay, seed=0)


def control(model: MDP, steps: int, method: Callable[..., Agent] = QLearning) -> None:
    method(model, seed=0).learn(steps, progress=False)


def against_the_peer(rounds: int, steps: int) -> None:
    models = {
        "FrozenLake": from_gymnasium("FrozenLake-v1", discount=0.99),
        "CliffWalking": from_gymnasium("CliffWalking-v1", discount=0.99),
        "Taxi": from_gymnasium("Taxi-v4", discount=0.99),
        "Forest": worlds.forest(),
    }
    print("| Model | pymdptoolbox, steps/s | TD(0) | Q-learning |\n|---|---|---|---|")
    for name, model in models.items():
        ours, theirs = [partial(predict, model), partial(control, model)], peer(model)
        for work in ours:
            work(10)
        rates = np.array(
            [
                [rate(theirs, max(steps // 500, 100)), *(rate(work, steps) for work in ours)]
                for _ in range(rounds)
            ]
        )
        ratios = np.median(rates[:, 1:] / rates[:, :1], axis=0)
        print(f"| {name} | {np.median(rates[:, 0]):,.0f} | {ratios[0]:,.0f}x | {ratios[1]:,.0f}x |")


def with_traces(rounds: int, steps: int) -> None:
    methods = [
        predict,
        partial(predict, trace_decay=0.9),
        partial(control, method=Sarsa),
        partial(control, method=partial(SarsaLambda, trace_decay=0.9)),
    ]
    print("\n| States | TD(0), ns a step | TD(0.9) | SARSA | SARSA(0.9) |\n|---|---|---|---|---|")
    for n_states in (100, 1_000, 10_000, 100_000):
        works = [partial(method, worlds.garnet(n_states=n_states)) for method in methods]
        for work in works:
            work(10)
        rates = np.median([[rate(work, steps) for work in works] for _ in range(rounds)], axis=0)
        print(f"| {n_states:,} | " + " | ".join(f"{1e9 / each:.0f}" for each in rates) + " |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--steps", type=int, default=10_000_000)
    options = parser.parse_args()
    against_the_peer(options.rounds, options.steps)
    with_traces(options.rounds, options.steps // 2)


if __name__ == "__main__":
    main()
