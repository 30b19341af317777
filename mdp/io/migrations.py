"""Migrations: what a file saved by an earlier release lacks, and the values that stand in for it.

Each migration looks for the entry that it adds, and not at the file's format version, so it does
nothing to a current file. The code that restores an agent then sees only the current layout.
tests/files holds a file of each kind in each released format.
"""

import math
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

# Hyperparameters added since format 1, each at the value that turns it off. An agent saved without
# one was trained without it, and must not resume with the current default.
_ADDED_SETTINGS = {
    "count_bonus": 0,
    "restarts": False,
    "dense_share": 1.0,
    "cut_returns": False,
    "log_barrier": 0,
    "rising_discount": False,
    "state_values": False,
}


def migrate_kind(kind: str) -> str:
    """An archive's kind. Format 2 had one of its own for a model with observations."""
    return "model" if kind == "model with observations" else kind


def migrate_checkpoint(checkpoint: dict[str, Any], options: Collection[str]) -> None:
    """Bring what `Agent.save` wrote up to the current layout, in place.

    Args:
        options: The keywords that the agent's constructor takes.
    """
    checkpoint.setdefault("names", None)
    checkpoint.setdefault("total_in_episodes", False)
    checkpoint.setdefault("run_start", 0)
    for name, value in _ADDED_SETTINGS.items():
        if name in options:
            checkpoint["settings"].setdefault(name, value)
    state = checkpoint["state"]
    if not isinstance(state, dict):  # A user's own agent may store anything.
        return
    if state.keys() >= {"table", "position", "on_model"}:
        _migrate_tabular_learner(state, options)
    if state.keys() >= {"collector", "structure"}:
        _migrate_collector(state["collector"])
        _migrate_deep_agent(checkpoint)


def migrate_names(parts: list[Any]) -> list[Any]:
    """Stored labels, with the fifth entry of format 2: whether they are a POMDP's observations."""
    return [*parts, False] if len(parts) == 4 else parts


def _migrate_tabular_learner(state: dict[str, Any], options: Collection[str]) -> None:
    """Add the visit counts, the tables of the additions, and the clock of Dyna-Q+."""
    shape = np.shape(state["table"]["q"])
    if "tally" not in state:
        state["tally"] = {"visits": np.reshape(_closest_to_visits(state), shape)}
    state["tally"].setdefault("novelty", np.ones(shape))
    if "state_values" in options and "state_values" not in state:
        state["losses"] = {"lost": np.zeros(shape)}
        columns = dict.fromkeys(["values", "value_updates", "values_lost"], np.zeros((shape[0], 1)))
        state["state_values"] = columns | {"errors": np.zeros((shape[0], 2)), "totals": np.zeros(2)}
    if "time_bonus" in options and "clock" not in state:
        state["clock"] = {"tried_at": np.zeros(shape, np.int64), "now": np.zeros(1, np.int64)}


def _closest_to_visits(state: dict[str, Any]) -> Any:
    """What format 1 counted in place of visits: a learned model's samples, or else updates."""
    if "counts" in state:
        return state["counts"]["tries"]
    if "twins" in state:
        return state["twins"]["updates"].sum(axis=0)
    return state["table"]["updates"]


def _migrate_deep_agent(checkpoint: dict[str, Any]) -> None:
    """Add `plain` and the random stream of training, and turn the switch `workers` into a count."""
    state, settings = checkpoint["state"], checkpoint["settings"]
    state["structure"].setdefault("plain", False)
    if "streams" not in state:
        state["streams"] = {"counter": int(checkpoint["rng"].integers(2**63))}
    if isinstance(settings.get("workers"), bool):
        settings["workers"] = settings["envs"] if settings["workers"] else 1


def _migrate_collector(collector: dict[str, Any]) -> None:
    """Add what a deep agent keeps of each environment for restarts and for POMDPs."""
    collector.setdefault("episodes", list(range(1, len(collector["lengths"]) + 1)))
    collector.setdefault("hidden", None)
    collector.setdefault("seen", [])


def migrate_problem_summary(
    entry: dict[str, Any], metrics: list[dict[str, Any]], runs_csv: Path
) -> None:
    """Add to a results folder's "problem" entry what 0.1 and 0.2 did not store, in place.

    It is recovered from the `metrics` of the runs. The time limit is left unknown.
    """
    if "optimum" in entry:
        return
    entry |= entry["facts"] | {
        "optimum": _recover_optimum(metrics, runs_csv),
        "time_limit": None,
        "quantities": {key: list(x) for key, x in metrics[0].items() if isinstance(x, dict)},
        "reward_is_measure": False,
    }


def _recover_optimum(metrics: list[dict[str, Any]], runs_csv: Path) -> dict[str, float] | None:
    """The optimum is value plus regret. A POMDP's other two bounds are only in runs.csv."""
    import pandas as pd

    if not (scored := [run for run in metrics if not math.isnan(run["regret"])]):
        return None
    best = min(scored, key=lambda run: run["regret"])
    value = best["value"] + best["regret"]
    table = pd.read_csv(runs_csv) if runs_csv.exists() else pd.DataFrame()
    if "regret_full_sight" not in table:
        tolerance = max((run["regret"] for run in metrics if run["optimal"]), default=0.0)
        return {"value": value, "tolerance": max(tolerance, 1e-12 * abs(value))}
    row = table.loc[table["value"].idxmax()]
    full_sight = row.value + row.regret_full_sight
    return {
        "value": value,
        "error_bound": row.value + row.regret_at_most - value,
        "tolerance": 1e-5 * abs(value) + 1e-9 * abs(full_sight),  # The rule of 0.2.
        "full_sight": full_sight,
    }
