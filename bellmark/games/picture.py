"""A tournament's table as a picture."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from bellmark.results.table import number
from mdp.plot.style import GREY, INK, PALETTE, add_legend, axes_or_new, literal

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_PARTS = {"wins": PALETTE[5], "draws": "#E4E4E4", "losses": PALETTE[1]}
_LEGEND = ("% won by the row", "% drawn", "% won by the column")
_WIDTH, _HEIGHT = 0.94, 0.86  # Of a cell's bar.
_LEAST_WRITTEN, _MOST_ENTRANTS_WRITTEN = 0.22, 14


def table_size(count: int) -> tuple[float, float]:
    """The inches that suit a table of so many entrants."""
    return min(4.2 + 0.85 * count, 18), min(1.9 + 0.36 * count, 12)


def draw_table(pairings: pd.DataFrame, ranking: pd.DataFrame, ax: Axes | None) -> Axes:
    """Each cell is a bar of wins, draws and losses, in per cent. Regrets are in a last column."""
    count = len(ranking)
    ax, names = axes_or_new(ax, table_size(count)), list(pairings["second"][:count])
    rows, columns = np.divmod(np.arange(count**2), count)
    lefts, bars = columns - _WIDTH / 2, []
    small: dict[str, Any] = {"size": 8, "color": INK, "va": "center"}
    for part, colour in _PARTS.items():
        shares = pairings[part].fillna(0).to_numpy()
        bars.append(ax.barh(rows, shares * _WIDTH, _HEIGHT, lefts, color=colour)[0])
        for cell in np.flatnonzero((shares >= _LEAST_WRITTEN) & (count <= _MOST_ENTRANTS_WRITTEN)):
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
        ax.text(place, row, number(regret, 3), ha="center", **small)
    ax.axvline(count - 0.4, color=GREY, linewidth=0.8)

    texts = [literal(name, 24) for name in names]
    slanted = max(map(len, texts)) > 9 or count > _MOST_ENTRANTS_WRITTEN
    slant: dict[str, Any] = {"rotation": 35, "ha": "left", "rotation_mode": "anchor"}
    ax.xaxis.tick_top()
    ax.xaxis.set_label_position("top")
    ax.set_xticks([*range(count), place], [*texts, "regret"], **slant if slanted else {})
    ax.set_yticks(range(count), texts)
    ax.set(xlim=(-0.55, place + 0.55), ylim=(count - 0.5, -0.5))
    ax.set(xlabel="moves second", ylabel="moves first")
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    add_legend(ax, list(zip(bars, _LEGEND, strict=True)), beside=True)
    return ax
