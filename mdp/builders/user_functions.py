"""Calling a user's `actions` and `outcomes` functions: limits and error messages.

Both forms of `MDP.from_function`, batched or not, use these.
"""

from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from numbers import Real
from operator import itemgetter
from typing import Any

import numpy as np

from mdp.errors import ModelError, shortened
from mdp.models.column_roles import DURATIONS, are_in_order, is_bookkeeping, role_of

# The limit on the actions of one state, or the outcomes of one action. It stops endless generators.
MAX_BRANCHES = 1_000_000
NO_OUTCOME = (
    "there is no outcome. To end an episode, give an outcome that terminates, or a state no actions"
)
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


def read_stages(then: Any) -> list[Callable[[Any, Any], Any]]:
    """Return the functions in `then`, each wrapped to take an action and ignore it."""
    stages = [] if then is None else [then] if callable(then) else then
    if not isinstance(stages, Iterable) or not all(map(callable, stages := list(stages))):
        raise TypeError("then must be a function of a post-decision state, or a list of them")
    return [lambda state, _, stage=stage: stage(state) for stage in stages]  # type: ignore[misc]


def function_name(stage: int) -> str:
    """What error messages call the function of a stage."""
    return f"then[{stage - 1}]" if stage else "outcomes"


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


def too_many_states(limit: int, example: Any, stage: int = 0) -> ModelError:
    states = f"post-decision states of {function_name(stage)}" if stage else "states"
    return ModelError(
        f"more than {limit:,} {states} can be reached, such as {example!r}. Put a bound on the "
        "state, or raise max_states"
    )


def add_location(error: Exception, function: str, where: str) -> Exception:
    """Return `error`, amended to say where it happened. A user's own error only gets a note."""
    if isinstance(error, ModelError):
        error.args = (f"{where}: {error}",)
    else:
        error.add_note(shortened(f"This happened in {function}(), for {where}."))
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
            self[kind] = _with_boolean_last if roles[3:] == [None] else tuple
        else:
            self[kind] = _reader_by_name(fields, roles)
        return self[kind]


def _with_boolean_last(outcome: Any) -> tuple[Any, ...]:
    """Read a namedtuple whose fourth field has an unknown name, and so may not be `terminated`."""
    if np.asarray(outcome[3]).dtype != bool:
        raise ModelError(
            f"an outcome's fourth field, {outcome._fields[3]!r}, is not True or False. If it ends "
            "the episode, name it terminated; to keep a further amount, make the reward a dict"
        )
    return tuple(outcome)


def _reader_by_name(
    fields: tuple[str, ...], roles: list[str | None]
) -> Callable[[Any], tuple[Any, ...]]:
    """Return a function that reads a namedtuple's fields by the roles of their names.

    As in a table, other fields of numbers become measures, unless they only identify the outcome.
    """
    amount = "cost" if "cost" in roles and "reward" not in roles else "reward"
    used = ["next_state", "probability", amount] + ["terminated"] * ("terminated" in roles)
    if any(roles.count(role) != 1 for role in used):
        raise ModelError(
            f"an outcome's fields are read by name, and {fields} do not name a next_state, a "
            "probability and a reward once each"
        )
    pick = itemgetter(*map(roles.index, used))
    others = {
        role if role in ("cost", "truncated") else field: position
        for position, (field, role) in enumerate(zip(fields, roles, strict=True))
        if role not in (*used, "state", "action")
        if field in DURATIONS or not is_bookkeeping(field)
    }

    def read(outcome: Any) -> tuple[Any, ...]:
        next_state, probability, reward, *terminated = pick(outcome)
        given = {name: outcome[position] for name, position in others.items()}
        if measures := _numeric_fields(given, has_terminated=bool(terminated)):
            reward = {**(reward if isinstance(reward, Mapping) else {amount: reward}), **measures}
        elif amount == "cost":
            reward = 0.0 - reward
        return next_state, probability, reward, *terminated

    return read if others or amount == "cost" else pick


def _numeric_fields(fields: dict[str, Any], *, has_terminated: bool) -> dict[str, Any]:
    """Return those of an outcome's further fields that are numbers. Refuse any that may end it."""
    if np.any(fields.pop("truncated", False)):
        raise ModelError("an outcome cannot be truncated: use model.replace(time_limit=...)")
    numeric = {name: x for name, x in fields.items() if isinstance(x, Real | np.bool_ | np.ndarray)}
    for name, value in numeric.items():
        if not has_terminated and np.asarray(value).dtype == bool:
            raise ModelError(
                f"an outcome's field {name!r} is True or False. If it ends the episode, name it "
                "terminated; to keep it as a measure, give it as a number"
            )
    return numeric
