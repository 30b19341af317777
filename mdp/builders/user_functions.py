"""Calling a user's `actions` and `outcomes` functions: limits, error messages and checks.

Both forms of `MDP.from_function`, batched or not, use these.
"""

import time
from collections.abc import Callable
from itertools import islice
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from mdp._utils.arrays import Array, concatenate_ranges
from mdp.errors import ModelError, warn
from mdp.models.column_roles import are_in_order, role_of
from mdp.models.model import MDP

# The limit on the actions of one state, or the outcomes of one action. It stops endless generators.
MAX_BRANCHES = 1_000_000
NO_OUTCOME = "there is no outcome. A terminal state is one that has no actions"
NO_ACTION = "no start state has an action, so there is nothing to decide"
UNHASHABLE = "actions must be hashable, such as numbers, strings or tuples"

_FIELDS = ("next_state", "probability", "reward", "terminated")


def to_list(given: Any, name: str) -> list[Any]:
    """Convert what a user's function returned or yields to a list."""
    check_iterable(given, name)
    items = list(islice(given, MAX_BRANCHES + 1))
    if len(items) > MAX_BRANCHES:
        raise too_many_items(name)
    return items


def distinct_actions(actions: Any) -> list[Any]:
    """Return a list of actions without repeats."""
    items = to_list(actions, "actions")
    try:
        return list(dict.fromkeys(items))
    except TypeError:
        raise ModelError(UNHASHABLE) from None


def check_iterable(given: Any, name: str) -> None:
    if isinstance(given, str) or not hasattr(given, "__iter__"):
        raise ModelError(f"{name} must give a list or a generator, not {given!r}")


def too_many_items(name: str) -> ModelError:
    return ModelError(f"{name} gives more than {MAX_BRANCHES:,} items: put a bound on it")


def too_many_states(limit: int, example: Any) -> ModelError:
    return ModelError(
        f"more than {limit:,} states can be reached, such as {example!r}. Put a bound on the "
        "state, or raise max_states"
    )


def add_location(error: Exception, function: str, where: str) -> Exception:
    """Return `error`, amended to say where it happened. A user's own error only gets a note."""
    if isinstance(error, ModelError):
        error.args = (f"{where}: {error}",)
    else:
        error.add_note(f"This happened in {function}(), for {where}.")
    return error


class OutcomeReaders(dict[type, Callable[[Any], tuple[Any, ...]]]):
    """Maps each type of outcome to a function that returns its fields in the standard order."""

    def __missing__(self, kind: type) -> Callable[[Any], tuple[Any, ...]]:
        fields = getattr(kind, "_fields", ())
        roles = [role_of(field) for field in fields]
        if "next_state" not in roles:  # An outcome has only one state.
            roles = ["next_state" if role == "state" else role for role in roles]
        if not issubclass(kind, tuple | list):
            self[kind] = lambda outcome: ()
        elif are_in_order(roles, _FIELDS):
            self[kind] = tuple
        else:
            self[kind] = _reader_by_name(fields, roles)
        return self[kind]


def _reader_by_name(
    fields: tuple[str, ...], roles: list[str | None]
) -> Callable[[Any], tuple[Any, ...]]:
    """Return a function that reads a namedtuple's fields by the roles of their names."""
    amount = "cost" if "cost" in roles and "reward" not in roles else "reward"
    used = ["next_state", "probability", amount] + ["terminated"] * ("terminated" in roles)
    if any(roles.count(role) != 1 for role in used):
        raise ModelError(
            f"an outcome's fields are read by name, and {fields} do not name a next_state, a "
            "probability and a reward once each"
        )
    if unused := [field for field, role in zip(fields, roles, strict=True) if role not in used]:
        warn(
            f"The outcomes' fields {', '.join(map(repr, unused))} are not used: a model takes "
            f"{', '.join(_FIELDS)}. To keep further amounts, make the reward a dict of them."
        )
    pick = itemgetter(*map(roles.index, used))

    def negate_cost(outcome: Any) -> tuple[Any, ...]:
        next_state, probability, cost, *terminated = pick(outcome)
        return next_state, probability, 0.0 - cost, *terminated

    return negate_cost if amount == "cost" else pick


# Limits of the check that `outcomes` lists the outcomes, rather than sampling one.
_MAX_RECHECKED = 10_000  # The number of outcomes to query again, at most.
_MAX_REPEATS = 64  # Queries of one pair, at most. A fair coin passes with probability 2^-64.
_MIN_SECONDS, _SHARE_OF_BUILD_TIME = 0.2, 0.05  # The time allowed is the larger of these.
_TOLERANCE = 1e-6  # Sums of float32, or sums made in threads, differ by less.


class OutcomeArrays(NamedTuple):
    """Outcomes in parallel arrays. `queries` is the position of the pair queried for each."""

    queries: Array
    next_states: Array
    probabilities: Array
    rewards: Array
    terminated: Array
    measures: dict[str, Array]


def warn_if_random(model: MDP, query: Callable[[Array], OutcomeArrays], seconds: float) -> None:
    """Query random state-action pairs again, and warn if the outcomes differ from the model's.

    Args:
        query: Calls the user's function for these pairs.
        seconds: How long the model took to build, which sets the time allowed.
    """
    deadline = time.perf_counter() + max(_MIN_SECONDS, _SHARE_OF_BUILD_TIME * seconds)
    pairs = np.flatnonzero(model.available)
    n = min(_MAX_REPEATS * pairs.size, 1 + _MAX_RECHECKED * pairs.size // len(model.outcomes))
    chosen = np.random.default_rng(0).choice(pairs, min(n, pairs.size), replace=False)
    queries, done = np.resize(chosen, n), 0
    while done < n and time.perf_counter() < deadline:
        batch = queries[done : 2 * done + 3]
        try:
            differs = _differs(model, batch, query(batch))
        except Exception:  # It succeeded the first time, so a failure is a difference too.
            differs = None
        if differs is None or differs.any():
            _warn(model, None if differs is None else batch[differs.argmax()])
            return
        done += batch.size


def _differs(model: MDP, pairs: Array, new: OutcomeArrays) -> Array:
    """Return which pairs have other expected amounts, or another next-state distribution.

    Distributions are compared by a checksum, the expected cosine of the next state's index.
    """
    stored, n_states = model.outcomes, model.n_states
    firsts = stored.indptr[pairs].astype(np.int64)
    counts = stored.indptr[pairs + 1] - firsts
    starts = np.cumsum(counts) - counts
    positions = concatenate_ranges(firsts, counts)
    terms = stored.probabilities[positions] * np.cos(stored.successors[positions])
    checksums = np.add.reduceat(terms, starts)

    def mean(amounts: Array) -> Array:
        total = np.bincount(new.queries, new.probabilities * amounts, pairs.size)
        return total / np.bincount(new.queries, new.probabilities, pairs.size)

    terminated = new.terminated | model.terminal[new.next_states]
    with np.errstate(all="ignore"):
        successors = np.where(terminated, n_states, new.next_states)
        same = np.abs(mean(np.cos(successors)) - checksums) <= _TOLERANCE
        measured = [(amounts, model.measures[name]) for name, amounts in new.measures.items()]
        for amounts, expected in [(new.rewards, stored.rewards), *measured]:
            gap = np.abs(mean(amounts) - expected.take(pairs))
            same &= gap <= _TOLERANCE * mean(np.abs(amounts))
        return ~same


def _warn(model: MDP, pair: int | None) -> None:
    about = ""
    if pair is not None:
        state, action = divmod(int(pair), model.n_actions)
        about = f" about state {model.state_labels[state]!r}"
        about += f", action {model.action_labels[action]!r}"
    warn(
        f"Asked again{about}, outcomes() answered differently. If it draws at random, only one "
        "draw was kept, and the model is not your problem: list every outcome with its "
        "probability, or give a simulator to from_simulator."
    )
