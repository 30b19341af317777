"""`tournament`, and its result."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np

from bellmark.games.entrants import read_entrants
from bellmark.games.pairings import Pairing, play
from bellmark.games.picture import draw_table
from bellmark.games.problem import GameProblem
from bellmark.results.table import NOTHING, aligned, number, percent
from mdp import ConvergenceError
from mdp._utils.arrays import Array
from mdp._utils.progress import Progress
from mdp.errors import printable
from mdp.io.frames import Spelling
from mdp.io.results import Tabulated
from planners import solve

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_CHANCES = ["wins", "draws", "losses"]
_COLUMNS_A_BLOCK = 4


@dataclass(frozen=True, eq=False, repr=False)
class Tournament(Tabulated):
    """The exact results of a round robin. `to_frame` and `save` give the pairings.

    Attributes:
        pairings: A row for each `first` and `second` player, an entrant against itself included,
            with the first's chances of `wins`, `draws` and `losses`, and expected reward, `value`.
        ranking: By entrant, best first: its `rank`, its `steps` of training, those four figures
            averaged over the other entrants and both seats, and its `regret`. The value ranks them,
            and then the regret.
        notes: Why any figure is missing.
    """

    _title: str
    pairings: pd.DataFrame
    ranking: pd.DataFrame
    notes: tuple[str, ...] = ()

    def plot(self, *, ax: Axes | None = None) -> Axes:
        """Draw the table: each pairing's wins, draws and losses, and each entrant's regret."""
        return draw_table(self.pairings, self.ranking, ax)

    def _frame(self, spell: Spelling | None) -> pd.DataFrame:
        return self.pairings.copy()

    def __repr__(self) -> str:
        ranking, count = self.ranking, len(self.ranking)
        steps = ranking["steps"].astype(float)
        columns = {
            "rank": list(map(str, ranking["rank"])),
            "entrant": list(ranking.index),
            "steps": [NOTHING if math.isnan(each) else f"{each:,.0f}" for each in steps],
            **{name: list(map(percent, ranking[name])) for name in _CHANCES},
            **{name: list(map(number, ranking[name].tolist())) for name in ("value", "regret")},
        }
        if steps.isna().all():
            del columns["steps"]
        parts = [
            f"{self._title}: {count} entrants, every pair from both seats, exactly",
            aligned([list(columns), *zip(*columns.values(), strict=True)], left=2),
            "The first player's wins / draws / losses. The row moves first:",
        ]
        names = list(self.pairings["second"][:count])
        cells = [" / ".join(map(percent, row)) for row in self.pairings[_CHANCES].to_numpy()]
        grid = np.array(cells, object).reshape(count, count)
        for first in range(0, count, _COLUMNS_A_BLOCK):
            block = slice(first, first + _COLUMNS_A_BLOCK)
            rows = [[name, *row[block]] for name, row in zip(names, grid, strict=True)]
            parts.append(aligned([["", *names[block]], *rows]))
        return "\n\n".join([*parts, *map(printable, self.notes)])


def tournament(game: Any, entrants: Any) -> Tournament:
    """Play every pair of entrants from both seats, exactly, and find each one's regret.

    Whoever collects more reward wins, and a game that goes on for ever without any is drawn.

    Args:
        game: A `Game`, a saved one, or a built-in one's name.
        entrants: A list, or a dict of name to entrant. Each is a policy, an agent, a saved file of
            either, "random" or "solve"; or a tuple of two of these, one for each seat.
    """
    if isinstance(entrants, str) or not isinstance(entrants, Iterable):
        raise TypeError(f'entrants is a list or a dict, such as ["solve", agent], not {entrants!r}')
    named = entrants.items() if isinstance(entrants, Mapping) else ((None, x) for x in entrants)
    return round_robin(GameProblem(game), named)


def round_robin(problem: GameProblem, named: Iterable[tuple[Any, Any]]) -> Tournament:
    """The tournament of these pairs of a name, or None, and an entrant."""
    import pandas as pd

    game, best = problem.game, cache(lambda: solve(problem.game))
    field, results, regrets, notes = read_entrants(named, game, best), [], [], []
    with Progress("Tournament", total=len(field) * (len(field) + 1), unit=" scores") as progress:
        for first, second in product(field, field):
            results.append(play(game, first.table, second.table))
            progress.update(1)
        for entrant in field:
            try:
                regrets.append(best().regret(entrant.table).total)
            except ConvergenceError as error:
                regrets.append(math.nan)
                notes.append(f"A regret is missing: {error}.")
            progress.update(1)
    names = [entrant.name for entrant in field]
    seats = pd.DataFrame(product(names, names), columns=["first", "second"])
    pairings = seats.join(pd.DataFrame(results))
    if pairings["wins"].isna().any():
        notes.append("Some pairings have no winner: their scores never settle, or are too many.")
    means = _means(np.array(results).reshape(len(field), len(field), -1))
    steps = pd.array([entrant.steps for entrant in field], "Int64")
    figures = dict(zip(Pairing._fields, means.T, strict=True))
    columns = {"steps": steps, **figures, "regret": regrets}
    ranking = pd.DataFrame(columns, pd.Index(names, name="entrant"))
    ranking.insert(0, "rank", _ranks(means[:, -1], np.array(regrets)))
    ranking = ranking.sort_values("rank", kind="stable")
    return Tournament(problem.name, pairings, ranking, tuple(dict.fromkeys(notes)))


def _means(results: Array) -> Array:
    """Each entrant's wins, draws, losses and value, over the other entrants and both seats."""
    as_second = results.transpose(1, 0, 2)[..., [2, 1, 0, 3]] * [1, 1, 1, -1]
    others = ~np.eye(len(results), dtype=bool)[..., None]
    with np.errstate(invalid="ignore"):  # Endless gains may meet endless losses.
        return np.mean((results + as_second) / 2, axis=1, where=others)


def _ranks(values: Array, regrets: Array) -> list[int]:
    """From 1, by value and then by regret. Entrants that only rounding separates share a rank."""
    figures = np.column_stack([-values, regrets])
    scale = np.abs(figures).max(initial=0.0, where=np.isfinite(figures)) or 1.0
    keys = np.where(np.isnan(figures), np.inf, np.round(figures / scale, 9)).tolist()
    return [1 + sum(other < key for other in keys) for key in keys]
