"""Helpers for defining worlds: a type alias, a start distribution and size limits."""

from collections.abc import Hashable, Iterable, Iterator
from typing import Any, TypeAlias

from mdp.errors import ModelError

OutcomeIterator: TypeAlias = Iterator[tuple[Any, ...]]
"""What `outcomes(state, action)` yields: `(next_state, probability, reward[, terminated])`."""

MAX_STATES = 1_000_000
MAX_OUTCOMES = 20_000_000


def uniform(states: Iterable[Hashable]) -> dict[Hashable, float]:
    """Return the uniform distribution over `states`, as a dict."""
    states = list(states)
    return dict.fromkeys(states, 1 / len(states))


def check_world_size(n_states: int, n_outcomes: int) -> None:
    """Refuse, before any work, a world that is too large to build one outcome at a time."""
    if n_states > MAX_STATES or n_outcomes > MAX_OUTCOMES:
        raise ModelError(
            f"this world would have {n_states:,} states and about {n_outcomes:,} outcomes: the "
            f"limits are {MAX_STATES:,} and {MAX_OUTCOMES:,}"
        )
