"""What the two searches of `MDP.from_function` share: limits, errors and outcomes' fields."""

from collections.abc import Callable
from itertools import islice
from operator import itemgetter
from typing import Any

from mdp.errors import ModelError, warn
from mdp.models.column_roles import are_in_order, role_of

# The most actions of one state, or outcomes of one action. It stops a generator that never ends.
MAX_BRANCHES = 1_000_000
NO_OUTCOME = "there is no outcome. A terminal state is one that has no actions"
NO_ACTION = "no start state has an action, so there is nothing to decide"
UNHASHABLE = "actions must be hashable, such as numbers, strings or tuples"

_FIELDS = ("next_state", "probability", "reward", "terminated")


def listed(given: Any, name: str) -> list[Any]:
    """What a user's function gave or yields, as a list."""
    check_iterable(given, name)
    items = list(islice(given, MAX_BRANCHES + 1))
    if len(items) > MAX_BRANCHES:
        raise endless(name)
    return items


def distinct(actions: Any) -> list[Any]:
    """The one list of actions that every state offers, each once."""
    items = listed(actions, "actions")
    try:
        return list(dict.fromkeys(items))
    except TypeError:
        raise ModelError(UNHASHABLE) from None


def check_iterable(given: Any, name: str) -> None:
    if isinstance(given, str) or not hasattr(given, "__iter__"):
        raise ModelError(f"{name} must give a list or a generator, not {given!r}")


def endless(name: str) -> ModelError:
    return ModelError(f"{name} gives more than {MAX_BRANCHES:,} items: put a bound on it")


def too_many_states(limit: int, example: Any) -> ModelError:
    return ModelError(
        f"more than {limit:,} states can be reached, such as {example!r}. Put a bound on the "
        "state, or raise max_states"
    )


def placed(error: Exception, function: str, where: str) -> Exception:
    """`error`, saying where it happened. A user's own keeps its type and its message."""
    if isinstance(error, ModelError):
        error.args = (f"{where}: {error}",)
    else:
        error.add_note(f"This happened in {function}(), for {where}.")
    return error


class FieldReaders(dict[type, Callable[[Any], tuple[Any, ...]]]):
    """For each type of outcome, a function that puts its fields in the usual order."""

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
            self[kind] = _by_name(fields, roles)
        return self[kind]


def _by_name(fields: tuple[str, ...], roles: list[str | None]) -> Callable[[Any], tuple[Any, ...]]:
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

    def paying(outcome: Any) -> tuple[Any, ...]:
        next_state, probability, cost, *ends = pick(outcome)
        return next_state, probability, 0.0 - cost, *ends

    return paying if amount == "cost" else pick
