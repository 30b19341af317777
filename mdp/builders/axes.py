"""The labelled arguments of `MDP.from_arrays`, all put in one order of states and of actions."""

from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np

from mdp.errors import ModelError, warn
from mdp.models.labels import Labels
from mdp.models.matching import (
    are_indices,
    by_label,
    has_names,
    is_default_index,
    is_dict,
    is_labelled,
    places_in,
)


class Axis:
    """The states or the actions, with the names that arguments have for them.

    Attributes:
        labels: The model's labels, if any are given.
        own: The first names met that are none of those. Later arguments are matched to them.
    """

    def __init__(self, labels: Iterable[Hashable] | None, kind: str) -> None:
        self.kind = kind
        self.labels = None if labels is None else Labels(labels, kind)
        self.own: Labels | None = None

    def knowing(self, index: Any) -> Labels | None:
        """The names, among those met so far, that a pandas index uses."""
        known = (names for names in (self.labels, self.own) if names and has_names(index, names))
        return next(known, None)

    def alone_knows(self, index: Any, other: "Axis") -> bool:
        """Whether an index has this axis's names, which are not just numbers, and not `other`'s."""
        names = self.knowing(index)
        return bool(names and not are_indices(names) and not other.knowing(index))

    def order_for(self, index: Any) -> Labels | None:
        """The order to put a pandas index in, or None if it has no names."""
        if (known := self.knowing(index)) or is_default_index(index):
            return known
        if self.own is None and index.is_unique and len(index) == len(self.labels or index):
            numbers = Labels(range(len(index)), self.kind)
            self.own = numbers if has_names(index, numbers) else Labels(index, self.kind)
            return self.own
        return None

    def of_size(self, n: int) -> Labels:
        """The model's labels."""
        if self.labels is None:
            self.labels = Labels(range(n), self.kind)
        if len(self.labels) != n:
            raise ModelError(
                f"there are {n} {self.kind}s, but {len(self.labels)} {self.kind}_labels"
            )
        return self.labels

    def names_in(self, given: Any) -> Labels:
        """The names that a start, terminal or features argument is written in."""
        assert self.labels is not None
        if is_labelled(given) and given.ndim + (given.values.dtype.kind in "biuf") > 1:
            return self.order_for(given.index) or self.labels
        if self.own is None or isinstance(given, np.ndarray | Iterator):
            return self.labels
        one = given in self.own or given in self.labels or not isinstance(given, Collection)
        listed = [given] if one else list(given)
        ours, theirs = ([names.find(x) for x in listed] for names in (self.labels, self.own))
        if None not in ours + theirs and ours != theirs:
            warn(
                f"{given!r:.80} is read in the model's labels, {self.labels}, and not in the "
                f"frames', {self.own}. Pass the latter as {self.kind}_labels to use them."
            )
        return self.own if None in ours and None not in theirs else self.labels


def arranged(given: Any, name: str, axes: Sequence[Axis], fill: Any = None) -> Any:
    """`given` with every labelled part in the order of `axes`, and without its labels."""
    if is_labelled(given):
        return _arranged_frame(given, name, axes, fill)
    if not axes or not (is_dict(given) or isinstance(given, list | tuple)) or not given:
        return given
    axis, *deeper = axes
    if is_dict(given):
        if axis.labels is None and axis.own is None:
            numbered = set(given) == set(range(len(given)))
            axis.labels = Labels(range(len(given)) if numbered else given, axis.kind)
        names = axis.own if axis.own and next(iter(given)) in axis.own else axis.labels or axis.own
        assert names is not None
        entries = [*given.values(), fill]
        places = places_in(list(given), names, name, None if deeper else fill)
        given = [entries[place] for place in places.tolist()]
    return [arranged(part, name, deeper, fill) for part in given] if deeper else given


def _arranged_frame(given: Any, name: str, axes: Sequence[Axis], fill: Any) -> Any:
    if len(axes) == 3 and given.ndim == 2:  # A row for each state and action.
        states, actions = (axis.labels or axis.own for axis in axes[:2])
        pairs = Labels(product(states, actions), "pair") if states and actions else None
        if given.index.nlevels == 2 and not (pairs and has_names(given.index, pairs)):
            first, second = (given.index.unique(level) for level in range(2))
            states, actions = axes[0].order_for(first), axes[1].order_for(second)
            pairs = Labels(product(states or first, actions or second), "pair")
        return by_label(given, name, pairs, axes[2].order_for(given.columns), fill=fill)
    if given.ndim == len(axes) == 2:
        rows, columns = axes
        if columns.alone_knows(given.index, rows) or rows.alone_knows(given.columns, columns):
            given = given.T
    orders = [axis.order_for(index) for axis, index in zip(axes, given.axes, strict=False)]
    return by_label(given, name, *orders, fill=fill)
