"""Opening a game that is given by name, by file or as an object."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from bellmark.printing import sized_name
from mdp import MDP, Game, load, worlds
from mdp._utils.checks import did_you_mean
from mdp._utils.keywords import check_names, options_of
from mdp.io.archive import read_archive
from mdp.io.games import GAME
from planners import solve

GAMES: dict[str, Callable[..., Game]] = {
    name: world
    for name in worlds.__all__
    if (world := getattr(worlds, name)).__annotations__["return"] is Game
}
SEAT = ("opponent", "player")


def is_game(problem: Any) -> bool:
    """Whether `problem` is a game, a built-in one's name, or a saved one."""
    if not isinstance(problem, str | os.PathLike):
        return isinstance(problem, Game)
    saved = Path(problem).suffix.lower() == ".npz"
    return problem in GAMES or (saved and read_archive(problem).kind == GAME)


def read_game(given: Any, discount: Any, parameters: Mapping[str, Any]) -> tuple[str, Game]:
    """A title, and the game. `parameters` are a built-in one's."""
    if not is_game(given):
        what = repr(str(given)) if isinstance(given, str | os.PathLike) else type(given).__name__
        raise ValueError(
            f"{what} is not a two-player game.{did_you_mean(what, GAMES)} Give a Game, a saved "
            f"one, or one of {', '.join(GAMES)}. For one player, use compare."
        )
    if isinstance(given, str) and given in GAMES:
        check_names(parameters, [*options_of(GAMES[given]), *SEAT], owner=given, kind="parameter")
        title, game = given, GAMES[given](**parameters)
    else:
        game = given if isinstance(given, Game) else load(given)
        title = sized_name(game.n_states, "game") if game is given else Path(given).name
        check_names(parameters, SEAT, owner=title, kind="parameter")
    return title, game if discount is None else game.replace(discount=discount)


def with_opponent(given: Any, discount: Any, parameters: Mapping[str, Any]) -> tuple[str, MDP]:
    """A title, and the MDP of a game whose parameters also name an opponent and perhaps a seat."""
    own = dict(parameters)
    opponent, player = own.pop("opponent", None), own.pop("player", 0)
    if not (isinstance(opponent, str) and opponent in ("random", "solve")):
        raise ValueError(
            "A game has two players. Give it the parameter opponent=random or opponent=solve, and "
            "player=1 to move second. In Python, game.against takes any opponent."
        )
    title, game = read_game(given, discount, own)
    return title, game.against(solve(game) if opponent == "solve" else opponent, player=player)
