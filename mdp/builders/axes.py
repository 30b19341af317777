"""Putting the labelled arguments of `MDP.from_arrays` in one order of states and of actions.

The matching itself is `mdp.models.matching`. This module only decides which labels to match an
argument to: while a model is being built, its labels may be given, or be those of its first frame.
"""

from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np

from mdp.errors import ModelError, warn
from mdp.models.labels import Labels
from mdp.models.matching import (
    are_indices,
    by_label,
    find_labels,
    is_default_index,
    is_dict,
    is_labelled,
    match_labels,
)


class AxisLabels:
    """The labels in which the arguments may name the states, or the actions.

    Attributes:
        labels: The model's labels, once they are known.
        frame_labels: The first pandas index met that uses none of `labels`. Its order becomes the
            model's, and later arguments may use either set of labels.
    """

    def __init__(self, labels: Iterable[Hashable] | None, kind: str) -> None:
        self.kind = kind
        self.labels = None if labels is None else Labels(labels, kind)
        self.frame_labels: Labels | None = None
        self._in_use: Labels | None = None  # The labels of the last index that had any.

    def known(self) -> list[Labels]:
        """Return the sets of labels met so far, the model's first."""
        return [labels for labels in (self.labels, self.frame_labels) if labels]

    def used_by(self, index: Any) -> Labels | None:
        """Return the known set of labels that a pandas index uses, if any."""
        return next((labels for labels in self.known() if _uses(index, labels)), None)

    def identifies(self, index: Any, other: "AxisLabels") -> bool:
        """Whether the labels of a pandas index show that it is this axis, and not `other`."""
        labels = self.used_by(index)
        return bool(labels and not are_indices(labels) and not other.used_by(index))

    def order_for(self, index: Any) -> Labels | None:
        """Return the labels to match a pandas index to, or None to read it by position."""
        if is_default_index(index):
            return self.labels
        labels = self.used_by(index)
        if not labels and self._in_use and (find_labels(index, self._in_use) >= 0).any():
            # Rows 0, 1, 2 with columns 1, 2, 3, as a crosstab has, must not be read by position.
            match_labels(list(index), self._in_use, f"a frame's {self.kind}s")
        fits = index.is_unique and len(index) == len(self.labels or index)
        if not labels and self.frame_labels is None and fits:
            numbers = Labels(range(len(index)), self.kind)
            labels = numbers if _uses(index, numbers) else Labels(index, self.kind)
            self.frame_labels = labels
        self._in_use = labels or self._in_use
        return labels

    def model_labels(self, n: int) -> Labels:
        """Return the model's `n` labels, which are 0, 1, 2, ... unless others were given."""
        if self.labels is None:
            self.labels = Labels(range(n), self.kind)
        if len(self.labels) != n:
            raise ModelError(
                f"there are {n} {self.kind}s, but {len(self.labels)} {self.kind}_labels"
            )
        return self.labels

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
            warn(
                f"{given!r:.80} is read in the model's labels, {self.labels}, and not in the "
                f"frames', {self.frame_labels}. Pass the latter as {self.kind}_labels to use them."
            )
        return self.frame_labels if None in in_model and None not in in_frames else self.labels


def _uses(index: Any, labels: Labels) -> bool:
    """Whether a pandas index is written in `labels`, though some of its entries may be wrong."""
    if is_default_index(index):
        return False
    found = find_labels(index, labels) >= 0
    # An index 1 to n overlaps the numbering 0 to n - 1 without being written in it.
    return bool(found.all() if len(index) == len(labels) and are_indices(labels) else found.any())


def arrange(given: Any, name: str, axes: Sequence[AxisLabels], fill: Any = None) -> Any:
    """Return `given` with each frame or dict in it reordered to follow `axes`, without labels."""
    if is_labelled(given):
        return _arrange_frame(given, name, axes, fill)
    if not axes or not (is_dict(given) or isinstance(given, list | tuple)) or not given:
        return given
    axis, *inner = axes
    if is_dict(given):
        if not axis.known():
            is_numbered = set(given) == set(range(len(given)))
            axis.labels = Labels(range(len(given)) if is_numbered else given, axis.kind)
        labels = axis.known()[0]
        if axis.frame_labels and next(iter(given)) in axis.frame_labels:
            labels = axis.frame_labels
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
    if given.ndim == len(axes) == 2:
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
