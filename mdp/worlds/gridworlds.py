"""Gridworlds from textbooks and courses. Most states are (row, column), from the top left."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from mdp._utils.checks import check_fraction, check_number
from mdp._utils.keywords import explains_keywords
from mdp.builders.function import from_function
from mdp.builders.gridworld import gridworld
from mdp.envs.from_gymnasium import from_gymnasium
from mdp.models.grid_layout import CellKind, GridLayout
from mdp.models.model import MDP
from mdp.worlds.common import OutcomeIterator, uniform

_MOVES = {"up": (-1, 0), "right": (0, 1), "down": (1, 0), "left": (0, -1)}
Cell = tuple[int, int]


@explains_keywords
def gridworld_4x3(
    *, step_reward: float = -0.04, slip: float = 0.2, edition: int = 3, discount: float = 1.0
) -> MDP:
    """Russell and Norvig's slippery 4x3 world, whose exits give rewards of +1 and -1.

    In the 3rd edition an exit's reward is the utility of being there, one step later. In the 4th
    it is given on entering, instead of `step_reward`. The book's (x, y) is our (3 - y, x - 1).
    """
    if edition not in (3, 4):
        raise ValueError(f"edition must be 3 or 4, not {edition!r}")
    discount = check_fraction("discount", discount)
    step_reward = check_number("step_reward", step_reward)
    exits = {
        symbol: {
            "reward": discount * reward if edition == 3 else reward - step_reward,
            "terminal": True,
        }
        for symbol, reward in (("+1", 1), ("-1", -1))
    }
    rows = [". . . +1", ". # . -1", "S . .  ."]
    return gridworld(rows, discount=discount, slip=slip, step_reward=step_reward, legend=exits)


@explains_keywords
def gridworld_4x4(*, discount: float = 1.0) -> MDP:
    """Two corner exits, and a reward of -1 for each step (Sutton and Barto, Figure 4.1)."""
    return gridworld(["T...", "....", "....", "...T"], discount=discount, step_reward=-1)


@explains_keywords
def gridworld_5x5(*, discount: float = 0.9) -> MDP:
    """A continuing task with two rewarding cells (Sutton and Barto, Figure 3.2).

    Any action in A gives a reward of 10 and leads to A'; in B it gives 5 and leads to B'. A move
    off the grid gives -1.
    """
    jumps = {(0, 1): ((4, 1), 10), (0, 3): ((2, 3), 5)}

    def outcomes(cell: Cell, action: str) -> OutcomeIterator:
        ahead = _step(cell, action)
        next_state, reward = jumps.get(cell, (ahead, -1 if ahead == cell else 0))
        yield next_state, 1, reward

    start = uniform(np.ndindex(5, 5))
    model = from_function(start, _MOVES, outcomes, discount=discount, action_labels=_MOVES)
    drawn = [". A . B .", ". . . . .", ". . . B' .", ". . . . .", ". A' . . ."]
    return _on_open_grid(model, [row.split() for row in drawn])


@explains_keywords
def cliff_walking(*, slip: float = 0.0, discount: float = 1.0) -> MDP:
    """The shortest path runs along a cliff (Sutton and Barto, Example 6.6).

    A step gives a reward of -1. Falling gives -100 instead, and leads back to the start.
    """
    rows = ["." * 12] * 3 + ["SCCCCCCCCCCG"]
    return gridworld(rows, discount=discount, slip=slip, step_reward=-1, legend={"C": -99, "G": 0})


@explains_keywords
def windy_gridworld(*, diagonal: bool = False, stay: bool = False, discount: float = 1.0) -> MDP:
    """A crosswind blows between the start and the goal (Sutton and Barto, Example 6.5)."""
    return gridworld(
        ["." * 10] * 3 + ["S......G.."] + ["." * 10] * 3,
        discount=discount,
        step_reward=-1,
        legend={"G": 0},
        wind=[0, 0, 0, 1, 1, 1, 2, 2, 1, 0],
        diagonal=diagonal,
        stay=stay,
    )


@explains_keywords
def dyna_maze(*, discount: float = 0.95) -> MDP:
    """A small maze with a reward only at the goal (Sutton and Barto, Example 8.1)."""
    maze = """
        .......#G
        ..#....#.
        S.#....#.
        ..#......
        .....#...
        .........
    """
    return gridworld(maze, discount=discount)


@explains_keywords
def frozen_lake(*, size: int = 4, slippery: bool = True, discount: float = 0.99) -> MDP:
    """Gymnasium's FrozenLake, 4x4 or 8x8, with its own numbering and time limit."""
    import gymnasium

    if size not in (4, 8):
        raise ValueError(f"size must be 4 or 8, not {size!r}. For another map, use gridworld")
    name = "FrozenLake-v1" if size == 4 else "FrozenLake8x8-v1"
    return from_gymnasium(gymnasium.make(name, is_slippery=slippery), discount=discount)


@explains_keywords
def reset_grid(*, reset: float = 0.0, discount: float = 0.99) -> MDP:
    """A reward in every cell, and random resets to a corner (University of Liege, INFO8003).

    With probability `reset` the agent goes to (0, 0) instead of moving. The reward is the number
    in the cell arrived at, also after a move off the grid.
    """
    reset = check_fraction("reset", reset)
    rewards = [
        [-3, 1, -5, 0, 19],
        [6, 3, 8, 9, 10],
        [5, -8, 4, 1, -8],
        [6, -9, 4, 19, -5],
        [-20, -17, -4, -3, 9],
    ]

    def outcomes(cell: Cell, action: str) -> OutcomeIterator:
        for (row, column), probability in ((_step(cell, action), 1 - reset), ((0, 0), reset)):
            yield (row, column), probability, rewards[row][column]

    start = uniform(np.ndindex(5, 5))
    model = from_function(start, _MOVES, outcomes, discount=discount, action_labels=_MOVES)
    return _on_open_grid(model.replace(start=(3, 0)), [list(map(str, row)) for row in rewards])


def _step(cell: Cell, action: str) -> Cell:
    """Return where a move leads on a 5 x 5 grid."""
    down, right = _MOVES[action]
    return min(max(cell[0] + down, 0), 4), min(max(cell[1] + right, 0), 4)


def _on_open_grid(model: MDP, symbols: Sequence[Sequence[str]]) -> MDP:
    """Attach a layout with no walls or exits, so that `model` prints and plots as a grid."""
    table = np.array(symbols)
    grid = GridLayout(
        symbols=table,
        kinds=np.where(table == ".", CellKind.FLOOR, CellKind.MARKED),
        cells=np.array(list(model.state_labels)),
        moves=np.array(list(_MOVES.values())),
        wind=np.zeros(table.shape[1], dtype=np.int64),
    )
    return replace(model, grid=grid)


class Pose(NamedTuple):
    """Where the robot is and which way it faces. It equals, and prints as, a plain tuple."""

    x: int
    y: int
    heading: int

    def __repr__(self) -> str:
        return repr(tuple(self))


@explains_keywords
def heading_robot(*, slip: float = 0.0, discount: float = 0.9) -> MDP:
    """A robot with twelve clock headings drives between lanes to a goal (UCLA, EE209AS).

    The state is (x, y, heading), with y upward. Before a move the heading slips an hour each way
    with probability `slip`. The robot then goes one cell forward or backward, and turns.
    """
    slip = check_number("slip", slip, least=0, most=0.5)
    drives = {
        f"{gear}{side}": (sign, turn)
        for gear, sign in (("forward", 1), ("backward", -1))
        for side, turn in ((" left", -1), ("", 0), (" right", 1))
    }

    def outcomes(pose: Pose, action: str) -> OutcomeIterator:
        reward = _cell_reward(pose.x, pose.y)
        if action == "stay":
            yield pose, 1, reward
            return
        sign, turn = drives[action]
        for error, probability in ((-1, slip), (0, 1 - 2 * slip), (1, slip)):
            heading = pose.heading + error
            east, north = [(0, 1), (1, 0), (0, -1), (-1, 0)][(heading + 1) % 12 // 3]
            x, y = (min(max(at, 0), 5) for at in (pose.x + sign * east, pose.y + sign * north))
            yield Pose(x, y, (heading + turn) % 12), probability, reward

    poses = uniform(map(Pose._make, product(range(6), range(6), range(12))))
    actions = ["stay", *drives]
    model = from_function(poses, actions, outcomes, discount=discount, action_labels=actions)
    return model.replace(start=(1, 4, 6))


def _cell_reward(x: int, y: int) -> float:
    """Return the reward for being in a cell: on the border, a lane marker, the goal or the road."""
    if x in (0, 5) or y in (0, 5):
        return -100
    if x in (2, 4) and y >= 2:
        return -10
    return 1 if (x, y) == (3, 4) else 0
