"""Each method's best setting in a sweep, scored on seeds that did not choose it.

The highest of several noisy means is biased upwards. So the lower half of the seeds choose the
setting, and the others give its score and its interval.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from bellmark.formatting import TextTable, format_interval, format_number, format_settings
from bellmark.results.frames import finished_runs
from bellmark.results.grid import Cell, Grid, method_of

if TYPE_CHECKING:
    import pandas as pd

    from bellmark.results.comparison import Comparison


def best_settings(
    grid: Grid, parts: Sequence[Comparison]
) -> tuple[pd.DataFrame | None, list[TextTable]]:
    """A row for each tuned method at each value of the other axes: as a frame, and as text."""
    import pandas as pd

    seeds = sorted({seed for part in parts for seed in part.runs["seed"]})
    choosing, scoring = seeds[: len(seeds) // 2], seeds[len(seeds) // 2 :]
    shared = [key for key in grid.axes if not method_of(key)]
    candidates: dict[tuple[Cell, str], list[tuple[dict[str, str], Comparison]]] = {}
    for cell, part in zip(grid.cells, parts, strict=True):
        texts = grid.texts(cell)
        for method in dict.fromkeys(filter(None, map(method_of, grid.axes))):
            own = {key: text for key, text in texts.items() if method_of(key) == method}
            group = tuple(texts[key] for key in shared), method
            candidates.setdefault(group, []).append((own, part))
    if not (candidates and choosing):
        return None, []
    records, rows = [], []
    for (cell, method), options in candidates.items():
        own, part = max(options, key=lambda x: _rank(_finished(x[1], method, choosing)))
        runs = _finished(part, method, scoring)
        texts = dict(zip(shared, cell, strict=True)) | own
        row: dict[str, Any] = {key: grid.entry(key, text) for key, text in texts.items()}
        row |= {"method": method, "seeds": len(runs)}
        for key in ("value", "regret"):
            row |= part._intervals.columns(method, key, runs[key])
        records.append(row)
        setting = format_settings({key.rpartition(".")[2]: text for key, text in own.items()})
        rows.append([*cell, method, setting, *_score_cells(row)])
    legend = [
        f"The first {len(choosing):,} of the {len(seeds):,} seeds chose the setting, and the rest "
        "give its score. The best row of the whole table is biased upwards."
    ]
    header = [*shared, "method", "setting", "value", "regret", "95% interval"]
    table = TextTable("The best settings", [], header, rows, [], legend, len(shared) + 2)
    return pd.DataFrame(records), [table]


def _finished(part: Comparison, method: str, seeds: list[int]) -> pd.DataFrame:
    return finished_runs(part.runs[part.runs["seed"].isin(seeds)], method)


def _rank(runs: pd.DataFrame) -> tuple[float, ...]:
    """The fewest failed runs win, then the highest value, and then the fastest learning."""
    # Two optimal policies may differ in value by a rounding error.
    value = 0.0 - runs["regret"].where(~runs["optimal"], 0.0).fillna(-runs["value"]).mean()
    area = runs["regret_area"].mean()
    return len(runs), *(-math.inf if math.isnan(x) else x for x in (value, -area))


def _score_cells(row: dict[str, Any]) -> list[str]:
    key = "value" if math.isnan(row["regret"]) else "regret"
    interval = format_interval(row[f"{key}_low"], row[f"{key}_high"])
    return [format_number(row["value"], 6), format_number(row["regret"], 3), interval]
