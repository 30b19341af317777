"""How long other tools' files take to become models, beside a peer reading the same file.

Storm builds a model too. pandas and SciPy only read the numbers, so they are floors.

    python -m benchmarks.formats [--transitions 1000000] [--rounds 3]
"""

import argparse
import math
import statistics
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse as sp
import stormpy
from scipy.io import loadmat, savemat

from benchmarks.loading import Job, seconds
from mdp import load


def write_files(transitions: int, folder: Path) -> None:
    """Five actions with two outcomes each, and no two numbers alike; and one dense matrix."""
    rng, n = np.random.default_rng(0), transitions // 10
    states, actions = np.repeat(np.arange(n), 10), np.tile(np.repeat(np.arange(5), 2), n)
    entered = np.sort((rng.integers(n, size=(5 * n, 1)) + np.arange(2)) % n).ravel()
    chances, paid = rng.dirichlet([1, 1], 5 * n).ravel(), rng.random((n, 5))
    rows = list(zip(*(x.tolist() for x in (states, actions, entered, chances)), strict=True))
    texts = {
        "m.tra": ["mdp", *(f"{s} {a} {t} {p}" for s, a, t, p in rows)],
        "m.lab": ["#DECLARATION", "init", "#END", "0 init"],
        "m.state.rew": [f"{s} {r}" for s, r in enumerate(paid[:, 0])],
        "m.drn": [f"@type: MDP\n@parameters\n\n@reward_models\nr\n@nr_states\n{n}"],
        "m.mdp": [f"states: {n} actions: 5", *(f"T: {a} : {s} : {t} {p}" for s, a, t, p in rows)],
    }
    texts["m.mdp"] += [f"R: * : {s} : * {r}" for s, r in enumerate(paid[:, 0])]
    texts["m.drn"].append(f"@nr_choices\n{5 * n}\n@model")
    for row, (s, a, t, p) in enumerate(rows):
        heads = [f"state {s} [0]{' init' * (s == 0)}"] if row % 10 == 0 else []
        heads += [f"\taction {a} [{paid[s, a]}]"] if row % 2 == 0 else []
        texts["m.drn"] += [*heads, f"\t\t{t} : {p}"]
    for name, lines in texts.items():
        (folder / name).write_text("\n".join(lines) + "\n")
    cells = np.empty(5, object)
    for action in range(5):
        own = actions == action
        cells[action] = sp.csc_array((chances[own], (states[own], entered[own])), shape=(n, n))
    savemat(folder / "m.mat", {"P": cells, "R": paid}, do_compression=True)
    side = math.isqrt(transitions)
    pd.DataFrame(rng.dirichlet(np.ones(side), side)).to_csv(folder / "m.csv")


def peers(folder: Path) -> dict[str, tuple[str, Job]]:
    """For each file, what it is measured against."""
    explicit = partial(stormpy.build_model_from_explicit, state_rewards=folder / "m.state.rew")
    words = partial(pd.read_csv, sep=" ", names=range(7), skiprows=1, low_memory=False)
    return {
        "m.tra": ("Storm", partial(explicit, folder / "m.tra", folder / "m.lab")),
        "m.drn": ("Storm", partial(stormpy.build_model_from_drn, folder / "m.drn")),
        "m.mdp": ("pandas", partial(words, folder / "m.mdp")),
        "m.mat": ("SciPy", partial(loadmat, folder / "m.mat")),
        "m.csv": ("pandas", partial(pd.read_csv, folder / "m.csv")),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--transitions", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print(f"| {options.transitions:,} transitions | Bellmark | Peer | Ratio |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as temporary:
        write_files(options.transitions, folder := Path(temporary))
        for name, (peer, job) in peers(folder).items():
            pair = partial(load, folder / name, discount=0.9), job
            rounds = [[seconds(each) for each in pair] for _ in range(options.rounds)]
            ours, theirs = map(statistics.median, zip(*rounds, strict=True))
            print(f"| {name[1:]} | {ours:.2f} s | {peer} {theirs:.2f} s | {ours / theirs:.1f} |")


if __name__ == "__main__":
    main()
