"""Whatever may enter a tournament, as a name and a table of moves."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from bellmark.policies import open_policy
from bellmark.problems import NamedProblem
from mdp import Game, PolicyError
from mdp._utils.arrays import Array
from mdp._utils.checks import did_you_mean
from mdp.builders.games import move_probabilities
from mdp.errors import printable
from mdp.io.sheets import is_archive
from mdp.training.checkpoints import read_tree
from planners.games.solution import GameSolution

NAMES = ("random", "solve")


class Entrant(NamedTuple):
    """A name, (S, A) probabilities for both seats, and the steps of training, if it had any."""

    name: str
    table: Array
    steps: int | None


def read_entrants(
    given: Iterable[tuple[Any, Any]], game: Game, best: Callable[[], GameSolution]
) -> list[Entrant]:
    """From pairs of a name, or None, and an entrant. Each gets a name of its own."""
    read: dict[str, Entrant] = {}
    for name, each in given:
        steps = _steps(each)
        name = first = _name(each, steps) if name is None else str(name)
        for number in range(2, len(read) + 2):
            name = f"{first} ({number})" if name in read else name
        try:
            read[name] = Entrant(name, move_probabilities(opened(each, game, best), game), steps)
        except PolicyError as error:
            raise PolicyError(f"{printable(name)} cannot enter: {error}") from error
    if len(read) < 2:
        raise ValueError('A tournament needs two entrants. "random" and "solve" are always there.')
    return list(read.values())


def opened(entrant: Any, game: Game, best: Callable[[], GameSolution]) -> Any:
    """The policy that a name or a file stands for. Anything else is left as it is."""
    if isinstance(entrant, tuple) and len(entrant) == 2:
        return tuple(opened(seat, game, best) for seat in entrant)
    if not _is_file(entrant):
        return best() if isinstance(entrant, str) and entrant == "solve" else entrant
    if not (Path(entrant).suffix or Path(entrant).exists()):
        raise ValueError(
            f"{entrant!r} is not a saved policy or agent, nor random or solve."
            + did_you_mean(entrant, NAMES)
        )
    return open_policy(entrant, NamedProblem(game.model, "the game", {}, game.discount, None))


def _is_file(entrant: Any) -> bool:
    return isinstance(entrant, os.PathLike) or (isinstance(entrant, str) and entrant not in NAMES)


def _steps(entrant: Any) -> int | None:
    steps = getattr(entrant, "steps", None)
    if _is_file(entrant) and Path(entrant).suffix.lower() == ".npz" and is_archive(entrant):
        steps = read_tree(entrant, None).get("steps")
    return steps if isinstance(steps, int) else None


def _name(entrant: Any, steps: int | None) -> str:
    if isinstance(entrant, str | os.PathLike):
        return Path(entrant).stem
    if isinstance(entrant, GameSolution):
        return "solve"
    if isinstance(entrant, tuple) and len(entrant) == 2:
        return " + ".join(dict.fromkeys(_name(seat, None) for seat in entrant))
    kind = getattr(entrant, "__name__", type(entrant).__name__).replace("<lambda>", "rule")
    return kind if steps is None else f"{kind} {steps:,}"
