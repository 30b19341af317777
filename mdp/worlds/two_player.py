"""Games for two players. A win pays the first player 1, and a loss -1."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.checks import check_count
from mdp._utils.keywords import explains_keywords
from mdp.errors import ModelError
from mdp.models.game import Game
from mdp.worlds.common import Outcomes

_LINES = ((0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6))
_NEIGHBOURS = ((-1, 0), (-1, 1), (0, -1), (0, 1), (1, -1), (1, 0))
_LARGEST_HEX, _HIGHEST_GOAL = 3, 150


@explains_keywords
def tic_tac_toe(*, discount: float = 1.0) -> Game:
    """Three in a row, for two players. X moves first.

    A state is the board, row by row, such as "X...O....", and an action a cell from 0 to 8.
    """

    def has_won(board: str, mark: str) -> bool:
        return any(board[a] == board[b] == board[c] == mark for a, b, c in _LINES)

    return _marking_cells(9, has_won, discount)


@explains_keywords
def hex_game(*, size: int = 3, discount: float = 1.0) -> Game:
    """Join opposite sides of a rhombus of hexagons, for two players. There is no swap rule.

    X moves first and joins top to bottom; O joins left to right. States and actions are as in
    `tic_tac_toe`. Each row lies half a cell to the right of the one above.
    """
    if (size := check_count("size", size)) > _LARGEST_HEX:
        raise ModelError(f"Hex of size {size} has too many positions: the limit is {_LARGEST_HEX}")

    def has_won(board: str, mark: str) -> bool:
        cells = (divmod(cell, size) for cell, taken in enumerate(board) if taken == mark)
        own = {cell if mark == "X" else cell[::-1] for cell in cells}  # O's game is X's, mirrored.
        joined = [cell for cell in own if cell[0] == 0]
        for row, column in joined:  # The list grows as the chain does.
            touching = {(row + down, column + right) for down, right in _NEIGHBOURS}
            joined += (touching & own).difference(joined)
        return any(row == size - 1 for row, _ in joined)

    return _marking_cells(size * size, has_won, discount)


def _marking_cells(cells: int, has_won: Callable[[str, str], bool], discount: float) -> Game:
    """X and O mark empty cells in turn. A cell's features say whether it holds X, and O."""

    def player(board: str) -> int:
        return (cells - board.count(".")) % 2

    def actions(board: str) -> list[int]:
        return [cell for cell in range(cells) if board[cell] == "."]

    def outcomes(board: str, cell: int) -> Outcomes:
        mark, prize = (("X", 1), ("O", -1))[player(board)]
        after = board[:cell] + mark + board[cell + 1 :]
        won = has_won(after, mark)
        yield after, 1.0, prize * won, won or "." not in after

    game = Game.from_function("." * cells, player, actions, outcomes, discount=discount)
    boards = np.array([list(board) for board in game.state_labels])
    return game.replace(features=np.hstack([boards == "X", boards == "O"]))


class Turn(NamedTuple):
    """A state of Pig: what each player has banked, this turn's total, and whose turn it is."""

    first: int
    second: int
    total: int
    player: int


@explains_keywords
def pig(*, goal: int = 100, discount: float = 1.0) -> Game:
    """Roll a die or hold, in a race to a goal, for two players (Neller and Presser 2004).

    A roll adds to the turn's total, but a 1 ends the turn with nothing. Holding banks the total.
    A turn begins with a roll, and is won as soon as score and total reach `goal`. A state is
    (first, second, total, player), and its value is twice the first player's chance, less 1.
    """
    if (goal := check_count("goal", goal)) > _HIGHEST_GOAL:
        raise ModelError(
            f"Pig to {goal:,} has too many states: the goal's limit is {_HIGHEST_GOAL}"
        )

    def actions(turns: Array) -> Array:
        return np.column_stack([np.ones(len(turns), bool), turns[:, 2] > 0])

    def outcomes(turns: Array, action: str) -> Outcomes:
        first, second, total, player = turns.T
        if action == "hold":
            yield (first + total * (1 - player), second + total * player, 0, 1 - player), 1.0, 0
            return
        yield (first, second, 0, 1 - player), 1 / 6, 0
        victory = goal * (1 - player), goal * player, 0 * total, player
        for face in range(2, 7):
            won = np.where(player, second, first) + total + face >= goal
            after = np.where(won, victory, (first, second, total + face, player))
            yield after.T, 1 / 6, won * (1 - 2 * player), won

    game = Game.from_function(
        Turn(0, 0, 0, 0),
        lambda turns: turns[:, 3],
        actions,
        outcomes,
        discount=discount,
        max_states=2 * goal**3 + 2,
        action_labels=["roll", "hold"],
        batched=True,
    )
    # The mover's score comes first, so that what a network learns in one seat serves in the other.
    first, second, total, player = game.state_labels.items.T
    own, other = np.where(player, second, first), np.where(player, first, second)
    return game.replace(features=np.column_stack([own, other, total, player]))
