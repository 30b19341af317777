"""A two-player, zero-sum, turn-based game: a model, and who moves in each of its states."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from operator import attrgetter
from os import PathLike
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from mdp._utils.arrays import Array, frozen
from mdp._utils.keywords import explains_keywords
from mdp.errors import AttributeHints, ModelError
from mdp.models.matching import by_label
from mdp.models.model import _KEEP, MDP
from mdp.models.outcomes import Outcome

if TYPE_CHECKING:
    import pandas as pd

NEEDS_AN_OPPONENT = (
    "a game has two players: fix one with game.against(opponent), which is an MDP. For both sides "
    "at once there are solve(game), deep.SelfPlay and bellmark.tournament"
)


def _from_model(name: str, doc: str = "As for an MDP.") -> Any:
    """Return a property that forwards to the same attribute of `self.model`."""
    return property(attrgetter(f"model.{name}"), doc=doc)


@dataclass(frozen=True, eq=False, repr=False)
class Game(AttributeHints):
    """A stochastic zero-sum game in which two players take turns. Build one with `from_function`.

    Player 0 gets each reward and player 1 its negative. Every move, by either, is discounted once,
    and a player may move twice in a row. A policy has an action for every state, whoever moves.

    Attributes:
        model: The rules, as the MDP in which player 0 would make every move. Plots take this.
        players: (S,) Who is to move in each state: 0 or 1, or -1 if the state is terminal.
    """

    model: MDP
    players: Array

    n_states, n_actions = _from_model("n_states"), _from_model("n_actions")
    state_labels, action_labels = _from_model("state_labels"), _from_model("action_labels")
    available, terminal = _from_model("available"), _from_model("terminal")
    discount, start = _from_model("discount"), _from_model("start")
    features = _from_model("features")
    # Not public: they let a game stand for its model in `TabularPolicy` and `load_policy`.
    grid, observations = _from_model("grid", doc=""), _from_model("observations", doc="")

    _estimated = _from_model("_estimated", doc="")
    _attribute_hints: ClassVar = dict.fromkeys(("as_env", "chain", "sample"), NEEDS_AN_OPPONENT)

    def __post_init__(self) -> None:
        players = np.asarray(by_label(self.players, "players", self.state_labels))
        if players.shape != (self.n_states,):
            raise ModelError(f"players must have shape ({self.n_states},), not {players.shape}")
        if (wrong := (players != 0) & (players != 1) & ~self.terminal).any():
            state = wrong.argmax()
            raise ModelError(
                f"state {self.state_labels[state]!r}: the player to move is 0 or 1, not "
                f"{players.tolist()[state]!r:.80}"
            )
        players = np.where(self.terminal, -1, players == 1)
        object.__setattr__(self, "players", frozen(players, np.int8))

    @staticmethod
    @explains_keywords
    def from_function(
        start: Any,
        player: Callable[[Any], Any],
        actions: Any,
        outcomes: Callable[[Any, Any], Any],
        *,
        discount: float,
        max_states: int = 2_000_000,
        action_labels: Iterable[Hashable] | None = None,
        batched: bool = False,
    ) -> Game:
        """Build the game of every state that can be reached from `start`.

        The other arguments are those of `MDP.from_function`. Rewards are player 0's, whoever moves.

        Args:
            player: `player(state)` is 0 or 1, so a state must tell whose turn it is. With
                `batched` it gets an (n, d) array of states and gives n such numbers.
        """
        from mdp.builders.batched import from_batches
        from mdp.builders.function import from_function
        from mdp.builders.games import read_players

        if not callable(player):
            raise TypeError("player must be a function from a state to 0 or 1")
        if not callable(outcomes):
            raise TypeError("outcomes must be a function of a state and an action")
        build = from_batches if batched else partial(from_function, probe=True, player=player)
        model = build(
            start,
            actions,
            outcomes,
            discount=discount,
            max_states=max_states,
            action_labels=action_labels,
        )
        return Game(model, read_players(player, model, batched))

    def against(self, opponent: Any, *, player: int = 0) -> MDP:
        """Return the MDP of `player` when the other follows `opponent`, a policy or "random".

        It has the game's states and actions, so a policy for either suits the other, and its
        rewards are `player`'s. The opponent's move is a step too, at which every action has the
        same outcomes. The opponent is queried only on its own turns.
        """
        from mdp.builders.games import against
        from mdp.policies.games import move_probabilities

        if isinstance(player, str) or player not in (0, 1):
            raise ValueError(f"player is the learner's seat, 0 or 1, not {player!r}")
        player = int(player)
        return against(self, move_probabilities(opponent, self, 1 - player), player)

    def index(self, label: Hashable) -> int:
        """Return the index of the state with this label."""
        return self.model.index(label)

    def transitions(self, state: Hashable, action: Hashable) -> list[Outcome]:
        """List a move's outcomes, `(next_state, probability, reward, terminated)`, by label."""
        return self.model.transitions(state, action)

    def replace(
        self, *, discount: float = _KEEP, start: Any = _KEEP, features: ArrayLike | None = _KEEP
    ) -> Game:
        """Return a copy of the game with these changes, as in `MDP.replace`."""
        model = self.model.replace(discount=discount, start=start, features=features)
        return Game(model, self.players)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the game as an .npz archive, which `mdp.load` opens."""
        from mdp.io.models import save_game

        save_game(self, path)

    def to_frame(self) -> pd.DataFrame:
        """Return the transition table, with a row for each outcome and the player who moves."""
        frame = self.model.to_frame()
        name = "player_to_move" if "player" in frame else "player"
        frame.insert(1, name, self.players[self.model.outcomes.pairs() // self.n_actions])
        return frame

    @cached_property
    def _signs(self) -> Array:
        """The (S,) signs that convert player 0's values to the mover's; 0 in terminal states."""
        return frozen(np.array([1.0, -1.0, 0.0])[self.players])

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Game):
            return NotImplemented
        return self.model == other.model and np.array_equal(self.players, other.players)

    def __hash__(self) -> int:
        return hash(self.model)

    def __reduce__(self) -> tuple[Any, ...]:
        return Game, (self.model, self.players)

    def __repr__(self) -> str:
        return f"Game{repr(self.model).removeprefix('MDP')}"
