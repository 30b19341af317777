"""Draws on a grid: its cells, numbers, arrows, triangles and paths."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from mdp._utils.arrays import Array
from mdp.models.grid_layout import COLOURS, EXIT, CellKind, GridLayout
from mdp.plot.sketches import Sketch
from mdp.plot.style import INK, PALETTE, ink_on, literal, number_texts, shade

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.cm import ScalarMappable


# The longest side, in cells, at which each level of detail can still be read.
MAX_SIDE_FOR_NUMBERS = 16
MAX_SIDE_FOR_ARROWS = 45
_BLOCKS_A_SIDE = 16
_MAX_LANDMARKS = 20


def figure_size(grid: GridLayout, widest: float = 9) -> tuple[float, float]:
    """Inches that suit the grid's shape, with room for ticks and a colour bar."""
    rows, columns = grid.shape
    cell = widest * min(0.13, 1 / columns, 0.67 / rows)
    return max(columns * cell, 1.5) + 1.4, max(rows * cell, 1.2) + 0.7


def draw_cells(ax: Axes, grid: GridLayout, colours: Array | None = None) -> Array:
    """Draw the map, with these (S, 3) colours where the agent acts. Return each state's colour."""
    picture = grid.colours() / 255
    if colours is not None:
        picture[tuple(grid.cells[grid.has_moves].T)] = colours[grid.has_moves]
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
    if isinstance(grid, Sketch):
        _name_side(ax.yaxis, *grid.sides[0])
        _name_side(ax.xaxis, *grid.sides[1])
    if grid.wind.any() and columns <= MAX_SIDE_FOR_NUMBERS:
        gusts = [f"\n{'↑' if push > 0 else '↓'}{abs(push)}" if push else "" for push in grid.wind]
        ax.set_xticks(range(columns), [f"{column}{gust}" for column, gust in enumerate(gusts)])
        ax.set_xlabel("column and wind", color="#555555")
    ax.tick_params(length=0, labelcolor="#555555", labelsize="small")
    ax.spines[:].set_color("#555555")
    ax.grid(False)


def _name_side(axis: Any, name: str, first: int, step: int) -> None:
    axis.set_major_formatter(lambda at, _: f"{first + step * at:z.0f}")
    axis.set_label_text(literal(name), color="#555555")


def _draw_symbols(ax: Axes, grid: GridLayout, picture: Array) -> None:
    """Exits get their symbol in the middle. Cells with an arrow get it in a corner, or a ring."""
    from matplotlib.patches import Circle

    for row, column in np.argwhere(~np.isin(grid.kinds, (CellKind.FLOOR, CellKind.WALL))):
        symbol = str(grid.symbols[row, column]).replace("-", "\N{MINUS SIGN}")
        style: dict[str, Any] = {"color": ink_on(picture[row, column]), "weight": "bold"}
        if grid.kinds[row, column] < CellKind.WALL and max(grid.shape) > MAX_SIDE_FOR_NUMBERS:
            ring = PALETTE[3 if grid.kinds[row, column] == CellKind.START else 1]
            ax.add_patch(Circle((column, row), 0.5, fill=False, lw=1.5, ec=ring, zorder=2))
        elif grid.kinds[row, column] < CellKind.WALL:
            style["bbox"] = {"facecolor": picture[row, column], "linewidth": 0, "pad": 0}
            left = column - 0.43 + 0.055 * len(symbol)
            write(ax, left, row - 0.37, literal(symbol), min(0.16, 0.7 / len(symbol)), **style)
        else:
            write(ax, column, row, literal(symbol), min(0.5, 1.1 / len(symbol)), **style)


def _draw_landmarks(ax: Axes, grid: GridLayout) -> None:
    """On a large grid one cell is a speck, so mark the few starts and exits."""
    for kind, marker in (
        (CellKind.START, "o"),
        (CellKind.GOAL, "*"),
        (CellKind.HOLE, "X"),
        (CellKind.EXIT, "s"),
    ):
        rows, columns = np.nonzero(grid.kinds == kind)
        if 0 < len(rows) <= _MAX_LANDMARKS:
            ax.scatter(
                columns,
                rows,
                s=340 if marker == "*" else 90,
                marker=marker,
                color=np.divide(COLOURS[kind], 255),
                edgecolors=INK if kind == CellKind.START else "white",
                clip_on=False,
                zorder=5,
            )


def write(ax: Axes, x: float, y: float, text: str, room: Any, **style: Any) -> None:
    """Write text in a font of `room` data units; see `FittedText`."""
    from mdp.plot.fitted import FittedText

    ax.add_artist(FittedText(x, y, text, room, **style))


def draw_numbers(ax: Axes, grid: GridLayout, numbers: Array, under: Array, *, low: bool) -> None:
    """Write each state's number in its cell, `low` down if an arrow goes above it."""
    texts = number_texts(numbers[grid.has_moves])
    height = min(0.23 if low else 0.3, 1.35 / max(map(len, texts), default=1))
    inks = ink_on(under[grid.has_moves])
    for (row, column), text, ink in zip(grid.cells[grid.has_moves], texts, inks, strict=True):
        write(ax, column, row + (0.3 if low else 0), text, height, color=ink)


def draw_arrows(ax: Axes, grid: GridLayout, weights: Array, under: Array, *, high: bool) -> None:
    """Draw an arrow for each move, as long as its probability is next to the cell's likeliest."""
    from matplotlib.collections import EllipseCollection

    weights = weights / np.maximum(weights.max(axis=1, keepdims=True), 1e-300)
    shown = (weights > 0.02) & grid.has_moves[:, None]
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


def draw_flow(ax: Axes, grid: GridLayout, weights: Array) -> None:
    """Draw the mean move over each block of cells, where there are too many to show singly."""
    block = -(-max(grid.shape) // _BLOCKS_A_SIDE)
    cells, weights = grid.cells[grid.has_moves], weights[grid.has_moves]
    moves = weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-300) @ _unit(grid.moves)
    _, which, counts = np.unique(
        (cells // block) @ [grid.shape[1], 1], return_inverse=True, return_counts=True
    )
    row, column, down, right = (np.bincount(which, x) / counts for x in (*cells.T, *moves.T))
    if np.hypot(down, right).mean() < 0.4:
        return  # As in a maze, neighbours disagree, and their mean says nothing.
    vectors = 0.7 * block * np.column_stack([right, down])
    tails = np.column_stack([column, row]) - vectors / 2
    _quiver(ax, tails, vectors, 0.075 * block, color="white", edgecolor=INK, linewidth=0.5)


def _quiver(ax: Axes, tails: Array, vectors: Array, width: float, **style: Any) -> None:
    if len(tails):
        style |= {"units": "x", "angles": "xy", "scale_units": "xy", "scale": 1}  # All in cells.
        style |= {"headwidth": 4, "headlength": 3.8, "headaxislength": 3.4, "minshaft": 1.5}
        ax.quiver(*tails.T, *vectors.T, width=width, zorder=3, **style)


def _unit(moves: Array) -> Array:
    return moves / np.maximum(np.linalg.norm(moves, axis=1, keepdims=True), 1)


def draw_triangles(ax: Axes, grid: GridLayout, q_values: Array, scale: ScalarMappable) -> None:
    """Split each cell into a triangle a move, or nine squares if moves are diagonal."""
    from matplotlib.collections import PolyCollection

    n_moves = len(grid.moves) - (tuple(grid.moves[-1]) == EXIT)  # An exit shows its own number.
    centres, table = grid.cells[grid.has_moves, ::-1], q_values[grid.has_moves, :n_moves]
    colours = shade(scale, table)
    diagonal = bool(grid.moves.all(axis=1).any())
    detailed = max(grid.shape) <= MAX_SIDE_FOR_NUMBERS
    for action, move in enumerate(grid.moves[:n_moves, ::-1]):
        corners: Any = centres[:, None] + _share(move, diagonal)
        style: dict[str, Any] = {"edgecolor": "white", "linewidth": 0.5 * detailed}
        ax.add_collection(PolyCollection(corners, facecolor=colours[:, action], **style))
    if detailed:
        texts = np.reshape(number_texts(table), table.shape)
        height = min(0.15, (0.36 if diagonal else 0.52) / np.char.str_len(texts).max())
        best = np.isclose(table, table.max(axis=1, keepdims=True), rtol=0, atol=1e-6)
        for state, action in np.ndindex(table.shape):
            x, y = centres[state] + (0.33 if diagonal else 0.28, 0.34) * grid.moves[action, ::-1]
            weight = "bold" if best[state, action] else "normal"
            ink = ink_on(colours[state, action])
            write(ax, x, y, str(texts[state, action]), height, color=ink, weight=weight)


def _share(move: Array, diagonal: bool) -> Array:
    """The corners of a move's share of a cell that is centred on the origin."""
    square = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])
    if diagonal or not move.any():
        return move / 3 + square / 6
    side = move[::-1]
    return np.array([(0, 0), move + side, move - side]) / 2


def draw_path(ax: Axes, grid: GridLayout, states: Array, colour: str, number: int = 0) -> None:
    """Join the cells of `states`. Each path, by its `number`, keeps to a lane of its own."""
    states = states[grid.placed[states]] if isinstance(grid, Sketch) else states
    lane = 0.6 * ((0.5 + 0.382 * number) % 1 - 0.5)  # The golden section spreads any number evenly.
    points = grid.cells[states, ::-1] + lane
    width = np.clip(40 / max(grid.shape), 1.8, 2.5)
    ax.plot(*points.T, color=colour, linewidth=width, solid_capstyle="round", zorder=2)
    ax.plot(*points[0], "o", color=colour, markersize=7, zorder=4)
    ax.plot(*points[-1], "s", color=colour, markeredgecolor="white", markersize=8, zorder=2.5)
    if max(grid.shape) <= MAX_SIDE_FOR_ARROWS:
        steps = np.diff(points, axis=0)
        moved = steps.any(axis=1)
        heads = 0.2 * _unit(steps[moved].round())
        _quiver(ax, (points[:-1] + steps / 2)[moved] - heads / 2, heads, 0.045, color=colour)
