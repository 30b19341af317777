"""The axes of `MDP.from_arrays`' arguments: putting frames and dicts in the model's order.

Labels are matched by `mdp.models.matching`. `AxisLabels` only decides which labels to match an
argument to, since a new model's labels may be given, or may be those of its first frame.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np

from mdp._utils.arrays import Array
from mdp.errors import ModelError
from mdp.models.labels import Labels, sorted_labels
from mdp.models.matching import (
    are_indices,
    by_label,
    find_labels,
    is_default_index,
    is_dict,
    is_labelled,
    match_labels,
)

_LOOSE_SPELLINGS = (str, lambda label: str(label).strip().casefold())


class AxisLabels:
    """The labels in which the arguments may name the states, or the actions.

    Attributes:
        labels: The model's labels, once they are known.
        frame_labels: The first pandas index read that uses none of `labels`. Its order becomes the
            model's, and later arguments may use either set of labels.
        transitions_are_read: From then on, labels unrelated to the transitions' are refused.
    """

    def __init__(self, labels: Iterable[Hashable] | None, kind: str) -> None:
        self.kind = kind
        self.labels = None if labels is None else Labels(labels, kind)
        self.frame_labels = self.labels.aliases if self.labels else None
        self.transitions_are_read = False
        self._column_labels: Labels | None = None  # Other names, such as "to A", for next states.
        self._in_use: Labels | None = None  # The labels of the last index that had any.

    def known(self) -> list[Labels]:
        """Return the sets of labels known so far, the model's first."""
        return [labels for labels in (self.labels, self.frame_labels) if labels]

    def used_by(self, index: Any) -> Labels | None:
        """Return the known set of labels that a pandas index uses, if any."""
        return next((labels for labels in self.known() if _uses(index, labels)), None)

    def identifies(self, index: Any, other: AxisLabels) -> bool:
        """Whether the labels of a pandas index show that it is this axis, and not `other`."""
        labels = self.used_by(index)
        return bool(labels and not are_indices(labels) and not other.used_by(index))

    def order_for(self, index: Any) -> Labels | None:
        """Return the labels to match a pandas index to, or None to read it by position."""
        if is_default_index(index):
            return self.labels
        labels = self.used_by(index)
        fits = index.is_unique and len(index) == len(self.labels or index)
        if not labels and self._in_use and (find_labels(index, self._in_use) >= 0).any():
            match_labels(list(index), self._in_use, f"a frame's {self.kind}s")
        if not labels and self._in_use and not are_indices(self._in_use):
            if self._column_labels is None and fits and not self.transitions_are_read:
                self._column_labels = Labels(index, self.kind)
            if self._column_labels and _uses(index, self._column_labels):
                return self._column_labels
            raise ModelError(
                f"a frame's {self.kind}s are {Labels(index.unique())}, and those before it were "
                f"{self._in_use}. Use the same labels, or its .to_numpy() to read it by position"
            )
        if not labels and self.frame_labels is None and fits:
            numbers = Labels(range(len(index)), self.kind)
            labels = numbers if _uses(index, numbers) else Labels(index, self.kind)
            self.frame_labels = labels
            self._note_aliases()
        self._in_use = labels or self._in_use
        return labels

    def labels_of_dict(self, keys: Collection[Any]) -> Labels:
        """Return the labels to match a dict's keys to. The first dict's become the model's."""
        if not self.known():
            self.labels = _labels_of_keys(keys, self.kind)
        uses_frames = self.frame_labels and next(iter(keys), None) in self.frame_labels
        self._in_use = self.known()[-1 if uses_frames else 0]
        return self._in_use

    def positions_of(self, keys: list[Any]) -> Array:
        """Return the position of each of these keys of the transitions' dicts."""
        labels = self.labels_of_dict(keys)
        if ((found := find_labels(keys, labels)) < 0).any():
            raise ModelError(f"in transitions, {labels.unknown_message(keys[found.argmin()])}")
        return found

    def model_labels(self, n: int) -> Labels:
        """Return the model's `n` labels, which are 0, 1, 2, ... unless others were given."""
        if self.labels is None:
            self.labels = Labels(range(n), self.kind)
        if len(self.labels) != n:
            raise ModelError(
                f"there are {n} {self.kind}s, but {len(self.labels)} {self.kind}_labels"
            )
        self._note_aliases()
        return self.labels

    def _note_aliases(self) -> None:
        if self.labels and self.frame_labels and self.frame_labels != self.labels:
            self.labels.aliases = self.frame_labels

    def labels_for(self, given: Any) -> Labels:
        """Return the set of labels that a `start`, `terminal` or `features` argument uses."""
        assert self.labels is not None
        if is_labelled(given) and (given.ndim > 1 or given.values.dtype.kind in "biuf"):
            return self.order_for(given.index) or self.labels
        if self.frame_labels is None or isinstance(given, np.ndarray | Iterator):
            return self.labels
        is_single = any(given in x for x in self.known()) or not isinstance(given, Collection)
        listed = [given] if is_single else list(given)
        in_model, in_frames = ([labels.find(x) for x in listed] for labels in self.known())
        if None not in in_model + in_frames and in_model != in_frames:
            raise ModelError(
                f"{given!r:.80} could be read in the model's labels, {self.labels}, or in the "
                f"frames', {self.frame_labels}. Pass the latter as {self.kind}_labels to use them"
            )
        return self.frame_labels if None in in_model and None not in in_frames else self.labels


def _uses(index: Any, labels: Labels) -> bool:
    """Whether a pandas index is written in `labels`, though some of its entries may be wrong."""
    if is_default_index(index):
        return False
    found = find_labels(index, labels, _LOOSE_SPELLINGS) >= 0
    # An index 1 to n overlaps the numbering 0 to n - 1 without being written in it.
    return bool(found.all() if len(index) == len(labels) and are_indices(labels) else found.any())


def _labels_of_keys(keys: Collection[Any], kind: str) -> Labels:
    """Return distinct keys as labels in their own order, unless they are 0, 1, 2, ... in any."""
    return Labels(range(len(keys)) if set(keys) == set(range(len(keys))) else keys, kind)


def arrange(given: Any, name: str, axes: Sequence[AxisLabels], fill: Any = None) -> Any:
    """Return `given` with each frame or dict in it reordered to follow `axes`, without labels."""
    if is_labelled(given):
        return _arrange_frame(given, name, axes, fill)
    if not axes or not (is_dict(given) or isinstance(given, list | tuple)) or not given:
        return given
    axis, *inner = axes
    if is_dict(given):
        labels = axis.labels_of_dict(given)
        allow_missing = fill is not None and not inner
        positions = match_labels(list(given), labels, name, allow_missing=allow_missing)
        assert positions is not None  # A list is always matched by label.
        entries = [*given.values(), fill]
        given = [entries[position] for position in positions.tolist()]
    return [arrange(part, name, inner, fill) for part in given] if inner else given


def _arrange_frame(given: Any, name: str, axes: Sequence[AxisLabels], fill: Any) -> Any:
    if len(axes) == 3 and given.ndim == 2:
        pairs = _pair_labels(given.index, axes[0], axes[1])
        return by_label(given, name, pairs, axes[2].order_for(given.columns), fill=fill)
    if given.ndim == len(axes) == 2 and "action" in (axes[0].kind, axes[1].kind):
        rows, columns = axes
        if columns.identifies(given.index, rows) or rows.identifies(given.columns, columns):
            given = given.T
    orders = [axis.order_for(index) for axis, index in zip(axes, given.axes, strict=False)]
    return by_label(given, name, *orders, fill=fill)


def _pair_labels(index: Any, states: AxisLabels, actions: AxisLabels) -> Labels | None:
    """Return the labels to match an index of state-action pairs to, or None to use position."""
    if states.known() and actions.known():
        pairs = Labels(product(states.known()[0], actions.known()[0]), "pair")
        if _uses(index, pairs):
            return pairs
    if index.nlevels != 2:
        return None
    first, second = (index.unique(level) for level in range(2))
    levels = states.order_for(first) or first, actions.order_for(second) or second
    return Labels(product(*levels), "pair")


def states_of_incomplete_frames(frames: list[Any]) -> Labels | None:
    """Return all the states of (S, S) frames, or None if the first frame has a row for each.

    A crosstab has no row for a state that was never left, and no column for one never entered.
    """
    seen: dict[Hashable, None] = {}
    for frame in (frame for frame in frames if frame.ndim == 2):
        rows, columns = (axis.unique() for axis in frame.axes)
        are_numbers = rows.dtype.kind in "iu" and columns.dtype.kind in "iu"
        is_square = len(rows) == len(columns)
        defaults = [is_default_index(axis) and axis.name is None for axis in frame.axes]
        has_row = find_labels(columns, Labels(rows), _LOOSE_SPELLINGS) >= 0
        if any(defaults):
            is_ambiguous = are_numbers and not has_row.all()
        else:
            is_ambiguous = bool(rows.name and columns.name) and not (are_numbers or has_row.any())
        if is_square and is_ambiguous:
            raise ModelError(
                f"a frame has the rows {Labels(rows)} and the columns {Labels(columns)}, which "
                "could be the same states or different ones. Pass state_labels, or its "
                ".to_numpy() to read it by position"
            )
        if all(defaults) or (any(defaults) and is_square):
            continue
        seen |= dict.fromkeys(rows)
        # Columns such as "to A" and "to B" are other names for the rows, and not other states.
        if has_row.any() or are_numbers or not is_square:
            seen |= dict.fromkeys(columns[~has_row])
    if not seen or len(seen) <= len(frames[0].index.unique()):
        return None
    return _labels_of_keys(sorted_labels(list(seen), "state")[0], "state")


def with_unused_states(given: Any, matrix: Any, states: AxisLabels) -> Any:
    """Add to frames of amounts the rows of states never left, and columns of any never entered."""
    if (parts := parts_of(given)) and all(is_labelled(part) and part.ndim == 2 for part in parts):
        padded = [with_unused_states(part, matrix, states) for part in parts]
        return dict(zip(given, padded, strict=True)) if is_dict(given) else padded
    if not is_labelled(given) or states.labels is None:
        return given
    n_states = matrix.shape[1]
    is_left = np.diff(matrix.indptr).reshape(n_states, -1).any(axis=1)
    is_entered = np.bincount(matrix.indices, minlength=n_states) > 0
    for axis, (index, is_used) in enumerate(zip(given.axes, (is_left, is_entered), strict=False)):
        found = find_labels(index, states.labels)
        # Columns that number the actions must not be taken for states.
        are_actions = axis == 1 and len(index) * n_states == matrix.shape[0]
        if are_actions or not index.is_unique or (found < 0).any():
            break
        if is_used[missing := np.setdiff1d(np.arange(n_states), found)].any():
            break
        if missing.size:
            labels = [*index, *map(states.labels.__getitem__, missing)]
            given = given.reindex(labels, axis=axis, fill_value=0)
    return given


def parts_of(given: Any) -> Collection[Any]:
    """Return the values of a dict or the items of a list. Anything else has no parts."""
    is_list = isinstance(given, list | tuple) or (type(given) is np.ndarray and given.dtype == "O")
    return given.values() if is_dict(given) else list(given) if is_list else ()
