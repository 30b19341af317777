"""`tournament`: a round robin of policies, with its entrants, its ranking and its plot."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from bellmark.formatting import MISSING, align_columns, format_number, format_percent
from bellmark.games.pairings import Pairing, play
from bellmark.inputs.problems import GameProblem, NamedProblem
from bellmark.inputs.saved_policies import open_policy
from mdp import ConvergenceError, Game, PolicyError
from mdp._utils.arrays import Array
from mdp._utils.checks import did_you_mean
from mdp._utils.progress import Progress
from mdp.errors import printable
from mdp.io.archive import is_archive
from mdp.io.frames import LabelFormatter
from mdp.io.results import Tabulated
from mdp.plot import style
from mdp.plot.style import GREY, INK, PALETTE, add_legend, axes_or_new, plain_text
from mdp.policies.games import move_probabilities
from mdp.training.checkpoints import read_tree
from planners import solve
from planners.games.solution import GameSolution

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_RESULTS = ["wins", "draws", "losses"]
_COLUMNS_PER_BLOCK = 4
BUILT_IN_ENTRANTS = ("random", "solve")
_RESULT_COLOURS = {"wins": PALETTE[5], "draws": "#E4E4E4", "losses": PALETTE[1]}
_LEGEND = ("% won by the row", "% drawn", "% won by the column")
_WIDTH, _HEIGHT = 0.94, 0.86  # Of a cell's bar.
_MIN_LABELLED_FRACTION, _MAX_LABELLED_ENTRANTS = 0.22, 14


@dataclass(frozen=True, eq=False, repr=False)
class Tournament(Tabulated):
    """The exact results of a round robin. `to_frame` and `save` give the pairings.

    Attributes:
        pairings: A row for each `first` and `second` player, an entrant against itself included,
            with the first's probabilities of `wins`, `draws` and `losses`, and its `value`.
        ranking: By entrant, best first: its `rank`, its `steps` of training, those four numbers
            averaged over the other entrants and both seats, and its `regret`. The value ranks them,
            and then the regret.
        notes: Why any number is missing.
    """

    _title: str
    pairings: pd.DataFrame
    ranking: pd.DataFrame
    notes: tuple[str, ...] = ()

    def plot(self, *, ax: Axes | None = None) -> Axes:
        """Draw the table: each pairing's wins, draws and losses, and each entrant's regret."""
        return draw_table(self.pairings, self.ranking, ax)

    def _frame(self, formatter: LabelFormatter | None) -> pd.DataFrame:
        return self.pairings.copy()

    def __repr__(self) -> str:
        ranking, count = self.ranking, len(self.ranking)
        steps = ranking["steps"].astype(float)
        columns = {
            "rank": list(map(str, ranking["rank"])),
            "entrant": list(ranking.index),
            "steps": [MISSING if math.isnan(each) else f"{each:,.0f}" for each in steps],
            **{name: list(map(format_percent, ranking[name])) for name in _RESULTS},
            **{name: list(map(format_number, ranking[name])) for name in ("value", "regret")},
        }
        if steps.isna().all():
            del columns["steps"]
        parts = [
            f"{self._title}: {count} entrants, an exact round robin from both seats",
            align_columns([list(columns), *zip(*columns.values(), strict=True)], left=2),
            "The first player's wins / draws / losses. The row moves first:",
        ]
        names = list(self.pairings["second"][:count])
        cells = [" / ".join(map(format_percent, row)) for row in self.pairings[_RESULTS].to_numpy()]
        grid = np.array(cells, object).reshape(count, count)
        for first in range(0, count, _COLUMNS_PER_BLOCK):
            block = slice(first, first + _COLUMNS_PER_BLOCK)
            rows = [[name, *row[block]] for name, row in zip(names, grid, strict=True)]
            parts.append(align_columns([["", *names[block]], *rows]))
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
    """Play the tournament of these (name or None, entrant) pairs."""
    import pandas as pd

    game, solution = problem.game, cache(lambda: solve(problem.game))
    players, results, regrets, notes = read_entrants(named, game, solution), [], [], []
    count = len(players)
    with Progress("Tournament", total=count * (count + 1), unit=" scores") as progress:
        for first, second in product(players, players):
            results.append(play(game, first.table, second.table))
            progress.update(1)
        for entrant in players:
            try:
                regrets.append(solution().regret(entrant.table).total)
            except ConvergenceError as error:
                regrets.append(math.nan)
                notes.append(f"A regret is missing: {error}.")
            progress.update(1)
    names = [entrant.name for entrant in players]
    seats = pd.DataFrame(product(names, names), columns=["first", "second"])
    pairings = seats.join(pd.DataFrame(results))
    if pairings["wins"].isna().any():
        notes.append("Some pairings have no winner: their scores never settle, or are too many.")
    means = _mean_results(np.array(results).reshape(count, count, -1))
    steps = pd.array([entrant.steps for entrant in players], "Int64")
    metrics = dict(zip(Pairing._fields, means.T, strict=True))
    columns = {"steps": steps, **metrics, "regret": regrets}
    ranking = pd.DataFrame(columns, pd.Index(names, name="entrant"))
    ranking.insert(0, "rank", _ranks(means[:, -1], np.array(regrets)))
    ranking = ranking.sort_values("rank", kind="stable")
    return Tournament(problem.name, pairings, ranking, tuple(dict.fromkeys(notes)))


def _mean_results(results: Array) -> Array:
    """Each entrant's wins, draws, losses and value, over the other entrants and both seats."""
    as_second = results.transpose(1, 0, 2)[..., [2, 1, 0, 3]] * [1, 1, 1, -1]
    others = ~np.eye(len(results), dtype=bool)[..., None]
    with np.errstate(invalid="ignore"):  # A mean of +inf and -inf is NaN.
        return np.mean((results + as_second) / 2, axis=1, where=others)


def _ranks(values: Array, regrets: Array) -> list[int]:
    """Ranks from 1, by value and then regret. Entrants equal up to rounding share a rank."""
    metrics = np.column_stack([-values, regrets])
    scale = np.abs(metrics).max(initial=0.0, where=np.isfinite(metrics)) or 1.0
    keys = np.where(np.isnan(metrics), np.inf, np.round(metrics / scale, 9)).tolist()
    return [1 + sum(other < key for other in keys) for key in keys]


class Entrant(NamedTuple):
    """A name, (S, A) action probabilities for both seats, and any number of training steps."""

    name: str
    table: Array
    steps: int | None


def read_entrants(
    given: Iterable[tuple[Any, Any]], game: Game, solution: Callable[[], GameSolution]
) -> list[Entrant]:
    """Open (name or None, entrant) pairs, and give each a unique name."""
    entrants: dict[str, Entrant] = {}
    for name, entrant in given:
        steps = _training_steps(entrant)
        name = base = _default_name(entrant, steps) if name is None else str(name)
        for suffix in range(2, len(entrants) + 2):
            name = f"{base} ({suffix})" if name in entrants else name
        try:
            table = move_probabilities(open_entrant(entrant, game, solution), game)
        except PolicyError as error:
            raise PolicyError(f"{printable(name)} cannot enter: {error}") from error
        entrants[name] = Entrant(name, table, steps)
    if len(entrants) < 2:
        raise ValueError('A tournament needs two entrants. "random" and "solve" are always there.')
    return list(entrants.values())


def open_entrant(entrant: Any, game: Game, solution: Callable[[], GameSolution]) -> Any:
    """The policy that a name or a file stands for. Anything else is returned unchanged."""
    if isinstance(entrant, tuple) and len(entrant) == 2:
        return tuple(open_entrant(seat, game, solution) for seat in entrant)
    if not _is_file(entrant):
        return solution() if isinstance(entrant, str) and entrant == "solve" else entrant
    if not (Path(entrant).suffix or Path(entrant).exists()):
        raise ValueError(
            f"{entrant!r} is not a saved policy or agent, nor random or solve."
            + did_you_mean(entrant, BUILT_IN_ENTRANTS)
        )
    return open_policy(entrant, NamedProblem(game.model, "the game", {}, game.discount, None))


def _is_file(entrant: Any) -> bool:
    return isinstance(entrant, str | os.PathLike) and entrant not in BUILT_IN_ENTRANTS


def _training_steps(entrant: Any) -> int | None:
    steps = getattr(entrant, "steps", None)
    if _is_file(entrant) and Path(entrant).suffix.lower() == ".npz" and is_archive(entrant):
        steps = read_tree(entrant, None).get("steps")
    return steps if isinstance(steps, int) else None


def _default_name(entrant: Any, steps: int | None) -> str:
    if isinstance(entrant, str | os.PathLike):
        return Path(entrant).stem
    if isinstance(entrant, GameSolution):
        return "solve"
    if isinstance(entrant, tuple) and len(entrant) == 2:
        return " + ".join(dict.fromkeys(_default_name(seat, None) for seat in entrant))
    kind = getattr(entrant, "__name__", type(entrant).__name__).replace("<lambda>", "rule")
    return kind if steps is None else f"{kind} {steps:,}"


def table_figure_size(count: int) -> tuple[float, float]:
    """The figure size, in inches, for the table of `count` entrants."""
    return min(4.2 + 0.85 * count, 18), min(1.9 + 0.36 * count, 12)


def draw_table(pairings: pd.DataFrame, ranking: pd.DataFrame, ax: Axes | None) -> Axes:
    """Each cell is a bar of wins, draws and losses, in per cent. Regrets are in a last column."""
    count = len(ranking)
    ax, names = axes_or_new(ax, table_figure_size(count)), list(pairings["second"][:count])
    rows, columns = np.divmod(np.arange(count**2), count)
    lefts, bars = columns - _WIDTH / 2, []
    small: dict[str, Any] = {"size": 8, "color": INK, "va": "center"}
    for part, colour in _RESULT_COLOURS.items():
        shares = pairings[part].fillna(0).to_numpy()
        bars.append(ax.barh(rows, shares * _WIDTH, _HEIGHT, lefts, color=colour)[0])
        labelled = (shares >= _MIN_LABELLED_FRACTION) & (count <= _MAX_LABELLED_ENTRANTS)
        for cell in np.flatnonzero(labelled):
            share = shares[cell]
            text = f"{100 * share:.0f}" if not 0.995 <= share < 1 - 1e-9 else ">99"
            ax.text(lefts[cell] + share * _WIDTH / 2, rows[cell], text, ha="center", **small)
        lefts = lefts + shares * _WIDTH
    for cell in np.flatnonzero(pairings["wins"].isna()):
        ax.text(columns[cell], rows[cell], "no winner", ha="center", **small)

    regrets, place = ranking["regret"][names].to_numpy(), count + 0.2
    lengths = np.where(np.isfinite(regrets), regrets, 0.0)
    widths = _WIDTH * lengths / (lengths.max() or 1)
    ax.barh(range(count), widths, _HEIGHT, place - _WIDTH / 2, color=PALETTE[4], alpha=0.6)
    for row, regret in enumerate(regrets):
        ax.text(place, row, format_number(regret, 3), ha="center", **small)
    ax.axvline(count - 0.4, color=GREY, linewidth=0.8)

    texts = [plain_text(name, 24) for name in names]
    slanted = max(map(len, texts)) > 9 or count > _MAX_LABELLED_ENTRANTS
    slant: dict[str, Any] = {"rotation": 35, "ha": "left", "rotation_mode": "anchor"}
    ax.xaxis.tick_top()
    ax.xaxis.set_label_position("top")
    ax.set_xticks([*range(count), place], [*texts, "regret"], **slant if slanted else {})
    ax.set_yticks(range(count), texts)
    ax.set(xlim=(-0.55, place + 0.55), ylim=(count - 0.5, -0.5))
    ax.set(xlabel="moves second", ylabel="moves first")
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    add_legend(ax, list(zip(bars, _LEGEND, strict=True)), **style.BESIDE)
    return ax
