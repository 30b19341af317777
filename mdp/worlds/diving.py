"""A world in which only deliberate exploration finds the reward."""

from mdp._utils.checks import check_count
from mdp._utils.keywords import explains_keywords
from mdp._utils.seeding import spawn
from mdp.builders.function import from_function
from mdp.models.model import MDP
from mdp.worlds.common import Outcomes, check_room


@explains_keywords
def deep_sea(*, size: int = 10, seed: int = 0, discount: float = 1.0) -> MDP:
    """Dive to a treasure that random play finds once in 2^size episodes (Osband and others).

    The state is (row, column), from the top left. Each step goes one row down, and one column left
    or right; `seed` decides which action means right in each cell. Going right costs 0.01 / size,
    and in the bottom right cell it also pays 1.
    """
    size = check_count("size", size)
    check_room(size * (size + 1) // 2 + 1, size * (size + 1))
    [rng] = spawn(seed, 1)
    right = rng.integers(2, size=(size, size))

    def outcomes(cell: tuple[int, int], action: int) -> Outcomes:
        row, column = cell
        if action == right[cell]:
            column, reward = column + 1, (column == size - 1) - 0.01 / size
        else:
            column, reward = max(column - 1, 0), 0.0
        ended = row == size - 1
        yield "bottom" if ended else (row + 1, column), 1, reward, ended

    return from_function((0, 0), [0, 1], outcomes, discount=discount)
