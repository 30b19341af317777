"""The options that every builder shares, from what users pass to what a model stores."""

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
"""A probability between this and 0, as `1 - 0.9 - 0.1` is, is 0 but for rounding."""


@contextmanager
def _as_model_error() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ModelError(str(error)) from None


def read_numbers(name: str, given: Any) -> Array:
    """`given` as a float64 array, which may share its memory."""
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
    """The boolean (S,) array for one label, a collection of labels, or a boolean array."""
    mask = np.zeros(len(states), dtype=bool)
    if terminal is None:
        return mask
    if _are_flags_by_label(terminal, states):
        terminal = by_label(terminal, name, states, fill=False).astype(bool)
    if not isinstance(terminal, np.ndarray):
        is_label = isinstance(terminal, tuple) and terminal in states
        single = is_label or isinstance(terminal, str) or not isinstance(terminal, Iterable)
        terminal = [terminal] if single else list(terminal)
    flags = len(terminal) > 0 and all(isinstance(x, bool | np.bool_) for x in terminal[:100])
    flags &= isinstance(terminal, np.ndarray) or not isinstance(states[0], bool)
    if flags or _are_zeros_and_ones(terminal, states):
        if np.shape(terminal) != mask.shape:
            raise ModelError(
                f"a boolean {name} must have shape {mask.shape}, not {np.shape(terminal)}"
            )
        return np.array(terminal, dtype=bool)
    mask[[states.index(label) for label in terminal]] = True
    return mask


def _are_zeros_and_ones(given: Any, states: Labels) -> bool:
    """Whether there is a 0 or a 1 for each state, and they cannot be a list of distinct states."""
    if len(given) != len(states) or not all(isinstance(x, Real) and x in (0, 1) for x in given):
        return False
    return len(given) > 2 or not all(x in states for x in given)


def read_states(given: Any, name: str, states: Labels, groups: Groups) -> Array:
    """As `read_terminal`, but a group's name may stand for a label, and a test for them all."""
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
    """The `known` groups and those in a dict of name to states, where None removes one."""
    if given is None:
        return known
    if not hasattr(given, "items") or getattr(given, "ndim", 2) != 2:
        raise ModelError(f"groups must be a dict of name to states, not {given!r:.80}")
    masks = dict(known)
    for name, members in given.items():
        if members is None:
            known.named(name)
            del masks[name]
        else:
            masks[name] = read_states(members, f"group {name!r}", states, known)
    return Groups(masks)


def _are_flags_by_label(given: Any, states: Labels) -> bool:
    """Whether a dict or a Series says of states if they are terminal, rather than listing them."""
    if isinstance(given, Mapping):
        return bool(given) and all(isinstance(x, bool | np.bool_) for x in given.values())
    if not is_labelled(given) or given.ndim > 1 or given.empty:
        return False
    if all(isinstance(x, bool | np.bool_) for x in given):
        return True
    # A list of terminal states never has an entry for every state.
    return len(given) == len(states) and given.isin((0, 1)).all()


def read_start(start: Any, states: Labels, terminal: Array) -> Array:
    """The (S,) distribution for None, a label, a dict of label to probability, or an array."""
    if start is None:
        return ~terminal / np.count_nonzero(~terminal)
    if is_labelled(start):
        start = by_label(start, "start", states, fill=0.0)
    if isinstance(start, np.ndarray):
        chances = read_numbers("start", start).copy()
        if chances.shape != terminal.shape:
            raise ModelError(f"a start array must have shape {terminal.shape}, not {start.shape}")
    elif isinstance(start, list | set):
        raise ModelError(
            "start must be one label, a dict of label to probability, or a NumPy array of "
            f"probabilities: a {type(start).__name__} could mean labels or probabilities"
        )
    else:
        given = start if isinstance(start, Mapping) else {start: 1.0}
        chances = np.zeros(len(states))
        chances[[states.index(label) for label in given]] = read_numbers("start", [*given.values()])
    if not (valid := chances >= MIN_PROBABILITY).all():
        bad = valid.argmin()
        raise ModelError(f"the start probability of state {states[bad]!r} is {chances[bad]}")
    chances = np.maximum(chances, 0.0)
    total = chances.sum()
    if abs(total - 1) > SUM_TOLERANCE:
        raise ModelError(f"the start probabilities sum to {total:.9g}, not 1")
    # Leaving rounding alone lets a saved model read back equal.
    return chances if abs(total - 1) <= 64 * UNIT_ROUNDOFF else chances / total
