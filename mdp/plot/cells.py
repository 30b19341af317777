"""Draws on a grid: its cells, numbers, arrows, triangles and paths."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from mdp.grids.layout import COLOURS, GridLayout, Kind
from mdp.plot.style import INK, LINE_COLOURS, ink_on, literal, number_texts, shade

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.cm import ScalarMappable

Floats = NDArray[np.float64]

# The longest side, in cells, at which each level of detail can still be read.
MAX_SIDE_FOR_NUMBERS = 16
MAX_SIDE_FOR_ARROWS = 45
_BLOCKS_A_SIDE = 25
_MAX_LANDMARKS = 20


def figure_size(grid: GridLayout, widest: float = 9) -> tuple[float, float]:
    """Inches that suit the grid's shape, with room for ticks and a colour bar."""
    rows, columns = grid.shape
    cell = widest * min(0.13, 1 / columns, 0.67 / rows)
    return max(columns * cell, 1.5) + 1.4, max(rows * cell, 1.2) + 0.7


def draw_cells(ax: Axes, grid: GridLayout, colours: Floats | None = None) -> Floats:
    """Draw the map, with these (S, 3) colours where the agent acts. Return each state's colour."""
    picture = grid.colours() / 255
    if colours is not None:
        picture[tuple(grid.cells[grid.acts].T)] = colours[grid.acts]
    rows, columns = grid.shape
    detailed = max(grid.shape) <= MAX_SIDE_FOR_ARROWS
    # A very thin grid would vanish at its true proportions.
    aspect: Any = "equal" if detailed or max(grid.shape) <= 12 * min(grid.shape) else "auto"
    ax.imshow(picture, aspect=aspect, interpolation="nearest" if detailed else "antialiased")
    if detailed:
        style: dict[str, Any] = {"color": "#9A9A9A", "linewidth": min(0.8, 8 / max(grid.shape))}
        ax.hlines(np.arange(1, rows) - 0.5, -0.5, columns - 0.5, zorder=1.5, **style)
        ax.vlines(np.arange(1, columns) - 0.5, -0.5, rows - 0.5, zorder=1.5, **style)
        _draw_symbols(ax, grid, picture)
    else:
        _draw_landmarks(ax, grid)
    _frame(ax, grid)
    return picture[tuple(grid.cells.T)]


def _frame(ax: Axes, grid: GridLayout) -> None:
    from matplotlib.ticker import MaxNLocator

    rows, columns = grid.shape
    ax.set(xlim=(-0.5, columns - 0.5), ylim=(rows - 0.5, -0.5))
    for axis, count in ((ax.xaxis, columns), (ax.yaxis, rows)):
        if count <= MAX_SIDE_FOR_NUMBERS:
            axis.set_ticks(range(count))
        else:
            axis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    if grid.wind.any() and columns <= MAX_SIDE_FOR_NUMBERS:
        gusts = [f"\n{'↑' if push > 0 else '↓'}{abs(push)}" if push else "" for push in grid.wind]
        ax.set_xticks(range(columns), [f"{column}{gust}" for column, gust in enumerate(gusts)])
        ax.set_xlabel("column and wind", color="#555555")
    ax.tick_params(length=0, labelcolor="#555555", labelsize="small")
    ax.spines[:].set_color("#555555")
    ax.grid(False)


def _draw_symbols(ax: Axes, grid: GridLayout, picture: Floats) -> None:
    """Exits and cliffs get their symbol in the middle, and cells with an arrow in a corner."""
    for row, column in np.argwhere(~np.isin(grid.kinds, (Kind.FLOOR, Kind.WALL))):
        symbol = str(grid.symbols[row, column])
        style = {"color": ink_on(picture[row, column]), "weight": "bold"}
        if grid.kinds[row, column] < Kind.WALL:
            left = column - 0.42 + 0.06 * len(symbol)
            write(ax, left, row - 0.36, literal(symbol), min(0.19, 0.9 / len(symbol)), **style)
        else:
            write(ax, column, row, literal(symbol), min(0.5, 1.1 / len(symbol)), **style)


def _draw_landmarks(ax: Axes, grid: GridLayout) -> None:
    """On a large grid one cell is a speck, so mark the few starts and exits."""
    for kind, marker in ((Kind.START, "o"), (Kind.GOAL, "*"), (Kind.HOLE, "X"), (Kind.EXIT, "s")):
        rows, columns = np.nonzero(grid.kinds == kind)
        if 0 < len(rows) <= _MAX_LANDMARKS:
            ax.scatter(
                columns,
                rows,
                s=260 if marker == "*" else 90,
                marker=marker,
                color=np.divide(COLOURS[kind], 255),
                edgecolors=INK,
                clip_on=False,
                zorder=5,
            )


def write(ax: Axes, x: float, y: float, text: str, room: Any, **style: Any) -> None:
    """Write text in a font of `room` data units; see `FittedText`."""
    from mdp.plot.fitted import FittedText

    ax.add_artist(FittedText(x, y, text, room, **style))


def draw_numbers(ax: Axes, grid: GridLayout, numbers: Floats, under: Floats, *, low: bool) -> None:
    """Write each state's number in its cell, `low` down if an arrow goes above it."""
    texts = number_texts(numbers[grid.acts])
    height = min(0.23 if low else 0.3, 1.35 / max(map(len, texts), default=1))
    inks = ink_on(under[grid.acts])
    for (row, column), text, ink in zip(grid.cells[grid.acts], texts, inks, strict=True):
        write(ax, column, row + (0.32 if low else 0), text, height, color=ink)


def draw_arrows(ax: Axes, grid: GridLayout, weights: Floats, under: Floats, *, high: bool) -> None:
    """Draw an arrow for each move, as long as its probability is next to the cell's likeliest."""
    from matplotlib.collections import EllipseCollection

    if max(grid.shape) > MAX_SIDE_FOR_ARROWS:
        _draw_flow(ax, grid, weights)
        return
    weights = weights / np.maximum(weights.max(axis=1, keepdims=True), 1e-300)
    shown = (weights > 0.02) & grid.acts[:, None]
    states, actions = np.nonzero(shown)
    reach = 0.28 if high else 0.42
    centres = grid.cells[states, ::-1] - np.array([0, 0.13 if high else 0])
    moves = grid.moves[actions, ::-1]
    vectors = reach * weights[states, actions, None] * _unit(moves)
    # A lone arrow looks best across the middle; several start there.
    alone = (shown.sum(axis=1) == 1)[states, None]
    tails, vectors = centres - 0.75 * alone * vectors, np.where(alone, 1.5, 1) * vectors
    inks, stays = ink_on(under[states]), ~moves.any(axis=1)
    _quiver(ax, tails[~stays], vectors[~stays], 0.115 * reach, color=inks[~stays])
    if stays.any():
        size = 0.6 * reach * np.sqrt(weights[states, actions][stays])
        where = {"offsets": centres[stays], "offset_transform": ax.transData}
        ax.add_collection(EllipseCollection(size, size, 0, units="xy", fc=inks[stays], **where))


def _draw_flow(ax: Axes, grid: GridLayout, weights: Floats) -> None:
    """Draw the mean move over each block of cells, where there are too many to show singly."""
    block = -(-max(grid.shape) // _BLOCKS_A_SIDE)
    cells, weights = grid.cells[grid.acts], weights[grid.acts]
    moves = weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-300) @ _unit(grid.moves)
    _, which, counts = np.unique(
        (cells // block) @ [grid.shape[1], 1], return_inverse=True, return_counts=True
    )
    row, column, down, right = (np.bincount(which, x) / counts for x in (*cells.T, *moves.T))
    vectors = 0.8 * block * np.column_stack([right, down])
    tails = np.column_stack([column, row]) - vectors / 2
    _quiver(ax, tails, vectors, 0.09 * block, color="white", edgecolor=INK, linewidth=0.5)


def _quiver(ax: Axes, tails: Floats, vectors: Floats, width: float, **style: Any) -> None:
    if len(tails):
        in_cells = {"units": "x", "angles": "xy", "scale_units": "xy", "scale": 1, "width": width}
        head = {"headwidth": 4, "headlength": 3.8, "headaxislength": 3.4, "minlength": 0}
        ax.quiver(*tails.T, *vectors.T, zorder=3, **in_cells, **head, **style)


def _unit(moves: NDArray[np.int64]) -> Floats:
    return moves / np.maximum(np.linalg.norm(moves, axis=1, keepdims=True), 1)


def draw_triangles(ax: Axes, grid: GridLayout, q_values: Floats, scale: ScalarMappable) -> None:
    """Split each cell into a wedge for each move, with the best moves' numbers in bold."""
    from matplotlib.collections import PolyCollection

    centres, table = grid.cells[grid.acts, ::-1], q_values[grid.acts]
    colours = shade(scale, table)
    diagonal = bool(grid.moves.all(axis=1).any())
    detailed = max(grid.shape) <= MAX_SIDE_FOR_NUMBERS
    for action, move in enumerate(grid.moves[:, ::-1]):
        corners = centres[:, None] + _wedge(move, diagonal)
        style = {"edgecolor": "white", "linewidth": 0.5 * detailed, "zorder": 1 + 0.1 * action / 9}
        ax.add_collection(PolyCollection(corners, facecolor=colours[:, action], **style))
    if detailed:
        texts = np.reshape(number_texts(table), table.shape)
        height = min(0.15, (0.42 if diagonal else 0.56) / np.char.str_len(texts).max())
        best = np.isclose(table, table.max(axis=1, keepdims=True), rtol=0, atol=1e-6)
        for state, action in np.ndindex(table.shape):
            x, y = centres[state] + (0.31, 0.35) * grid.moves[action, ::-1]
            weight = "bold" if best[state, action] else "normal"
            ink = ink_on(colours[state, action])
            write(ax, x, y, texts[state, action], height, color=ink, weight=weight)


def _wedge(move: NDArray[np.int64], diagonal: bool) -> Floats:
    """The corners of a move's share of a cell that is centred on the origin."""
    if not move.any():
        return 0.15 * np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])
    angles = np.arctan2(move[1], move[0]) + np.array([-1, 0, 1]) * np.pi / (8 if diagonal else 4)
    rays = np.column_stack([np.cos(angles), np.sin(angles)])
    return np.vstack([(0, 0), 0.5 * rays / np.abs(rays).max(axis=1, keepdims=True)])


def draw_path(ax: Axes, grid: GridLayout, states: NDArray[np.int64], number: int) -> None:
    """Join the cells of `states`. Each path, by its `number`, keeps to a lane of its own."""
    turn = 2.4 * number  # The golden angle spreads any number of lanes evenly.
    lane = min(0.3, 0.13 * np.sqrt(number)) * np.array([np.cos(turn), np.sin(turn)])
    points = grid.cells[states, ::-1] + lane
    colour, width = LINE_COLOURS[number % len(LINE_COLOURS)], np.clip(40 / max(grid.shape), 1, 2.5)
    ax.plot(*points.T, color=colour, linewidth=width, alpha=0.85, solid_capstyle="round", zorder=2)
    ax.plot(*points[0], "o", color=colour, markersize=7, zorder=4)
    ax.plot(*points[-1], "s", color=colour, markeredgecolor="white", markersize=8, zorder=4)
    if max(grid.shape) <= MAX_SIDE_FOR_ARROWS:
        steps = np.diff(points, axis=0)
        moved = steps.any(axis=1)
        heads = 0.2 * _unit(steps[moved].round())
        _quiver(ax, (points[:-1] + steps / 2)[moved] - heads / 2, heads, 0.045, color=colour)
