"""Two-player games. The first player's reward is 1 for a win and -1 for a loss."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.checks import check_count
from mdp._utils.keywords import explains_keywords
from mdp.errors import ModelError
from mdp.models.game import Game
from mdp.worlds.common import OutcomeIterator

_LINES = ((0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6))
_NEIGHBOURS = ((-1, 0), (-1, 1), (0, -1), (0, 1), (1, -1), (1, 0))
_MAX_HEX_SIZE, _MAX_PIG_GOAL = 3, 150


@explains_keywords
def tic_tac_toe(*, discount: float = 1.0) -> Game:
    """Three in a row, for two players. X moves first.

    A state is the board, row by row, such as "X...O....", and an action a cell from 0 to 8.
    """

    def has_won(board: str, mark: str) -> bool:
        return any(board[a] == board[b] == board[c] == mark for a, b, c in _LINES)

    return _board_game(9, has_won, discount)


@explains_keywords
def hex_game(*, size: int = 3, discount: float = 1.0) -> Game:
    """Join opposite sides of a rhombus of hexagons, for two players. There is no swap rule.

    X moves first and joins top to bottom; O joins left to right. States and actions are as in
    `tic_tac_toe`. Each row lies half a cell to the right of the one above.
    """
    if (size := check_count("size", size)) > _MAX_HEX_SIZE:
        raise ModelError(f"Hex of size {size} has too many positions: the limit is {_MAX_HEX_SIZE}")

    def has_won(board: str, mark: str) -> bool:
        cells = (divmod(cell, size) for cell, taken in enumerate(board) if taken == mark)
        own = {cell if mark == "X" else cell[::-1] for cell in cells}  # O's game is X's, mirrored.
        joined = [cell for cell in own if cell[0] == 0]
        for row, column in joined:  # The list grows as the chain does.
            touching = {(row + down, column + right) for down, right in _NEIGHBOURS}
            joined += (touching & own).difference(joined)
        return any(row == size - 1 for row, _ in joined)

    return _board_game(size * size, has_won, discount)


def _board_game(cells: int, has_won: Callable[[str, str], bool], discount: float) -> Game:
    """Build a game in which X and O mark empty cells in turn. Features are one-hot by cell."""

    def player(board: str) -> int:
        return (cells - board.count(".")) % 2

    def actions(board: str) -> list[int]:
        return [cell for cell in range(cells) if board[cell] == "."]

    def outcomes(board: str, cell: int) -> OutcomeIterator:
        mark, win_reward = (("X", 1), ("O", -1))[player(board)]
        after = board[:cell] + mark + board[cell + 1 :]
        won = has_won(after, mark)
        yield after, 1.0, win_reward * won, won or "." not in after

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
    (first, second, total, player), and its value is 2 P(the first player wins) - 1.
    """
    if (goal := check_count("goal", goal)) > _MAX_PIG_GOAL:
        raise ModelError(
            f"Pig to {goal:,} has too many states: the goal's limit is {_MAX_PIG_GOAL}"
        )

    def actions(turns: Array) -> Array:
        return np.column_stack([np.ones(len(turns), bool), turns[:, 2] > 0])

    def outcomes(turns: Array, action: str) -> OutcomeIterator:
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
