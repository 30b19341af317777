"""Building an MDP from a table in Gymnasium's form, where P[s][a] lists the outcomes."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from mdp.envs.from_gymnasium import terminal_states
from mdp.errors import ModelError
from mdp.io.tables.in_memory import as_table
from mdp.io.tables.transitions import TRANSITION_COLUMNS, table_model
from mdp.models.column_roles import count_roles
from mdp.models.model import MDP

_OUTCOME = "(probability, next_state, reward, terminated)"


def is_nested(data: Any) -> bool:
    """Whether some `data[s][a]` is a list of tuples, which no cell of a table of rows can be."""
    first_rows = (actions for _, actions in _items(data) if _items(actions))
    kinds = (list, tuple) if isinstance(data, Mapping) and count_roles(data) < 3 else list
    return any(
        isinstance(outcomes, kinds) and outcomes and isinstance(outcomes[0], tuple | list)
        for _, outcomes in _items(next(first_rows, None))
    )


def nested_model(table: Any, *, discount: float, start: Any, terminal: Any) -> MDP:
    """The model in which `table[s][a]` lists (probability, next_state, reward[, terminated])."""
    rows = []
    for state, actions in _items(table):
        for action, outcomes in _items(actions):
            try:
                rows += [(state, action, to, p, r, *rest) for p, to, r, *rest in outcomes]
            except (TypeError, ValueError):
                raise ModelError(
                    f"P[{state!r}][{action!r}] must list {_OUTCOME}, not {outcomes!r:.100}"
                ) from None
    listed = {row[0] for row in rows}
    stopped = [state for state, _ in _items(table) if state not in listed]
    rows += [(state, rows[0][1], state, 1.0, 0.0, True) for state in stopped]
    try:
        flat = as_table(rows, TRANSITION_COLUMNS)
        model = table_model(flat, discount=discount, start=start, terminal=terminal)
    except ModelError as error:
        raise ModelError(f"{error} Each row is an outcome {_OUTCOME} of P[s][a].") from None

    # Gymnasium gives a terminal state outcomes of its own, such as a loop with no reward.
    outcomes = model.outcomes
    states, actions = np.divmod(outcomes.pairs(), model.n_actions)
    next_states, terminated = outcomes.next_states(), outcomes.terminated()
    moves_on = np.bincount(states, next_states != states, model.n_states) > 0
    may_start = moves_on | model.rewards.any(axis=1) if start is None else model.start
    columns = [states, actions, next_states, outcomes.probabilities, model.rewards, terminated]
    ends = terminal_states(columns, may_start) | model.terminal
    ends[[model.index(state) for state in stopped]] = True
    model = model.replace(terminal=ends)
    return model.replace(start=None) if start is None else model


def _items(data: Any) -> Iterable[tuple[Any, Any]]:
    """The keys and values of a dict or a list. Anything else has none."""
    if isinstance(data, Mapping):
        return data.items()
    return enumerate(data) if isinstance(data, list) and data else ()
