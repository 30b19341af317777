"""What the two searches of `MDP.from_function` share: limits, errors and outcomes' fields."""

import time
from collections.abc import Callable
from itertools import islice
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from mdp._utils.arrays import Array
from mdp.errors import ModelError, warn
from mdp.models.column_roles import are_in_order, role_of
from mdp.models.model import MDP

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


_OUTCOMES = 10_000  # How many are asked for again, at most.
_REPEATS = 64  # A fair coin passes for a fixed answer once in 2^64 tries.
_LEAST_SECONDS, _SHARE_OF_BUILDING = 0.2, 0.05  # A slow function is asked less.
_TOLERANCE = 1e-6  # Sums of float32, or sums made in threads, differ by less.


class Answers(NamedTuple):
    """Outcomes in parallel arrays. `questions` says which of the pairs asked each belongs to."""

    questions: Array
    next_states: Array
    probabilities: Array
    rewards: Array
    terminated: Array
    measures: dict[str, Array]


def warn_if_random(model: MDP, ask: Callable[[Array], Answers], seconds: float) -> None:
    """Warn if `ask(pairs)` disagrees with `model`, which took `seconds` to build from it."""
    deadline = time.perf_counter() + max(_LEAST_SECONDS, _SHARE_OF_BUILDING * seconds)
    pairs = np.flatnonzero(model.available)
    n = min(_REPEATS * pairs.size, 1 + _OUTCOMES * pairs.size // len(model.outcomes))
    chosen = np.random.default_rng(0).choice(pairs, min(n, pairs.size), replace=False)
    questions, asked = np.resize(chosen, n), 0
    while asked < n and time.perf_counter() < deadline:
        batch = questions[asked : 2 * asked + 3]
        try:
            differs = _differs(model, batch, ask(batch))
        except Exception:  # It answered the first time, or a state has turned up that is new.
            differs = None
        if differs is None or differs.any():
            _warn(model, None if differs is None else batch[differs.argmax()])
            return
        asked += batch.size


def _differs(model: MDP, pairs: Array, new: Answers) -> Array:
    """Compare each pair's expected amounts, and a number that sums up where it leads."""
    stored, n_states = model.outcomes, model.n_states
    firsts = stored.indptr[pairs].astype(np.int64)
    counts = stored.indptr[pairs + 1] - firsts
    starts = np.cumsum(counts) - counts
    places = np.repeat(firsts - starts, counts) + np.arange(counts.sum())
    led = np.add.reduceat(stored.probabilities[places] * np.cos(stored.successors[places]), starts)

    def mean(amounts: Array) -> Array:
        total = np.bincount(new.questions, new.probabilities * amounts, pairs.size)
        return total / np.bincount(new.questions, new.probabilities, pairs.size)

    ends = new.terminated | model.terminal[new.next_states]
    with np.errstate(all="ignore"):
        same = np.abs(mean(np.cos(np.where(ends, n_states, new.next_states))) - led) <= _TOLERANCE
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
