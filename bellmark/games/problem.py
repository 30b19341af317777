"""A game as the problem of a command that plays both sides."""

from collections.abc import Mapping
from typing import Any

from bellmark.games.opening import SEAT, read_game
from bellmark.problems import NamedProblem


class GameProblem(NamedProblem):
    """`given` is the `game`, and `model` has its states and actions but is not to be solved."""

    def __init__(
        self, given: Any, discount: float | None = None, parameters: Mapping[str, Any] | None = None
    ) -> None:
        parameters = dict(parameters or {})
        if seated := [key for key in SEAT if key in parameters]:
            raise ValueError(f"Both sides are played here, so the game takes no {seated[0]}.")
        title, self.game = read_game(given, discount, parameters)
        super().__init__(self.game.model, title, parameters, self.game.discount, None)
        self.given = self.game
