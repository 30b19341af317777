"""Matching the labels of arrays, frames, files and policies to those of a model.

`match_labels` applies the same rules to all of them:

1. A label matches an equal label or, failing that, the only label with the same text, since a CSV
   file turns 1 into "1". `find_labels` can also allow other spellings, such as of letter case.
2. If every given label is found, entries are matched by label, in any order.
3. Position is used only if one side has no labels and the lengths agree. A side has no labels if it
   is a default pandas index, or the numbering 0, 1, 2, ... of a model built without labels.
   Against that numbering, a pandas index 1, 2, ... is also read by position.
4. Anything else is refused: unknown labels, repeated labels, and labels that only partly match. A
   caller may allow the given labels to be a subset or a superset of the model's.

A default pandas index may also be real labels: pandas 3 gives one to `Series({0: a, 1: b})`. It is
refused if it could be read both by label and by position, with different results, unless it has a
name, as the result of `set_index` or `groupby` does.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from mdp._utils.arrays import Array
from mdp.errors import ModelError, PolicyError
from mdp.models.labels import Labels

if TYPE_CHECKING:
    from mdp.models.grid_layout import GridLayout
    from mdp.models.observations import ObservationTable

Spelling: TypeAlias = Callable[[Any], Hashable]
"""Maps a label to a key. Two labels with equal keys are spellings of the same label."""

READS_A_SENSOR = "this policy reads a POMDP's observations: score it on the POMDP, or plot it there"


def find_labels(given: Any, labels: Labels, spellings: Sequence[Spelling] = (str,)) -> Array:
    """Return the position in `labels` of each given label, or -1 if it is not there (rule 1).

    Labels that are not found by equality are looked up by each of `spellings` in turn. A spelling
    that several of `labels` share identifies none of them.
    """
    given = list(given)
    found = np.array([-1 if (at := labels.find(x)) is None else at for x in given], np.int64)
    for spelling in spellings:
        unknown = np.flatnonzero(found < 0).tolist()
        if not unknown:
            break
        by_key: dict[Hashable, int] = {}
        for position, key in enumerate(map(spelling, labels)):
            by_key[key] = -1 if key in by_key else position
        found[unknown] = [by_key.get(spelling(given[i]), -1) for i in unknown]
    return found


def match_labels(
    given: Any,
    labels: Labels,
    name: str,
    *,
    allow_missing: bool = False,
    allow_extra: bool = False,
) -> Array | None:
    """Return the position in `given` of each of `labels`, or None to use `given` in its own order.

    Args:
        given: A pandas index or another model's `Labels`. Or a list, such as a dict's keys, whose
            items are always read as labels.
        name: What error messages call the object that `given` labels.
        allow_missing: Accept a subset of `labels`. Those left out get the position -1.
        allow_extra: Accept a superset of `labels`.

    Raises:
        ModelError: If the rules at the top of this module refuse the labels.
    """
    if isinstance(given, Labels) and given == labels:
        return None
    if is_default_index(given) and not _default_index_holds_labels(given, labels, name):
        return None
    found = find_labels(given, labels)
    if (found < 0).any():
        if labels.aliases:
            for spelled in given, list(map(str, given)):  # A file may have held only their text.
                if (find_labels(spelled, labels.aliases) >= 0).all():
                    return match_labels(spelled, labels.aliases, name, allow_missing=allow_missing)
        given_is_numbered = isinstance(given, Labels) and are_indices(given)
        either_is_numbered = given_is_numbered or are_indices(labels)
        partly_match = (found >= 0).any() and not isinstance(given, Labels)
        is_positional = not partly_match or list(given) == list(range(1, len(given) + 1))
        is_positional &= len(given) == len(labels) and not isinstance(given, list)
        if either_is_numbered and is_positional:
            return None
        # That a smaller model has the numbers 0 to k is no evidence that they mean the same there.
        both_are_numbered = given_is_numbered and are_indices(labels)
        is_superset = np.count_nonzero(found >= 0) >= len(labels) and not both_are_numbered
        if not (allow_extra and is_superset):
            raise ModelError(f"in {name}, {labels.unknown_message(given[int(found.argmin())])}")

    known = np.flatnonzero(found >= 0)
    positions = np.full(len(labels), -1)
    positions[found[known]] = known
    if np.count_nonzero(positions >= 0) < known.size:
        repeated = labels[np.bincount(found[known]).argmax()]
        raise ModelError(f"{name} has two entries for {labels.kind} {repeated!r}")
    if not allow_missing and (positions < 0).any():
        raise ModelError(f"{name} has no entry for {labels.kind} {labels[positions.argmin()]!r}")
    return positions


def _default_index_holds_labels(index: Any, labels: Labels, name: str) -> bool:
    """Whether a default index must be read by label rather than by position."""
    length = len(index)
    if length != len(labels):
        return 0 < length < len(labels) and all(number in labels for number in range(length))
    numbers = Labels(range(length))
    if not are_indices(labels) and all(label in numbers for label in labels):
        if index.name is not None:
            return True
        raise ModelError(
            f"{name} has the default index 0, 1, 2, ..., and the {labels.kind}s are {labels}, so "
            "it could be read by label or by position. Pass its .to_dict() to match it by label, "
            "or its .to_numpy() to match it by position"
        )
    return False


def match_policy_labels(own: Labels, wanted: Labels) -> Array | None:
    """`match_labels` for a policy's own labels and those of the model that it is used on.

    Either may contain the other. Labels that do not match raise PolicyError.
    """
    try:
        return match_labels(own, wanted, "the policy", allow_missing=True, allow_extra=True)
    except ModelError:
        raise _other_model_error(own, wanted) from None


def _other_model_error(own: Labels, wanted: Labels) -> PolicyError:
    return PolicyError(
        f"this policy is for another model: its {own.kind}s are {own}, and this model's are "
        f"{wanted}. To match a table by position, pass policy.table"
    )


def by_label(given: Any, name: str, *axes: Labels | None, fill: Any = None) -> Any:
    """Convert a Series, DataFrame or dict to an array whose axes follow the order of `axes`.

    Anything else is returned unchanged. An axis of None is read by position. Entries that are left
    out become `fill`; without `fill` they are refused.
    """
    if is_dict(given):
        labels, *inner = axes
        assert labels is not None
        entries = [by_label(x, name, *inner, fill=fill) if inner else x for x in given.values()]
        positions = match_labels(list(given), labels, name, allow_missing=fill is not None)
        return take_positions(np.array(entries), positions, fill=fill)
    if not is_labelled(given):
        return given
    array = given.to_numpy()
    for axis, (index, labels) in enumerate(zip(given.axes, axes, strict=False)):
        if labels is not None:
            positions = match_labels(index, labels, name, allow_missing=fill is not None)
            array = take_positions(array, positions, axis=axis, fill=fill)
    return array


def take_positions(array: Array, positions: Array | None, *, axis: int = 0, fill: Any) -> Array:
    """Reorder one axis of `array` by a result of `match_labels`, with `fill` for position -1."""
    if positions is None:
        return array
    if positions.min() < 0:
        shape = (*array.shape[:axis], 1, *array.shape[axis + 1 :])
        array = np.concatenate([array, np.full(shape, fill)], axis)
    return array.take(positions, axis)


def reindex_like(name: str, given: Any, *axes: Any, rows_may_shift: bool = False) -> Any:
    """Reorder each axis of a Series or DataFrame that has the same labels as a pandas index.

    This aligns arguments with each other where there is no model to match them to. An axis that
    shares no label with its index is read by position, and one that shares only some is refused.

    Args:
        rows_may_shift: Read rows that partly match by position too, as those of `log[1:]` and
            `log[:-1]` must be.
    """
    for axis, (own, wanted) in enumerate(zip(axes_of(given), axes, strict=False)):
        if own is None or wanted is None or is_default_index(own) or own.equals(wanted):
            continue
        shared = own.isin(wanted)
        may_differ = is_default_index(wanted) or (rows_may_shift and axis == 0)
        if own.is_unique and len(own) == len(wanted) and shared.all():
            given = given.reindex(wanted, axis=axis)
        elif shared.any() and not may_differ:
            raise ModelError(
                f"the {('rows', 'columns')[axis]} of {name}, {own.tolist()}, only "
                f"partly match {wanted.tolist()}. Give them the same labels, or "
                "pass its .to_numpy() to match them by position"
            )
    return given


def axes_of(given: Any) -> list[Any]:
    """Return the index and the columns of a Series or DataFrame, with None for any it lacks."""
    return [*(given.axes if is_labelled(given) else ()), None, None][:2]


def depth(given: Any) -> int:
    """Return the number of axes of nested lists, dicts, frames and arrays."""
    if is_dict(given) or isinstance(given, list | tuple):
        return 1 + depth(next(iter(given.values() if isinstance(given, Mapping) else given), 0))
    return int(getattr(given, "ndim", 0))


def is_dict(given: Any) -> bool:
    """Whether `given` is a dict keyed by label. SciPy's DOK matrix is a dict keyed by position."""
    return isinstance(given, Mapping) and not hasattr(given, "tocoo")


def is_labelled(given: Any) -> bool:
    """Whether `given` is a Series or a DataFrame. This does not import pandas."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(given, pandas.Series | pandas.DataFrame)


def is_default_index(index: Any) -> bool:
    """Whether a pandas index is 0, 1, 2, ... in the form that a table gets when given none."""
    return type(index).__name__ == "RangeIndex" and (index.start, index.step) == (0, 1)


def are_indices(labels: Labels) -> bool:
    """Whether the labels are 0, 1, 2, ..., as those of a model built without labels are."""
    if isinstance(labels.items, range):
        return labels.items == range(len(labels))
    return labels == range(len(labels))


@dataclass(frozen=True, eq=False)
class ModelLabels:
    """The state and action labels of the model that a policy was made for.

    Attributes:
        spelled: The labels were read from a file that could store only their `stable_repr`.
        observations, terminal: The model's, if it has observations.
        available: The model's, unless the labels were read from a file.
        sensed: `states` are the observations of a POMDP's sensor. The last one is None, which
            stands for the empty observation before the first action.
    """

    states: Labels
    actions: Labels
    grid: GridLayout | None = None
    spelled: bool = False
    observations: ObservationTable | None = None
    terminal: Array | None = None
    available: Array | None = None
    sensed: bool = False

    @staticmethod
    def of(model: Any) -> ModelLabels | None:
        if model is None:
            return None
        labels = ModelLabels(
            model.state_labels, model.action_labels, model.grid, available=model.available
        )
        if model.observations is None:
            return labels
        return replace(labels, observations=model.observations, terminal=model.terminal)

    def as_text(self) -> ModelLabels | None:
        """Return the labels as text that is the same in every process, or None if there is none."""
        texts = [[stable_repr(x) for x in labels] for labels in (self.states, self.actions)]
        if any(" at 0x" in "".join(each) or len(set(each)) < len(each) for each in texts):
            return None
        labels = Labels(texts[0]), Labels(texts[1], "action")
        return ModelLabels(*labels, self.grid, spelled=True, sensed=self.sensed)

    def positions_of(self, model: Any) -> tuple[Array, Array] | None:
        """Return the position here of each state and of each action of `model`, or -1 if absent.

        The result is None if both use the same order. Another model's labels raise PolicyError.
        """
        wanted = ModelLabels(model.state_labels, model.action_labels, model.grid)
        if self.sensed and wanted.states[-1] is not None:
            raise PolicyError(READS_A_SENSOR)
        if self.spelled:
            wanted = wanted.as_text() or wanted
        rows = self._match_states(wanted.states)
        columns = match_policy_labels(self.actions, wanted.actions)
        if columns is None:
            self.check_moves(model.grid)
        if rows is None and columns is None:
            return None
        rows = np.arange(len(self.states)) if rows is None else rows
        if self.grid and model.grid and len(rows) != len(self.states):
            known = rows >= 0
            if not np.array_equal(self.grid.cells[rows[known]], model.grid.cells[known]):
                raise _other_model_error(self.states, wanted.states)
        return rows, np.arange(len(self.actions)) if columns is None else columns

    def check_moves(self, grid: GridLayout | None) -> None:
        """Refuse a grid on which the same action indices stand for different moves."""
        if self.grid and grid and not np.array_equal(self.grid.moves, grid.moves):
            raise PolicyError(
                "this policy comes from a grid that numbers its moves differently. For a "
                "Gymnasium env, plan on from_gymnasium(env)"
            )

    def _match_states(self, wanted: Labels) -> Array | None:
        if not self.sensed:
            return match_policy_labels(self.states, wanted)
        # The final None is not a label, and would hide that the others are only numbers.
        own, wanted = (Labels(list(x)[:-1], "observation") for x in (self.states, wanted))
        rows = match_policy_labels(own, wanted)
        return None if rows is None else np.r_[rows, len(own)]

    def __deepcopy__(self, memo: Any) -> ModelLabels:
        return self


def stable_repr(label: Any) -> str:
    """Return a `repr` of a label that does not depend on the order in which a set iterates."""
    if isinstance(label, frozenset):
        return f"{{{', '.join(sorted(map(stable_repr, label)))}}}"
    return f"({', '.join(map(stable_repr, label))})" if isinstance(label, tuple) else repr(label)
