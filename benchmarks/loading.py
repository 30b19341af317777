"""How long large tables and logs take to become models, beside pandas parsing the same file.

pandas only splits the text into columns, so it is a floor and not a rival.

    python -m benchmarks.loading [--rows 1000000] [--rounds 1]
"""

import argparse
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from mdp import MDP, estimate_model, load

Job = Callable[[], object]


def transition_table(rows: int, rng: np.random.Generator) -> pd.DataFrame:
    """Five actions with two outcomes each, and no two numbers alike."""
    n_states = rows // 10
    return pd.DataFrame(
        {
            "state": np.repeat(np.arange(n_states), 10),
            "action": np.tile(np.repeat(np.arange(5), 2), n_states),
            "next_state": rng.integers(n_states, size=10 * n_states),
            "probability": rng.dirichlet([1, 1], 5 * n_states).ravel(),
            "reward": rng.normal(size=10 * n_states),
        }
    )


def jobs(rows: int, folder: Path) -> dict[str, tuple[Job, Job]]:
    """For each task, our call and the one that it is measured against."""
    rng = np.random.default_rng(0)
    table = transition_table(rows, rng)
    named = table.assign(**{c: "s" + table[c].astype(str) for c in ("state", "next_state")})
    cells = {c: [str(divmod(s, 300)) for s in table[c].tolist()] for c in ("state", "next_state")}
    on_a_grid = table.assign(**cells, probability=0.5, reward=table.reward.round(2))
    highs = [3 * rows // 10, 9, 100, 3 * rows // 10]
    log = pd.DataFrame(rng.integers(highs, size=(rows, 4)), columns=["s", "a", "r", "sp"])
    found: dict[str, tuple[Job, Job]] = {}
    for number, (task, frame, dialect) in enumerate(
        [
            ("load a table", table, {}),
            ("load a table with names and decimal commas", named, {"sep": ";", "decimal": ","}),
            (f"load a log over {highs[0]:,} states", log, {}),
            ("load a table with tuples and round numbers", on_a_grid, {}),
        ]
    ):
        path = folder / f"{number}.csv"
        frame.to_csv(path, index=False, **dialect)
        found[task] = partial(load, path, discount=0.9), partial(pd.read_csv, path, **dialect)
    model = MDP.from_transitions(table, discount=0.9)
    model.save(folder / "model.npz")
    read_table, read_log = (partial(pd.read_csv, folder / f"{number}.csv") for number in (0, 2))
    return found | {
        "from_transitions(frame)": (partial(MDP.from_transitions, table, discount=0.9), read_table),
        "estimate_model(frame)": (partial(estimate_model, log, discount=0.9), read_log),
        "load an .npz": (partial(load, folder / "model.npz"), read_table),
        "save a table (beside to_csv)": (
            partial(model.save, folder / "model.csv"),
            partial(table.to_csv, folder / "frame.csv", index=False),
        ),
    }


def seconds(job: Job) -> float:
    began = time.perf_counter()
    job()
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=1)
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "(?s).*Estimated from")
    print(f"| {options.rows:,} rows | Bellmark | pandas.read_csv | Ratio |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for task, pair in jobs(options.rows, Path(folder)).items():
            rounds = [[seconds(job) for job in pair] for _ in range(options.rounds)]
            ours, theirs = map(statistics.median, zip(*rounds, strict=True))
            print(f"| {task} | {ours:.2f} s | {theirs:.2f} s | {ours / theirs:.1f} |", flush=True)


if __name__ == "__main__":
    main()
