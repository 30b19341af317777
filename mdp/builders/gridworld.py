"""Building a gridworld from its map."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mdp._utils.arrays import Array, concatenate_ranges
from mdp._utils.checks import check_choice, check_flag, check_fraction, check_number, require_memory
from mdp._utils.keywords import explains_keywords
from mdp.builders.assemble import assemble_rows, check_size
from mdp.builders.grid_maps import CellType, GridMap, Legend, read_map
from mdp.builders.rows import Rows
from mdp.errors import ModelError
from mdp.models.arguments import read_discount
from mdp.models.grid_layout import EXIT, MOVES, CellKind, GridLayout, Move
from mdp.models.labels import Labels
from mdp.models.model import MDP

_PEAK_BYTES_PER_OUTCOME = 100
_NEVER_OCCUPIED = (CellKind.WALL, CellKind.CLIFF, CellKind.TELEPORT)
_EXITS = (CellKind.GOAL, CellKind.HOLE, CellKind.EXIT)


@explains_keywords
def gridworld(
    text: str | Iterable[Any],
    *,
    discount: float,
    slip: float = 0.0,
    step_reward: float = 0.0,
    legend: Mapping[str, Any] | None = None,
    wind: Sequence[int] | None = None,
    diagonal: bool = False,
    stay: bool = False,
    exits: str = "terminal",
    all_cells: bool = False,
) -> MDP:
    """Build a model from a map, whose states are (row, column) from the top left.

    The actions are up, right, down and left. The reward of a move is `step_reward` plus that of
    the cell that it ends in. A move into a wall or off the map leaves the agent where it is.

    Args:
        text: One character a cell, or cells between spaces or commas; a string, or its rows.
            `.` or `F` is floor, `#` a wall and `S` a start. `G` is an exit with a reward of 1, `H`
            and `T` are exits with a reward of 0, and a number is an exit with that reward. `C` is
            a cliff, which gives a reward of -100 and leads to the start. In a map with no
            other floor, 0 is floor unless every exit is beside a start.
        slip: The total probability of moving sideways, half to each side.
        legend: Adds or changes symbols. Each maps to its reward, or to a dict with any of
            "reward", "terminal", "wall", "start" and "to". Entering a cell with "to" leads to that
            (row, column), or to any cell with that symbol, and gives the rewards of both.
        wind: For each column, how many rows up it pushes an agent that leaves it.
        diagonal: Add the four diagonal moves, which slide along the map's edge.
        stay: Add an action that does not move.
        exits: "terminal": entering an exit gives its reward and ends the episode. "action", as
            in Berkeley's CS188: an exit is a state whose only action, `exit`, does so.
        all_cells: Make walls, cliffs and teleports terminal states that are never reached. Maps
            of one size then have the same states, and cell (r, c) is number r * columns + c.
    """
    discount, slip = read_discount(discount), check_fraction("slip", slip)
    step_reward = check_number("step_reward", step_reward)
    by_action = check_choice("exits", exits, ("terminal", "action")) == "action"
    symbols = Legend(legend)
    grid_map = read_map(text, symbols)
    moves = [m for m in MOVES if (diagonal or not all(m)) and (stay or any(m)) and m != EXIT]
    grid = _layout(grid_map, moves, wind, check_flag("all_cells", all_cells))
    kinds = grid.kinds[tuple(grid.cells.T)]
    starts = kinds == CellKind.START if (kinds == CellKind.START).any() else grid.has_moves
    is_exit = np.isin(kinds, _EXITS) & by_action
    cell_rewards = grid_map.table("reward").astype(float)
    on_entry = np.where(np.isin(grid.kinds, _EXITS) & by_action, 0.0, cell_rewards)
    rows = _outcomes(grid_map, grid, symbols, slip, step_reward, on_entry.ravel())
    available = None
    if by_action:
        available = np.column_stack([*[~is_exit] * len(moves), is_exit])
        rows = _with_exit_action(rows, cell_rewards[tuple(grid.cells.T)])
        grid = replace(grid, moves=np.array([*moves, EXIT]))
    actions = Labels([MOVES[down, right][0] for down, right in grid.moves.tolist()], "action")
    return assemble_rows(
        replace(rows, state_labels=Labels(grid.cells), action_labels=actions),
        discount=discount,
        start=starts / starts.sum(),
        terminal=~(grid.has_moves | is_exit),
        available=available,
        grid=grid,
    )


def _layout(
    grid_map: GridMap, moves: list[Move], wind: Sequence[int] | None, all_cells: bool
) -> GridLayout:
    """Lay out the map. The agent never stays on a cliff or teleport, so they need not be states."""
    kinds = grid_map.table("kind")
    if (kinds >= CellKind.WALL).all():
        raise ModelError("the map has no floor to stand on: write '.' for floor")
    columns = kinds.shape[1]
    pushes: Array = np.zeros(columns) if wind is None else np.asarray(wind)
    if pushes.shape != (columns,) or pushes.dtype.kind not in "iuf" or not _are_integers(pushes):
        raise ModelError(f"wind must be {columns} whole numbers, one for each column, not {wind!r}")
    cells = np.argwhere(all_cells | ~np.isin(kinds, _NEVER_OCCUPIED))
    return GridLayout(grid_map.table("symbol"), kinds, cells, np.array(moves), pushes)


def _are_integers(numbers: Array) -> bool:
    return bool(((np.abs(numbers) < 2**31) & (numbers == numbers.round())).all())


def _outcomes(
    grid_map: GridMap,
    grid: GridLayout,
    legend: Legend,
    slip: float,
    step_reward: float,
    cell_rewards: Array,
) -> Rows:
    """Compute the outcomes of every move in every state."""
    moves: list[Move] = [(down, right) for down, right in grid.moves.tolist()]
    # Each action goes ahead or, by a quarter turn, to either side.
    headings = [[moves.index(m) for m in ((d, r), (r, -d), (-r, d))] for d, r in moves]
    heading_probabilities = np.array([1 - slip, slip / 2, slip / 2])
    possible = heading_probabilities > 0
    n_pairs = len(grid.cells) * len(moves)
    _check_memory(grid, n_pairs * int(possible.sum()))

    landings = np.column_stack([_landing(grid, move) for move in moves])
    entered = landings[:, np.array(headings)[:, possible]].ravel()
    probabilities = np.tile(heading_probabilities[possible], n_pairs)
    indptr = np.arange(n_pairs + 1) * possible.sum()
    rewards = step_reward + cell_rewards[entered]
    if any(cell.to is not None for cell in grid_map.cell_types):
        counts, arrivals = _teleport(grid_map, grid, legend, entered)
        teleported = arrivals != entered.repeat(counts)
        rewards = rewards.repeat(counts) + teleported * cell_rewards[arrivals]
        probabilities = (probabilities / counts).repeat(counts)
        indptr, entered = np.r_[0, counts.cumsum()][indptr], arrivals

    state_in = np.zeros(grid.shape, dtype=np.int32)
    state_in[tuple(grid.cells.T)] = np.arange(len(grid.cells))
    return Rows(indptr, state_in.ravel()[entered], probabilities, rewards)


def _with_exit_action(rows: Rows, rewards: Array) -> Rows:
    """Give each state a last action, which terminates with that state's entry in `rewards`."""
    counts = np.diff(rows.indptr).reshape(rewards.size, -1)
    ends = counts.sum(axis=1).cumsum()
    return Rows(
        np.r_[0, np.column_stack([counts, np.ones_like(ends)]).cumsum()],
        np.insert(rows.next_states, ends, np.arange(rewards.size)),
        np.insert(rows.probabilities, ends, 1.0),
        np.insert(rows.rewards, ends, rewards),
        np.insert(np.zeros(rows.rewards.size, bool), ends, True),
    )


def _check_memory(grid: GridLayout, n_outcomes: int) -> None:
    check_size(len(grid.cells), len(grid.moves), n_outcomes)
    what = f"Building a {grid.shape[0]:,} x {grid.shape[1]:,} grid with {n_outcomes:,} outcomes"
    require_memory(_PEAK_BYTES_PER_OUTCOME * n_outcomes, what)


def _landing(grid: GridLayout, move: Move) -> Array:
    """Return the cell, numbered row by row, in which `move` ends from each state."""
    (height, width), (row, column) = grid.shape, grid.cells.T
    walls = grid.kinds == CellKind.WALL
    new_row, new_column = (row + move[0]).clip(0, height - 1), (column + move[1]).clip(0, width - 1)
    blocked = walls[new_row, new_column]
    new_row, new_column = np.where(blocked, row, new_row), np.where(blocked, column, new_column)
    if grid.wind.any():
        # Move and wind add up before the edge is applied, as in Sutton and Barto's Example 6.5.
        aim = row + ~blocked * move[0] - grid.wind[column]
        rows = np.arange(height)[:, None]
        ceiling = np.maximum.accumulate(np.where(walls, rows + 1, 0))
        floor = np.minimum.accumulate(np.where(walls, rows - 1, height - 1)[::-1])[::-1]
        new_row = aim.clip(ceiling[new_row, new_column], floor[new_row, new_column])
    return (new_row * width + new_column).astype(np.int32)


def _teleport(
    grid_map: GridMap, grid: GridLayout, legend: Legend, entered: Array
) -> tuple[Array, Array]:
    """Return the number of destinations of each entered cell, and all of those, concatenated."""
    destinations = [_destinations(cell, grid_map, grid, legend) for cell in grid_map.cell_types]
    sizes = np.array([len(cells) for cells in destinations])
    codes = grid_map.codes.ravel()[entered]
    counts = np.maximum(sizes, 1)[codes]
    _check_memory(grid, int(counts.sum()))
    # After the teleports' destinations comes every cell, as the destination of entering it.
    cells = np.concatenate([*destinations, np.arange(grid_map.codes.size)])
    firsts = np.where(sizes[codes], (sizes.cumsum() - sizes)[codes], sizes.sum() + entered)
    return counts, cells[concatenate_ranges(firsts, counts)]


def _destinations(cell: CellType, grid_map: GridMap, grid: GridLayout, legend: Legend) -> Array:
    """Return the cells, numbered row by row, that a teleport leads to; none for another cell."""
    if cell.to is None:
        return np.empty(0, dtype=np.intp)
    leads = f"{cell.symbol!r} leads to {cell.to!r}"
    if isinstance(cell.to, str):
        target = legend.get(cell.to)
        wanted = [x == target or (cell.to == "S" and x.start) for x in grid_map.cell_types]
        destinations = np.flatnonzero(np.array(wanted)[grid_map.codes])
    else:
        inside = all(0 <= at < size for at, size in zip(cell.to, grid.shape, strict=True))
        destinations = np.array([np.ravel_multi_index(cell.to, grid.shape)] if inside else [])
    if not len(destinations):
        raise ModelError(f"{leads}, which is not on the map")
    if np.isin(grid.kinds.ravel()[destinations], _NEVER_OCCUPIED).any():
        raise ModelError(
            f"{leads}, which is a wall, a cliff or a teleport: choose floor or an exit"
        )
    return destinations
