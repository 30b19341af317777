"""A finished plan as DataFrames: its runs, its curves and its summary over seeds."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from bellmark.accounts import Account, columns_of
from bellmark.pomdp_bounds import further_regrets
from bellmark.results.statistics import told_apart
from bellmark.running.plans import Plan
from bellmark.running.run import Run
from mdp._utils.statistics import mean_interval

if TYPE_CHECKING:
    import pandas as pd

# A failed run's row has these, and its error.
NO_FIGURES = {
    "value": np.nan,
    "regret": np.nan,
    "exact": False,
    "optimal": False,
    "finish_chance": np.nan,
    "episode_return": np.nan,
    "steps": None,
    "seconds": np.nan,
    "iterations": None,
}
_COUNTS = {"steps": "Int64", "iterations": "Int64"}
_OTHER_COLUMNS = (
    *("method", "seed", "error", "seeds", "failed"),
    *("optimal_seeds", "never_finishes", "indistinct_from", "regret_at_most", "regret_full_sight"),
    *(f"{a}_{b}" for a in ("value", "regret") for b in ("low", "high", "median", "worst")),
)


def accounts_of(plan: Plan) -> dict[str, Account]:
    """The columns of runs and summary for the model's measures and groups."""
    return columns_of(plan.scorer.problem.rules, [*NO_FIGURES, *_OTHER_COLUMNS])


def runs_frame(plan: Plan) -> pd.DataFrame:
    """A row for each method and seed."""
    import pandas as pd

    rows, accounts = [], accounts_of(plan)
    for method in plan.methods:
        for seed in plan.seeds:
            run = plan.runs[method.name, seed]
            figures, error = (run.figures, "") if isinstance(run, Run) else ({}, run.message)
            usual = {key: figures.get(key, missing) for key, missing in NO_FIGURES.items()}
            more = {column: account.among(figures) for column, account in accounts.items()}
            more |= further_regrets(plan.scorer.bounds, figures.get("value", np.nan))
            rows.append({"method": method.name, "seed": seed, **usual, "error": error, **more})
    return pd.DataFrame(rows).astype(_COUNTS)


def curves_frame(plan: Plan) -> pd.DataFrame:
    """A row for each time that a run was scored."""
    import pandas as pd

    rows = [
        (method.name, seed, int(steps), seconds, value, plan.scorer.regret(value))
        for method in plan.methods
        for seed, run in plan.finished(method.name).items()
        for steps, seconds, value in run.arrays["curve"].tolist()
    ]
    return pd.DataFrame(rows, columns=["method", "seed", "steps", "seconds", "value", "regret"])


def summary_frame(plan: Plan) -> pd.DataFrame:
    """A row for each method, over the seeds on which it did not fail."""
    import pandas as pd

    names = [method.name for method in plan.methods]
    rows = [_summary_row(plan, name) for name in names]
    return pd.DataFrame(rows, index=names).astype(_COUNTS)


def _summary_row(plan: Plan, name: str) -> dict[str, Any]:
    runs = [run.figures for run in plan.finished(name).values()]
    columns = {
        key: np.array([run.get(key) for run in runs or [NO_FIGURES]], float) for key in NO_FIGURES
    }
    row: dict[str, Any] = {
        "method": name,
        "seeds": len(runs),
        "failed": len(plan.seeds) - len(runs),
    }
    for key, worst in (("value", np.min), ("regret", np.max)):
        mean, low, high = map(float, mean_interval(columns[key]))
        if is_certain(plan, name):
            low = high = mean
        with np.errstate(invalid="ignore"):
            median = np.median(columns[key])
        row |= {key: mean, f"{key}_low": low, f"{key}_high": high, f"{key}_median": median}
        row[f"{key}_worst"] = worst(columns[key])
    others = [method.name for method in plan.methods if method.name != name]
    means = {
        column: sum(map(account.among, runs)) / len(runs) if runs else np.nan
        for column, account in accounts_of(plan).items()
    }
    return row | {
        "optimal_seeds": int(columns["optimal"].sum()),
        "finish_chance": columns["finish_chance"].mean(),
        "never_finishes": sum(run["exact"] and run["finish_chance"] == 0 for run in runs),
        "episode_return": columns["episode_return"].mean(),
        "steps": np.round(columns["steps"].mean()),
        "seconds": columns["seconds"].mean(),
        "iterations": np.round(columns["iterations"].mean()),
        "exact": bool(columns["exact"].all()),
        "indistinct_from": ", ".join(other for other in others if are_alike(plan, name, other)),
        **means,
        **further_regrets(plan.scorer.bounds, row["value"]),
    }


def is_certain(plan: Plan, name: str) -> bool:
    """Whether a method's score involves no chance at all."""
    seeded = any(method.seeded for method in plan.methods if method.name == name)
    return not seeded and all(run.figures["exact"] for run in plan.finished(name).values())


def are_alike(plan: Plan, first: str, second: str) -> bool:
    """Whether two methods cannot be told apart on the seeds that both finished."""
    runs = plan.finished(first), plan.finished(second)
    seeds = sorted(runs[0].keys() & runs[1].keys())
    values = [[each[seed].figures["value"] for seed in seeds] for each in runs]
    if _is_proved_better(plan, first, second) or _is_proved_better(plan, second, first):
        return False
    certain = is_certain(plan, first) and is_certain(plan, second)
    return bool(seeds) and not told_apart(*values, tolerance=plan.scorer.tolerance, certain=certain)


def _is_proved_better(plan: Plan, name: str, other: str) -> bool:
    """Whether one exact score of `other` settles it, against a method that involves no chance.

    One endless loss makes the mean endless. And regret is never negative, so any loss at all puts
    the mean behind an optimal method's.
    """
    own, theirs = ([run.figures for run in plan.finished(n).values()] for n in (name, other))
    if not own or not is_certain(plan, name) or not np.isfinite(own[0]["value"]):
        return False
    return any(
        run["value"] == -np.inf or (own[0]["optimal"] and not run["optimal"])
        for run in theirs
        if run["exact"]
    )
