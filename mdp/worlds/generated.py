"""Random problems of any size, for tests and benchmarks."""

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.checks import check_count, check_fraction, require_memory
from mdp._utils.keywords import explains_keywords
from mdp._utils.seeding import spawn
from mdp.builders.assemble import assemble_rows, check_size
from mdp.builders.grid_maps import check_cells
from mdp.builders.gridworld import gridworld
from mdp.builders.rows import Rows
from mdp.models.labels import Labels
from mdp.models.model import MDP


@explains_keywords
def garnet(
    *,
    n_states: int = 100,
    n_actions: int = 4,
    branching: int = 5,
    seed: int = 0,
    discount: float = 0.99,
) -> MDP:
    """A random sparse model, in which each action leads to a few random states (Garnet).

    Each state-action pair has `branching` distinct next states, with uniformly random
    probabilities, and a reward drawn uniformly from 0 to 1.
    """
    n_states, n_actions = check_count("n_states", n_states), check_count("n_actions", n_actions)
    branching, n_pairs = check_count("branching", branching), n_states * n_actions
    if branching > n_states:
        raise ValueError(f"branching must be at most n_states, {n_states}, not {branching}")
    discount = check_fraction("discount", discount)
    check_size(n_states, n_actions, n_pairs * branching)
    require_memory(48 * n_pairs * branching, f"Drawing {n_pairs * branching:,} outcomes")
    [rng] = spawn(seed, 1)
    # The gaps of a uniformly random subset are Dirichlet-multinomial, so nothing is drawn twice.
    gaps = rng.multinomial(n_states - branching, rng.dirichlet(np.ones(branching + 1), n_pairs))
    rows = Rows(
        action_labels=Labels(range(n_actions), "action"),
        indptr=np.arange(n_pairs + 1) * branching,
        next_states=(gaps[:, :-1].cumsum(axis=1) + np.arange(branching)).ravel(),
        probabilities=rng.dirichlet(np.ones(branching), n_pairs).ravel(),
        rewards=rng.random((n_states, n_actions)),
    )
    return assemble_rows(rows, discount=discount)


@explains_keywords
def maze(
    *,
    rows: int = 15,
    columns: int = 21,
    loops: float = 0.0,
    slip: float = 0.0,
    seed: int = 0,
    discount: float = 1.0,
) -> MDP:
    """A random maze, from the top left to the bottom right with a reward of -1 for each step.

    Every cell can be reached. With `loops` at 0 there is one route between any two cells;
    otherwise that share of the other doors is open too.
    """
    rows, columns = check_count("rows", rows), check_count("columns", columns)
    loops, slip = check_fraction("loops", loops), check_fraction("slip", slip)
    discount = check_fraction("discount", discount)
    if rows * columns < 2:
        raise ValueError("a maze needs two cells, for its start and its goal")
    check_cells(rows * columns)
    cells = np.where(_passages(rows, columns, loops, *spawn(seed, 1)), ".", "#")
    cells[0, 0], cells[-1, -1] = "S", "G"
    lines = map("".join, cells.tolist())
    return gridworld(lines, discount=discount, slip=slip, step_reward=-1, legend={"G": 0})


def _passages(rows: int, columns: int, loops: float, rng: np.random.Generator) -> Array:
    """Return which cells are open: rooms at even coordinates, joined by a random spanning tree."""
    from scipy.sparse import coo_matrix
    from scipy.sparse.csgraph import minimum_spanning_tree

    cells = np.arange(rows * columns, dtype=np.int32).reshape(rows, columns)
    rooms = cells[::2, ::2]
    near = np.r_[rooms[:, :-1].ravel(), rooms[:-1].ravel()]
    far = np.r_[rooms[:, 1:].ravel(), rooms[1:].ravel()]
    doors = coo_matrix((1 + rng.random(len(near)), (near, far)), shape=(cells.size, cells.size))
    tree = minimum_spanning_tree(doors).tocoo()
    is_open: Array = np.zeros(cells.size, dtype=bool)
    is_open[rooms] = is_open[(tree.row + tree.col) // 2] = True
    is_open[(near + far)[rng.random(len(near)) < loops] // 2] = True
    is_open = is_open.reshape(rows, columns)
    # An even side leaves a line past the last rooms. It gets dead ends, and the goal.
    if rows % 2 == 0:
        is_open[-1, ::2] = True
    if columns % 2 == 0:
        is_open[: rows - 2 : 2, -1] = True
    is_open[-1, -1] = True
    return is_open
