"""Validating the arguments that all builders share, and converting them to what a model stores."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from numbers import Real
from typing import Any

import numpy as np

from mdp._utils.arrays import UNIT_ROUNDOFF, Array
from mdp._utils.checks import check_count, check_fraction, did_you_mean
from mdp.errors import ModelError
from mdp.models.labels import Labels
from mdp.models.matching import by_label, is_labelled
from mdp.models.measures import Groups

SUM_TOLERANCE = 1e-6
"""Probabilities that sum to within this of 1 are rescaled; others are refused."""

MIN_PROBABILITY = -1e-13
"""A probability between this and 0, such as `1 - 0.9 - 0.1`, is rounding error and counts as 0."""


@contextmanager
def _as_model_error() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ModelError(str(error)) from None


def read_numbers(name: str, given: Any) -> Array:
    """Convert `given` to a float64 array, which may share its memory."""
    try:
        if np.iscomplexobj(given):
            raise TypeError("it holds complex numbers")
        return np.asarray(given, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ModelError(f"{name} must be a rectangular array of numbers: {error}") from None


def read_discount(discount: object) -> float:
    with _as_model_error():
        return check_fraction("discount", discount)


def read_time_limit(time_limit: object) -> int | None:
    with _as_model_error():
        return None if time_limit is None else check_count("time_limit", time_limit)


def read_features(features: Any, states: Labels) -> Array | None:
    """Return a new (S, d) array of finite features in the order of `states`, or None."""
    if features is None:
        return None
    table = read_numbers("features", by_label(features, "features", states)).copy()
    if table.ndim != 2 or len(table) != len(states) or table.size == 0:
        raise ModelError(
            f"features must have one row for each state, shape ({len(states)}, d), "
            f"not {table.shape}"
        )
    if not (finite := np.isfinite(table).all(axis=1)).all():
        raise ModelError(f"the features of state {states[finite.argmin()]!r} are not finite")
    return table


def read_terminal(terminal: Any, states: Labels, name: str = "terminal") -> Array:
    """Convert one label, a collection of labels, or a flag for each state to an (S,) mask."""
    mask = np.zeros(len(states), dtype=bool)
    if terminal is None:
        return mask
    if _are_flags_by_label(terminal, states):
        terminal = by_label(terminal, name, states, fill=False).astype(bool)
    if not isinstance(terminal, np.ndarray):
        is_label = isinstance(terminal, tuple) and terminal in states
        is_single = is_label or isinstance(terminal, str) or not isinstance(terminal, Iterable)
        terminal = [terminal] if is_single else list(terminal)
    are_flags = len(terminal) > 0 and all(isinstance(x, bool | np.bool_) for x in terminal[:100])
    are_flags &= isinstance(terminal, np.ndarray) or not isinstance(states[0], bool)
    if are_flags or _are_zeros_and_ones(terminal, states):
        if np.shape(terminal) != mask.shape:
            raise ModelError(
                f"a boolean {name} must have shape {mask.shape}, not {np.shape(terminal)}"
            )
        return np.array(terminal, dtype=bool)
    mask[[states.index(label) for label in terminal]] = True
    return mask


def _are_zeros_and_ones(given: Any, states: Labels) -> bool:
    """Whether `given` has a 0 or a 1 for each state, and cannot be a list of distinct states."""
    if len(given) != len(states) or not all(isinstance(x, Real) and x in (0, 1) for x in given):
        return False
    return len(given) > 2 or not all(x in states for x in given)


def read_states(given: Any, name: str, states: Labels, groups: Groups) -> Array:
    """Like `read_terminal`, but also accept the names of groups, or a predicate on labels."""
    if callable(given) and given not in states:
        return np.array([bool(given(label)) for label in states])
    given = [given] if isinstance(given, str) else given
    if not isinstance(given, list | tuple | set | frozenset | Iterator) or given in states:
        return read_terminal(given, states, name)
    labels, mask = [], np.zeros(len(states), dtype=bool)
    for item in given:
        if isinstance(item, str) and item in groups:
            if item in states:
                raise ModelError(
                    f"in {name}, {item!r} is both a state and a group. For the group, pass "
                    f"model.groups[{item!r}]; for the state, a dict {{{item!r}: True}}"
                )
            mask |= groups[item]
        elif groups and isinstance(item, str) and item not in states:
            raise ModelError(
                f"there is no state or group {item!r}: the groups are {list(groups)}, and the "
                f"states {states}.{did_you_mean(item, groups) or did_you_mean(item, states)}"
            )
        else:
            labels.append(item)
    return mask | read_terminal(labels, states, name)


def read_groups(given: Any, states: Labels, known: Groups) -> Groups:
    """Return the `known` groups updated by a dict of name to states, in which None removes one."""
    if given is None:
        return known
    if isinstance(given, Groups) and not known and given.n_states == len(states):
        return given
    if not hasattr(given, "items") or getattr(given, "ndim", 2) != 2:
        raise ModelError(f"groups must be a dict of name to states, not {given!r:.80}")
    indices = known.members()
    for name, members in given.items():
        if members is None:
            known.named(name)
            del indices[name]
        else:
            indices[name] = np.flatnonzero(read_states(members, f"group {name!r}", states, known))
    return Groups(indices, len(states))


def _are_flags_by_label(given: Any, states: Labels) -> bool:
    """Whether a dict or Series maps states to flags, rather than listing the terminal states."""
    if isinstance(given, Mapping):
        values = list(given.values())
    elif is_labelled(given) and given.ndim == 1:
        values = given.tolist()
    else:
        return False
    if values and all(isinstance(x, bool | np.bool_) for x in values):
        return True
    # A list of terminal states never has an entry for every state.
    return len(values) == len(states) and all(isinstance(x, Real) and x in (0, 1) for x in values)


def read_start(start: Any, states: Labels, terminal: Array) -> Array:
    """Convert a label, a dict of label to probability or an array to an (S,) distribution.

    None means the uniform distribution over the non-terminal states.
    """
    if start is None:
        return ~terminal / np.count_nonzero(~terminal)
    if is_labelled(start):
        start = by_label(start, "start", states, fill=0.0)
    if isinstance(start, np.ndarray):
        probabilities = read_numbers("start", start).copy()
        if probabilities.shape != terminal.shape:
            raise ModelError(f"a start array must have shape {terminal.shape}, not {start.shape}")
    elif isinstance(start, list | set):
        raise ModelError(
            "start must be one label, a dict of label to probability, or a NumPy array of "
            f"probabilities: a {type(start).__name__} could mean labels or probabilities"
        )
    else:
        given = start if isinstance(start, Mapping) else {start: 1.0}
        probabilities = np.zeros(len(states))
        probabilities[[states.index(label) for label in given]] = read_numbers(
            "start", [*given.values()]
        )
    if not (valid := probabilities >= MIN_PROBABILITY).all():
        bad = valid.argmin()
        raise ModelError(f"the start probability of state {states[bad]!r} is {probabilities[bad]}")
    probabilities = np.maximum(probabilities, 0.0)
    total = probabilities.sum()
    if abs(total - 1) > SUM_TOLERANCE:
        raise ModelError(f"the start probabilities sum to {total:.9g}, not 1")
    # A sum within rounding error of 1 is not rescaled, so that a saved model loads unchanged.
    return probabilities if abs(total - 1) <= 64 * UNIT_ROUNDOFF else probabilities / total
