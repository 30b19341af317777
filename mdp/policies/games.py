"""A player's policy in a two-player game, as a table of move probabilities."""

from typing import Any

import numpy as np

from mdp._utils.arrays import Array
from mdp.errors import PolicyError
from mdp.models.game import Game
from mdp.policies.conversion import as_policy
from mdp.policies.query import policy_table
from mdp.policies.tabular import TabularPolicy


def move_probabilities(
    policy: Any, game: Game, player: int | None = None, step: int | None = None
) -> Array:
    """Return a policy's (S, A) probabilities on the turns of `player` or both, and 0 elsewhere.

    Besides what `as_policy` takes, it may be "random", or a tuple of a policy for each seat.
    """
    if isinstance(policy, tuple) and len(policy) == 2 and not any(map(_is_row, policy)):
        seats = (0, 1) if player is None else (player,)
        return np.add.reduce([move_probabilities(policy[seat], game, seat, step) for seat in seats])
    queried = ~game.terminal if player is None else game.players == player
    if isinstance(policy, str):
        if policy != "random":
            raise PolicyError(
                f'{policy!r} is not a policy, and the only one with a name is "random". For the '
                "best play pass solve(game), and for a file, the policy that is loaded from it"
            )
        return TabularPolicy.uniform(game.model).table * queried[:, None]
    if not queried.any():
        return np.zeros(game.available.shape)
    model = game.model.replace(terminal=~queried)
    matched = as_policy(policy, model)
    if (undefined := matched.undefined_states) is not None and undefined.any():
        raise PolicyError(
            f"this policy lacks an action for state {game.state_labels[undefined.argmax()]!r} or "
            "for one that follows it, and the other player may lead the game there"
        )
    return policy_table(matched, model, step if matched.uses_step else None)


def _is_row(entry: Any) -> bool:
    """Whether an entry of a tuple is a state's action or probabilities, rather than a policy."""
    return isinstance(entry, int | float | np.number | list | tuple)
