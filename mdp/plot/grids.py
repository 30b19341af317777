"""Drawing on a grid: cells, numbers, arrows, Q-value triangles and paths."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from mdp._utils.arrays import Array
from mdp.models.grid_layout import COLOURS, EXIT, CellKind, GridLayout
from mdp.plot.layouts import InferredGrid
from mdp.plot.style import INK, PALETTE, add_fitted_text, format_numbers, plain_text, text_colour_on

if TYPE_CHECKING:
    from matplotlib.axes import Axes


# The longest side, in cells, at which each level of detail is still legible.
MAX_SIDE_FOR_NUMBERS = 16
MAX_SIDE_FOR_ARROWS = 45
_MAX_SIDE_UNSMOOTHED = 400
_BLOCKS_PER_SIDE = 16
_MAX_LANDMARKS = 20
_LANDMARKS = {CellKind.START: "o", CellKind.GOAL: "*", CellKind.HOLE: "X", CellKind.EXIT: "s"}
_MIN_ARROW_WEIGHT = 0.02  # Relative to the largest weight in the cell.
_MIN_MEAN_FLOW = 0.4  # The mean length of the blocks' average moves, which is 1 if all agree.
# Multiples of the golden section, modulo 1, are evenly spread however many there are.
_GOLDEN_SECTION = 0.382


def figure_size(grid: GridLayout, max_width: float = 9) -> tuple[float, float]:
    """Return a figure size in inches for the grid's shape, with space for ticks and a bar."""
    rows, columns = grid.shape
    cell = max_width * min(0.13, 1 / columns, 0.67 / rows)
    return max(columns * cell, 1.5) + 1.4, max(rows * cell, 1.2) + 0.7


def draw_cells(ax: Axes, grid: GridLayout, colours: Array | None = None) -> Array:
    """Draw the map, with (S, 3) `colours` where there are moves. Return each state's colour."""
    image = grid.colours() / 255
    if colours is not None:
        image[tuple(grid.cells[grid.has_moves].T)] = colours[grid.has_moves]
    rows, columns = grid.shape
    detailed = max(grid.shape) <= MAX_SIDE_FOR_ARROWS
    # A very thin grid would vanish at its true proportions.
    aspect: Any = "equal" if detailed or max(grid.shape) <= 12 * min(grid.shape) else "auto"
    # Smoothing keeps thin walls visible once cells are smaller than pixels, but it blends colours.
    fits_pixels = max(grid.shape) <= _MAX_SIDE_UNSMOOTHED
    ax.imshow(image, aspect=aspect, interpolation="nearest" if fits_pixels else "antialiased")
    if detailed:
        style: dict[str, Any] = {"color": "#9A9A9A", "linewidth": min(0.8, 8 / max(grid.shape))}
        ax.hlines(np.arange(1, rows) - 0.5, -0.5, columns - 0.5, zorder=1.5, **style)
        ax.vlines(np.arange(1, columns) - 0.5, -0.5, rows - 0.5, zorder=1.5, **style)
        _draw_symbols(ax, grid, image)
    else:
        _draw_landmarks(ax, grid)
    _format_axes(ax, grid)
    return image[tuple(grid.cells.T)]


def _format_axes(ax: Axes, grid: GridLayout) -> None:
    """Set the limits, ticks and spines. The tick labels of the columns also show any wind."""
    from matplotlib.ticker import MaxNLocator

    rows, columns = grid.shape
    ax.set(xlim=(-0.5, columns - 0.5), ylim=(rows - 0.5, -0.5))
    for axis, count in ((ax.xaxis, columns), (ax.yaxis, rows)):
        if count <= MAX_SIDE_FOR_NUMBERS:
            axis.set_ticks(range(count))
        else:
            axis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    if isinstance(grid, InferredGrid):
        _label_axis(ax.yaxis, *grid.sides[0])
        _label_axis(ax.xaxis, *grid.sides[1])
    if grid.wind.any() and columns <= MAX_SIDE_FOR_NUMBERS:
        winds = [f"\n{'↑' if push > 0 else '↓'}{abs(push)}" if push else "" for push in grid.wind]
        ax.set_xticks(range(columns), [f"{column}{wind}" for column, wind in enumerate(winds)])
        ax.set_xlabel("column and wind", color="#555555")
    ax.tick_params(length=0, labelcolor="#555555", labelsize="small")
    ax.spines[:].set_color("#555555")
    ax.grid(False)


def _label_axis(axis: Any, name: str, first: int, step: int) -> None:
    axis.set_major_formatter(lambda at, _: f"{first + step * at:z.0f}")
    axis.set_label_text(plain_text(name), color="#555555")


def _draw_symbols(ax: Axes, grid: GridLayout, image: Array) -> None:
    """Draw an exit's symbol in its centre, and any other in a corner or as a ring."""
    from matplotlib.patches import Circle

    for row, column in np.argwhere(~np.isin(grid.kinds, (CellKind.FLOOR, CellKind.WALL))):
        symbol = str(grid.symbols[row, column]).replace("-", "\N{MINUS SIGN}")
        style: dict[str, Any] = {"color": text_colour_on(image[row, column]), "weight": "bold"}
        if grid.kinds[row, column] < CellKind.WALL and max(grid.shape) > MAX_SIDE_FOR_NUMBERS:
            ring = PALETTE[3 if grid.kinds[row, column] == CellKind.START else 1]
            ax.add_patch(Circle((column, row), 0.5, fill=False, lw=1.5, ec=ring, zorder=2))
        elif grid.kinds[row, column] < CellKind.WALL:
            style["bbox"] = {"facecolor": image[row, column], "linewidth": 0, "pad": 0}
            left = column - 0.43 + 0.055 * len(symbol)
            size = min(0.16, 0.7 / len(symbol))
            add_fitted_text(ax, left, row - 0.37, plain_text(symbol), size, **style)
        else:
            size = min(0.5, 1.1 / len(symbol))
            add_fitted_text(ax, column, row, plain_text(symbol), size, **style)


def _draw_landmarks(ax: Axes, grid: GridLayout) -> None:
    """Mark the starts and exits of a grid whose single cells are too small to see."""
    for kind, marker in _LANDMARKS.items():
        rows, columns = np.nonzero(grid.kinds == kind)
        if 0 < len(rows) <= _MAX_LANDMARKS:
            area, edge = 340 if marker == "*" else 90, INK if kind == CellKind.START else "white"
            style: dict[str, Any] = {"color": np.divide(COLOURS[kind], 255), "edgecolors": edge}
            ax.scatter(columns, rows, area, marker=marker, clip_on=False, zorder=5, **style)


def draw_numbers(
    ax: Axes, grid: GridLayout, numbers: Array, background: Array, *, low: bool
) -> None:
    """Write each state's number in its cell. `low` leaves space for an arrow above it."""
    texts = format_numbers(numbers[grid.has_moves])
    height = min(0.23 if low else 0.3, 1.35 / max(map(len, texts), default=1))
    cells, colours = grid.cells[grid.has_moves], text_colour_on(background[grid.has_moves])
    for (row, column), text, colour in zip(cells, texts, colours, strict=True):
        add_fitted_text(ax, column, row + (0.3 if low else 0), text, height, color=colour)


def draw_arrows(
    ax: Axes, grid: GridLayout, weights: Array, background: Array, *, high: bool
) -> None:
    """Draw an arrow for each move, with a length proportional to its weight within the cell.

    A move that stays in place is a dot. `high` leaves space for a number below the arrows.
    """
    from matplotlib.collections import EllipseCollection

    weights = weights / np.maximum(weights.max(axis=1, keepdims=True), 1e-300)
    shown = (weights > _MIN_ARROW_WEIGHT) & grid.has_moves[:, None]
    states, actions = np.nonzero(shown)
    max_length = 0.28 if high else 0.42
    centres = grid.cells[states, ::-1] - np.array([0, 0.13 if high else 0])
    moves = grid.moves[actions, ::-1]
    vectors = max_length * weights[states, actions, None] * _unit_vectors(moves)
    # A single arrow is centred on the cell. Several arrows all start at the centre.
    is_single = (shown.sum(axis=1) == 1)[states, None]
    tails, vectors = centres - 0.75 * is_single * vectors, np.where(is_single, 1.5, 1) * vectors
    colours, stays = text_colour_on(background[states]), ~moves.any(axis=1)
    _quiver(ax, tails[~stays], vectors[~stays], 0.115 * max_length, color=colours[~stays])
    if stays.any():
        size = 0.6 * max_length * np.sqrt(weights[states, actions][stays])
        where = {"offsets": centres[stays], "offset_transform": ax.transData}
        ax.add_collection(EllipseCollection(size, size, 0, units="xy", fc=colours[stays], **where))


def draw_flow(ax: Axes, grid: GridLayout, weights: Array) -> None:
    """Draw the mean move of each block of cells, on a grid too large for an arrow in each."""
    block = -(-max(grid.shape) // _BLOCKS_PER_SIDE)
    cells, weights = grid.cells[grid.has_moves], weights[grid.has_moves]
    probabilities = weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-300)
    moves = probabilities @ _unit_vectors(grid.moves)
    blocks = (cells // block) @ [grid.shape[1], 1]
    _, which, counts = np.unique(blocks, return_inverse=True, return_counts=True)
    row, column, down, right = (np.bincount(which, x) / counts for x in (*cells.T, *moves.T))
    if np.hypot(down, right).mean() < _MIN_MEAN_FLOW:
        return  # Neighbouring cells disagree, as in a maze, so their mean is uninformative.
    vectors = 0.7 * block * np.column_stack([right, down])
    tails = np.column_stack([column, row]) - vectors / 2
    _quiver(ax, tails, vectors, 0.075 * block, color="white", edgecolor=INK, linewidth=0.5)


def _quiver(ax: Axes, tails: Array, vectors: Array, width: float, **style: Any) -> None:
    if len(tails):
        style |= {"units": "x", "angles": "xy", "scale_units": "xy", "scale": 1}  # Cell units.
        style |= {"headwidth": 4, "headlength": 3.8, "headaxislength": 3.4, "minshaft": 1.5}
        ax.quiver(*tails.T, *vectors.T, width=width, zorder=3, **style)


def _unit_vectors(moves: Array) -> Array:
    return moves / np.maximum(np.linalg.norm(moves, axis=1, keepdims=True), 1)


def draw_triangles(ax: Axes, grid: GridLayout, q_values: Array, colours: Array) -> None:
    """Split each cell into a triangle for each move, or nine squares if there are diagonals."""
    from matplotlib.collections import PolyCollection

    n_moves = len(grid.moves) - (tuple(grid.moves[-1]) == EXIT)  # An exit shows its own number.
    centres, table = grid.cells[grid.has_moves, ::-1], q_values[grid.has_moves, :n_moves]
    colours, diagonal = colours[grid.has_moves], bool(grid.moves.all(axis=1).any())
    detailed = max(grid.shape) <= MAX_SIDE_FOR_NUMBERS
    for action, move in enumerate(grid.moves[:n_moves, ::-1]):
        corners: Any = centres[:, None] + _move_polygon(move, diagonal)
        style: dict[str, Any] = {"edgecolor": "white", "linewidth": 0.5 * detailed}
        ax.add_collection(PolyCollection(corners, facecolor=colours[:, action], **style))
    if detailed:
        texts: Any = np.reshape(format_numbers(table), table.shape)
        height = min(0.15, (0.36 if diagonal else 0.52) / np.char.str_len(texts).max())
        greedy = np.isclose(table, table.max(axis=1, keepdims=True), rtol=0, atol=1e-6)
        for state, action in np.ndindex(table.shape):
            x, y = centres[state] + (0.33 if diagonal else 0.28, 0.34) * grid.moves[action, ::-1]
            weight = "bold" if greedy[state, action] else "normal"
            colour = text_colour_on(colours[state, action])
            add_fitted_text(ax, x, y, texts[state, action], height, color=colour, weight=weight)


def _move_polygon(move: Array, diagonal: bool) -> Array:
    """Return the vertices of a move's part of a cell that is centred on the origin."""
    square = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])
    if diagonal or not move.any():
        return move / 3 + square / 6
    side = move[::-1]
    return np.array([(0, 0), move + side, move - side]) / 2


def draw_path(ax: Axes, grid: GridLayout, states: Array, colour: str, number: int = 0) -> None:
    """Draw a line through the cells of `states`. `number` offsets it from other paths."""
    states = states[grid.has_cell[states]] if isinstance(grid, InferredGrid) else states
    offset = 0.6 * ((0.5 + _GOLDEN_SECTION * number) % 1 - 0.5)
    points = grid.cells[states, ::-1] + offset
    width = np.clip(40 / max(grid.shape), 1.8, 2.5)
    ax.plot(*points.T, color=colour, linewidth=width, solid_capstyle="round", zorder=2)
    ax.plot(*points[0], "o", color=colour, markersize=7, zorder=4)
    ax.plot(*points[-1], "s", color=colour, markeredgecolor="white", markersize=8, zorder=2.5)
    if max(grid.shape) <= MAX_SIDE_FOR_ARROWS:
        steps = np.diff(points, axis=0)
        moved = steps.any(axis=1)
        heads = 0.2 * _unit_vectors(steps[moved].round())
        _quiver(ax, (points[:-1] + steps / 2)[moved] - heads / 2, heads, 0.045, color=colour)
